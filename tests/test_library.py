"""What holds for every built-in operator, driven by its samples and its reference."""

import numpy as np
import pytest
from frameworks import GPU_FRAMEWORKS, Numpy
from library import FIRST, FOLDERS, cast, each_operator, each_sample, expected, part, seed_like
from numpy.testing import assert_allclose, assert_array_equal

import mobula
from mobula.testing import check, gradcheck, to_numpy


def results(framework, name, inputs, parameters):
    """The output, and the gradients for a random dy."""
    op = getattr(mobula.op, name)
    if name == "NMS":
        return [to_numpy(op(*map(framework.array, inputs), **parameters))]
    inputs = list(inputs)
    while inputs[-1] is None:
        inputs.pop()
    seed = seed_like(op(*inputs, **parameters))
    outputs, gradients = framework.differentiate(op, inputs, [seed], **parameters)
    return [*outputs, *(gradient for gradient in gradients if gradient is not None)]


@each_operator
def test_it_passes_every_check_in_every_dtype_on_every_framework(name):
    inputs, parameters = FIRST[name]
    report = check(
        getattr(mobula.op, name), *inputs, reference=part(name, "reference"), **parameters
    )
    skipped = {row.name for row in report.rows if row.outcome == "skipped"}
    assert not skipped & {"reference", "float64", "float32", "float16"}, report
    assert "bfloat16" not in skipped or "PyTorch" in skipped, report


@each_sample()
def test_values_follow_the_reference_and_gradients_the_differences(name, inputs, parameters):
    op = getattr(mobula.op, name)
    assert_allclose(
        op(*inputs, **parameters), expected(name, inputs, parameters), rtol=1e-9, atol=1e-11
    )
    # Of a large warp's pixels, some always cross a kink. test_library_peers.py has its gradients.
    if name in ("NMS", "FakeQuant") or ("Warp" in name and np.prod(parameters["size"]) > 1000):
        return
    if "ROI" in name:  # The boxes are constants.
        inputs, parameters = (
            [inputs[0], (inputs[1] * [1, 8, 8, 8, 8]).astype(int)],
            dict(parameters),
        )
        parameters["spatial_scale"] /= 8
    if np.isfinite(inputs[0]).all():
        gradcheck(op, inputs, parameters, eps=1e-8, rtol=1e-3, sampling=12)


@each_sample()
def test_results_are_bit_identical_on_any_number_of_threads(name, inputs, parameters):
    found = set()
    for threads in (1, 2, 5):
        with mobula.config.TempConfig(HOST_NUM_THREADS=threads):
            found.add(b"".join(x.tobytes() for x in results(Numpy(), name, inputs, parameters)))
    assert len(found) == 1


@each_sample()
@pytest.mark.parametrize("gpu", [pytest.param(f, id=f.name, marks=f.marks) for f in GPU_FRAMEWORKS])
@pytest.mark.slow
def test_the_gpus_kernels_agree_with_the_cpus(request, gpu, name, inputs, parameters):
    if gpu.name == "emulator":
        request.getfixturevalue("emulator")
    found, wanted = (results(framework, name, inputs, parameters) for framework in (gpu, Numpy()))
    for ours, theirs in zip(found, wanted, strict=True):
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-10)


def emptied(name):
    """With no batch, boxes or rows."""
    inputs, parameters = FIRST[name]
    kept = {"Conv2D": (1, 2), "DeformConv2D": (2, 3)}.get(name, (0,) if "ROI" in name else ())
    return [x if k in kept else x[:0] for k, x in enumerate(inputs)], parameters


@each_operator
def test_an_empty_input_gives_an_empty_output_and_zero_gradients(framework, name):
    inputs, parameters = emptied(name)
    out, *gradients = results(framework, name, inputs, parameters)
    assert_array_equal(out, [0]) if name == "Sum" else assert_array_equal(out.size, 0)
    for gradient, x in zip(gradients, inputs, strict=False):
        assert gradient.shape == x.shape
        assert not gradient.any()


@pytest.mark.needs("torch")
@each_operator
def test_it_compiles_without_a_graph_break_and_exports(name):
    import torch

    inputs, parameters = FIRST[name]
    module = getattr(mobula.op, name).as_module(**parameters)
    tensors = [torch.tensor(x, requires_grad=name != "NMS") for x in inputs]
    wanted = results(Numpy(), name, inputs, parameters)
    torch.compiler.reset()
    out = torch.compile(module, fullgraph=True, backend="aot_eager")(*tensors)
    gradients = (
        []
        if name == "NMS"
        else torch.autograd.grad(out, tensors, torch.tensor(seed_like(wanted[0])))
    )
    for ours, theirs in zip([out, *gradients], wanted, strict=True):
        assert_allclose(ours.detach(), theirs, atol=1e-10)
    tensors = tuple(x.detach() for x in tensors)
    assert_allclose(torch.export.export(module, tensors).module()(*tensors), wanted[0], atol=1e-10)


