import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mobula
from mobula.op_library.ROIAlign.reference import reference
from mobula.op_library.ROIAlign.samples import samples

ON_GPU_TOO = True
SAMPLES = samples()
each_sample = pytest.mark.parametrize(("inputs", "parameters"), SAMPLES.values(), ids=SAMPLES)
DATA = np.random.default_rng(0).normal(size=(2, 3, 8, 9)).astype(np.float32)
PLAIN = {"pooled_size": (2, 2), "spatial_scale": 1.0, "sampling_ratio": 2}


@pytest.fixture
def op():
    return mobula.op.ROIAlign


def seed_for(inputs, parameters):
    shape = (len(inputs[1]), inputs[0].shape[1], *parameters["pooled_size"])
    return np.random.default_rng(1).normal(size=shape).astype(inputs[0].dtype)


@each_sample
def test_values_follow_the_definition_and_the_gradient_is_its_adjoint(
    op, framework, inputs, parameters
):
    seed = seed_for(inputs, parameters)
    (out,), (gradient, of_rois) = framework.differentiate(op, inputs, [seed], **parameters)
    assert_allclose(out, reference(*inputs, **parameters), atol=1e-12)
    # The operator is linear in data, so <seed, f(probe)> = <gradient, probe> for any probe.
    probe = np.random.default_rng(2).normal(size=inputs[0].shape)
    expected = np.sum(seed * reference(probe, inputs[1], **parameters))
    assert np.sum(gradient * probe) == pytest.approx(expected, abs=1e-10)
    assert_array_equal(of_rois, np.zeros_like(inputs[1]))


def check_against_torchvision(op, inputs, parameters, tolerance):
    import torch
    from frameworks import Torch
    from torchvision.ops import roi_align

    seed = seed_for(inputs, parameters)
    data = torch.tensor(inputs[0], requires_grad=True)
    expected = roi_align(data, torch.tensor(inputs[1]), *parameters.values())
    expected.backward(torch.tensor(seed))
    (out,), (gradient, _) = Torch().differentiate(op, inputs, [seed], **parameters)
    assert_allclose(out, expected.detach(), rtol=tolerance, atol=tolerance)
    assert_allclose(gradient, data.grad, rtol=tolerance, atol=tolerance)


@pytest.mark.needs("torchvision")
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-12)])
@each_sample
def test_matches_torchvision(op, inputs, parameters, dtype, tolerance):
    check_against_torchvision(op, [x.astype(dtype) for x in inputs], parameters, tolerance)


@pytest.mark.needs("torchvision")
@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [0, 1, 3])
def test_matches_torchvision_where_samples_land_on_edges_and_boxes_are_inside_out(
    op, aligned, ratio
):
    corners = np.random.default_rng(3).integers(-12, 45, (600, 4))
    if aligned and ratio == 0:  # torchvision fails on a negative number of samples.
        corners = np.sort(corners.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    rois = np.column_stack([np.arange(600) % 2, corners]).astype(np.float32)
    parameters = {"pooled_size": (3, 7), "spatial_scale": 1 / 3, "sampling_ratio": ratio}
    check_against_torchvision(op, [DATA, rois], {**parameters, "aligned": aligned}, 2e-4)


@pytest.mark.needs("mxnet")
@each_sample
def test_matches_mxnet_with_padding_rows(op, inputs, parameters):
    import mxnet as mx
    from frameworks import Mxnet

    inputs = [x.astype(np.float32) for x in inputs]
    inputs[1][1, 0] = -1
    seed = [seed_for(inputs, parameters)]
    wanted = [True, False]
    (out,), (gradient, _) = Mxnet().differentiate(op, inputs, seed, wanted, **parameters)
    theirs = {name.replace("sampling", "sample"): value for name, value in parameters.items()}
    _, (expected, _) = Mxnet().differentiate(mx.nd.contrib.ROIAlign, inputs, seed, wanted, **theirs)
    # For a padding row, MXNet's CPU forward zeroes one wrong element, so it gets the others alone.
    others = mx.nd.array(np.delete(inputs[1], 1, axis=0))
    values = mx.nd.contrib.ROIAlign(mx.nd.array(inputs[0]), others, **theirs).asnumpy()
    assert_allclose(out, np.insert(values, 1, 0, axis=0), atol=2e-5)
    assert_allclose(gradient, expected, atol=2e-5)


def test_a_padding_row_gives_zeros_whatever_else_it_holds(op, framework):
    rois = np.array([[-1, 0, 0, 5, 5], [-3, np.nan, 0, np.inf, 1]], np.float32)
    (out,), (gradient, _) = framework.differentiate(op, [DATA, rois], **PLAIN)
    assert_array_equal(out, np.zeros((2, 3, 2, 2)))
    assert_array_equal(gradient, np.zeros_like(DATA))


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ([2, 0, 0, 1, 1], "batch index 2"),
        ([0.5, 0, 0, 1, 1], "batch index 0.5"),
        ([np.nan, 0, 0, 1, 1], "batch index nan"),
        ([1e30, 0, 0, 1, 1], "batch index 1e"),
        ([0, np.nan, 0, 1, 1], "coordinate nan"),
        ([0, 0, 0, 1, -np.inf], "coordinate -inf"),
        ([0, 0, 0, 1e9, 1], "too large"),
        ([0, -3e38, 0, 3e38, 1], "too large"),
    ],
)
def test_a_bad_box_is_refused_by_its_row(op, framework, row, words):
    rois = framework.array([[0, 0, 0, 1, 1], [1, 0, 0, 1, 1], row])
    with pytest.raises(mobula.KernelError, match=f"row 2 of rois .*{words}"):
        op(framework.array(DATA), rois, (2, 2), 1.0, 0)


