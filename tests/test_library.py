"""What holds for every built-in operator, driven by its samples, traits and reference.

No test here names an operator. What sets one apart belongs in the `TRAITS` of its samples.py.
"""

import numpy as np
import pytest
from frameworks import GPU_FRAMEWORKS, Numpy
from library import (
    FIRST,
    FOLDERS,
    REFERENCES,
    SAMPLES,
    TRAITS,
    cast,
    each_operator,
    each_sample,
    each_sample_title,
    expected,
    is_differentiable,
    seed_like,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import mobula
from mobula.testing import check, gradcheck, to_numpy


def results(framework, name, inputs, parameters):
    """The output, and the gradients for a random dy."""
    op = getattr(mobula.op, name)
    if not is_differentiable(name):
        return [to_numpy(op(*map(framework.array, inputs), **parameters))]
    inputs = list(inputs)
    while inputs[-1] is None:
        inputs.pop()
    seed = seed_like(op(*inputs, **parameters))
    outputs, gradients = framework.differentiate(op, inputs, [seed], **parameters)
    return [*outputs, *(gradient for gradient in gradients if gradient is not None)]


@pytest.mark.parametrize("name", FIRST)
def test_it_passes_every_check_in_every_dtype_on_every_framework(name):
    inputs, parameters = FIRST[name]
    reference = None if TRAITS[name].is_random else REFERENCES[name]
    report = check(getattr(mobula.op, name), *inputs, reference=reference, **parameters)
    skipped = {row.name for row in report.rows if row.outcome == "skipped"}
    assert not skipped & {"float64", "float32", "float16"}, report
    assert "reference" not in skipped or not reference, report
    assert "bfloat16" not in skipped or "PyTorch" in skipped, report


def assert_follows_the_reference(name, inputs, parameters):
    is_random = TRAITS[name].is_random
    inputs = [np.stack([x] * 2000) for x in inputs] if is_random else inputs
    found = getattr(mobula.op, name)(*inputs, **parameters)
    wanted = expected(name, inputs, parameters)
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    if is_random:  # Each element's draws are compared with those of its own reference.
        found, wanted = found.round(12), wanted.round(12)
        assert stats.ks_2samp(found, wanted, method="asymp").pvalue.min() > 1e-5
    else:
        assert_allclose(found, wanted, rtol=1e-9, atol=1e-11)


@each_sample_title
def test_values_follow_the_reference_and_gradients_the_differences(name, title):
    op, traits = getattr(mobula.op, name), TRAITS[name]
    inputs, parameters = SAMPLES[name][title]
    assert_follows_the_reference(name, inputs, parameters)
    if not is_differentiable(name) or title in traits.skip_gradcheck:
        return
    if traits.prepare_gradcheck:
        inputs, parameters = traits.prepare_gradcheck((inputs, parameters))
    gradcheck(op, inputs, parameters, eps=1e-8, rtol=1e-3, sampling=12)


@each_sample()
def test_results_are_bit_identical_on_any_number_of_threads(name, inputs, parameters):
    runs = []
    for threads in (1, 2, 5):
        with mobula.config.TempConfig(HOST_NUM_THREADS=threads):
            runs.append(results(Numpy(), name, inputs, parameters))
    for k, arrays in enumerate(zip(*runs, strict=True)):
        if k and TRAITS[name].gradients_depend_on_threads:
            assert_allclose(arrays[1:], arrays[:2], atol=1e-11)
        else:
            assert len({x.tobytes() for x in arrays}) == 1


@each_sample_title
@pytest.mark.parametrize("gpu", [pytest.param(f, id=f.name, marks=f.marks) for f in GPU_FRAMEWORKS])
def test_the_gpus_kernels_agree_with_the_cpus(request, monkeypatch, gpu, name, title):
    if gpu.name == "emulator":
        cupy, reads = request.getfixturevalue("emulator"), []
        monkeypatch.setattr(cupy.ndarray, "get", lambda x: reads.append(x) or np.array(x))
    found, wanted = (results(f, name, *SAMPLES[name][title]) for f in (gpu, Numpy()))
    for ours, theirs in zip(found, wanted, strict=True):
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-10)
    if gpu.name == "emulator" and not TRAITS[name].has_data_dependent_shape:
        assert len(reads) == len(found), "The host has waited for more than the results."


def emptied(name):
    """The first sample, with no images, boxes or rows."""
    inputs, parameters = FIRST[name]
    kept = TRAITS[name].inputs_kept_when_empty
    return [x if k in kept else x[:0] for k, x in enumerate(inputs)], parameters