@pytest.mark.needs("mxnet")
@pytest.mark.parametrize("name", [name for name in FOLDERS if name != "NMS"])
def test_it_runs_in_a_hybridized_block(name):
    from frameworks import Mxnet

    inputs, parameters = FIRST[name]
    block = getattr(mobula.op, name).as_block(**parameters)
    block.hybridize()
    wanted = results(Numpy(), name, inputs, parameters)
    outputs, gradients = Mxnet().differentiate(block, inputs, [seed_like(wanted[0])])
    for ours, theirs in zip([*outputs, *gradients], wanted, strict=True):
        assert_allclose(ours, theirs, atol=1e-10)


@pytest.mark.needs("clang++")
@each_operator
@pytest.mark.slow
def test_clang_and_the_oldest_vectors_give_the_same_results(name):
    inputs, parameters = cast(FIRST[name][0], np.float32), FIRST[name][1]
    wanted = results(Numpy(), name, inputs, parameters)
    with mobula.config.TempConfig(CXX="clang++ -mno-avx", USING_OPTIMIZATION=name == "Resize"):
        for ours, theirs in zip(results(Numpy(), name, inputs, parameters), wanted, strict=True):
            assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


@each_operator
def test_it_loads_by_its_own_name_and_its_folders(name):
    assert getattr(mobula.op.load(name).op, name) is getattr(mobula.op.load(FOLDERS[name]).op, name)
    assert not hasattr(mobula.op, "common")
    assert not hasattr(mobula.op, "Convolution")


@each_operator
def test_each_input_of_the_wrong_rank_or_dtype_is_refused(name):
    inputs, parameters = FIRST[name]
    op = getattr(mobula.op, name)
    for k in range(len(inputs)) if name not in ("Softmax", "Sum", "FakeQuant") else ():
        with pytest.raises(ValueError, match=f"{name}.* must have"):
            op(*inputs[:k], inputs[k][None], *inputs[k + 1 :], **parameters)
    if name not in ("Sum", "Transpose2D"):
        with pytest.raises(TypeError, match="floating-point"):
            op(inputs[0].astype(int), *inputs[1:], **parameters)


@pytest.mark.parametrize(
    ("name", "parameter", "values"),
    [
        ("Softmax", "axis", [2, -3, 0.5, None, "last"]),
        ("IoULoss", "axis", [0, 2, None]),
        ("Transpose2D", "continuous_input", ["yes"]),
        ("FocalLoss", "alpha", [-0.1, 2, np.nan, "a"]),
        ("FocalLoss", "gamma", [-1, np.inf, None]),
        ("NMS", "iou_threshold", [-0.1, 1.5, np.nan]),
        ("NMS", "max_output", [-1, 1.5]),
        ("Resize", "size", [0, (2, -1), (1, 2, 3), 2.5, 2**40, None, np.nan, np.inf, True]),
        ("Resize", "align_corners", [2]),
        ("WarpAffine", "size", [(0, 3)]),
        ("Remap", "border", ["mirror", None, 0]),
        ("ROIPool", "spatial_scale", [0, -1, np.inf]),
        ("PSROIAlign", "pooled_size", [0, 4]),
        ("Conv2D", "strides", [0, (1, 1, 1)]),
        ("Conv2D", "padding", [-1, "same"]),
        ("Conv2D", "dilation", [0, 9]),
        ("Conv2D", "groups", [0, 2]),
        ("Conv2D", "channels", [0, 5]),
        ("Conv2D", "kernel_size", [0, (3, 2)]),
        ("DeformConv2D", "groups", [2]),
        ("DeformConv2D", "strides", [2]),
        ("FakeQuant", "scale", [0, -1, np.nan, 1e-310]),
        ("FakeQuant", "zero_point", [16, 0.5]),
        ("FakeQuant", "qmax", [-1, 7.5]),
    ],
)
def test_a_bad_parameter_says_what_was_expected(name, parameter, values):
    inputs, parameters = FIRST[name]
    for value in values:
        with pytest.raises(ValueError, match=f"{name}.* must "):
            getattr(mobula.op, name)(*inputs, **{**parameters, parameter: value})