def test_huge_boxes_take_only_the_samples_inside_the_image(op):
    # A million samples a side, one pixel apart: of ones, the image and its rim hold 9 x 10.
    rois = np.tile([0, -5e5, -5e5, 5e5, 5e5], (20_000, 1))
    assert_allclose(op(np.ones((1, 1, 8, 9)), rois, 1, 1.0, 0), 90 / 1e12, rtol=1e-9)


@pytest.mark.parametrize(
    ("shape", "count"), [((2, 3, 8, 9), 0), ((0, 3, 8, 9), 0), ((2, 0, 8, 9), 4), ((2, 3, 0, 9), 4)]
)
def test_empty_inputs_give_empty_or_zero_results(op, framework, shape, count):
    inputs = [np.ones(shape, np.float32), np.zeros((count, 5), np.float32)]
    (out,), (gradient, _) = framework.differentiate(op, inputs, **PLAIN)
    assert_array_equal(out, np.zeros((count, shape[1], 2, 2)))
    assert_array_equal(gradient, np.zeros(shape))


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"data": DATA[0]}, ValueError, r"\(N, C, H, W\)"),
        ({"rois": np.zeros((3, 4))}, ValueError, r"\(K, 5\)"),
        ({"data": DATA.astype(int)}, TypeError, "floating-point"),
        ({"pooled_size": (2, 0)}, ValueError, "pooled_size"),
        ({"pooled_size": (2, 2, 2)}, ValueError, "pooled_size"),
        ({"spatial_scale": np.nan}, ValueError, "spatial_scale"),
        ({"sampling_ratio": 1.5}, ValueError, "sampling_ratio"),
        ({"aligned": "no"}, ValueError, "aligned"),
    ],
)
def test_a_bad_shape_or_parameter_says_what_was_expected(op, change, error, words):
    with pytest.raises(error, match=words):
        op(**{"data": DATA, "rois": np.zeros((3, 5)), **PLAIN, **change})


def test_results_do_not_depend_on_the_thread_count(op):
    (data, rois), parameters = SAMPLES["a block and a part"]
    found = set()
    for threads in (1, 2, 5):
        with mobula.config.TempConfig(HOST_NUM_THREADS=threads):
            out, pullback = mobula.vjp(op, data, rois, **parameters)
            found.add(out.tobytes() + pullback(out)[0].tobytes())
    assert len(found) == 1


def test_half_precision_data_is_sampled_at_full_precision_boxes(op, framework):
    (data, rois), parameters = SAMPLES["small boxes far apart"]
    data, rois = data.astype(np.float16), rois.astype(np.float32)
    (out,), (gradient, _) = framework.differentiate(op, [data, rois], **parameters)
    assert out.dtype == gradient.dtype == np.float16
    ones = reference(np.ones(data.shape), rois, **parameters)
    assert gradient.sum(dtype=float) == pytest.approx(ones.sum(), rel=1e-3)
    assert_allclose(out, reference(data, rois, **parameters), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    "compiler",
    [
        "g++ -mno-avx512f",
        "g++ -mno-avx",
        pytest.param("clang++", marks=pytest.mark.needs("clang++")),
    ],
)
def test_each_vector_width_and_compiler_gives_the_same_values(op, compiler):
    random = np.random.default_rng(4)
    data = random.normal(size=(1, 35, 6, 37)).astype(np.float32)
    rois = np.array([[0, 0, 0, 36, 5], [0, 3.3, 1.2, 30, 4]], np.float32)
    with mobula.config.TempConfig(CXX=compiler):
        out, pullback = mobula.vjp(op, data, rois, (5, 7), 1.0, 2)
        gradient, _ = pullback(out)
    assert_allclose(out, reference(data, rois, (5, 7), 1.0, 2), atol=2e-5)
    assert np.sum(gradient * data) == pytest.approx(np.sum(out * out), rel=1e-4)