@each_operator
def test_an_empty_input_gives_an_empty_output_and_zero_gradients(framework, name):
    inputs, parameters = emptied(name)
    out, *gradients = results(framework, name, inputs, parameters)
    if TRAITS[name].output_when_empty is None:
        assert out.size == 0
    else:
        assert_array_equal(out, TRAITS[name].output_when_empty)
    for gradient, x in zip(gradients, [x for x in inputs if x.dtype.kind == "f"], strict=False):
        assert gradient.shape == x.shape
        assert not gradient.any()


@pytest.mark.needs("torch")
@each_operator
def test_it_compiles_without_a_graph_break_and_exports(name):
    import torch

    inputs, parameters = FIRST[name]
    module = getattr(mobula.op, name).as_module(**parameters)
    tensors = [torch.tensor(x) for x in inputs]
    varied = [x.requires_grad_(is_differentiable(name)) for x in tensors if x.is_floating_point()]
    wanted = results(Numpy(), name, inputs, parameters)
    torch.compiler.reset()
    out = torch.compile(module, fullgraph=True, backend="aot_eager")(*tensors)
    gradients = []
    if is_differentiable(name):
        gradients = torch.autograd.grad(out, varied, torch.tensor(seed_like(wanted[0])))
    for ours, theirs in zip([out, *gradients], wanted, strict=True):
        assert_allclose(ours.detach(), theirs, atol=1e-10)
    tensors = tuple(x.detach() for x in tensors)
    assert_allclose(torch.export.export(module, tensors).module()(*tensors), wanted[0], atol=1e-10)


@pytest.mark.needs("mxnet")
@pytest.mark.parametrize("name", [n for n in FOLDERS if not TRAITS[n].has_data_dependent_shape])
def test_it_runs_in_a_hybridized_block(name):
    from frameworks import Mxnet

    inputs, parameters = FIRST[name]
    block = getattr(mobula.op, name).as_block(**parameters)
    block.hybridize()
    wanted = results(Numpy(), name, inputs, parameters)
    outputs, gradients = Mxnet().differentiate(block, inputs, [seed_like(wanted[0])])
    gradients = [gradient for gradient in gradients if gradient is not None]
    for ours, theirs in zip([*outputs, *gradients], wanted, strict=True):
        assert_allclose(ours, theirs, atol=1e-10)


@pytest.mark.needs("clang++")
@each_operator
def test_clang_and_the_oldest_vectors_give_the_same_results(name):
    inputs, parameters = cast(FIRST[name][0], np.float32), FIRST[name][1]
    wanted = results(Numpy(), name, inputs, parameters)
    optimises = TRAITS[name].optimise_with_clang
    with mobula.config.TempConfig(CXX="clang++ -mno-avx", USING_OPTIMIZATION=optimises):
        for ours, theirs in zip(results(Numpy(), name, inputs, parameters), wanted, strict=True):
            assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


@each_operator
def test_it_loads_by_its_own_name_and_its_folders(name):
    assert getattr(mobula.op.load(name).op, name) is getattr(mobula.op.load(FOLDERS[name]).op, name)
    assert not hasattr(mobula.op, "common")
    assert not any(hasattr(mobula.op, folder) for folder in set(FOLDERS.values()) - set(FOLDERS))


@each_operator
def test_each_input_of_the_wrong_rank_or_dtype_is_refused(name):
    inputs, parameters = FIRST[name]
    op = getattr(mobula.op, name)

    traits = TRAITS[name]
    if traits.accepts_any_rank:
        assert_follows_the_reference(name, [x[None] for x in inputs], parameters)
    for k in range(0 if traits.accepts_any_rank else len(inputs)):
        higher_rank = [*inputs[:k], inputs[k][None], *inputs[k + 1 :]]
        if k in traits.inputs_of_any_rank:
            assert_follows_the_reference(name, higher_rank, parameters)
        else:
            with pytest.raises(ValueError, match=f"{name}.* (must have|needs rank)"):
                op(*higher_rank, **parameters)
    integers = [inputs[0].astype(int), *inputs[1:]]
    if traits.accepts_integers:
        assert_follows_the_reference(name, integers, parameters)
    else:
        with pytest.raises(TypeError, match="floating-point"):
            op(*integers, **parameters)


@pytest.mark.parametrize(
    ("name", "parameter"),
    [(n, parameter) for n in FOLDERS for parameter in TRAITS[n].bad_parameters],
)
def test_a_bad_parameter_says_what_was_expected(name, parameter):
    inputs, parameters = FIRST[name]
    for value in TRAITS[name].bad_parameters[parameter]:
        with pytest.raises(ValueError, match=f"{name}.* must "):
            getattr(mobula.op, name)(*inputs, **{**parameters, parameter: value})
