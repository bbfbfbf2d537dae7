"""The built-in operators' values and gradients against torch, torchvision, MXNet and others."""

import functools

import numpy as np
import pytest
from frameworks import Mxnet, Torch
from library import each_sample, seed_like
from numpy.testing import assert_allclose, assert_array_equal

import mobula

pytestmark = pytest.mark.needs("torchvision")


def pair(value):
    return tuple(np.broadcast_to(value, 2).tolist())


def assert_agree(op, peer, inputs, parameters, wanted=None, tolerance=1e-10):
    seed = [seed_like(op(*inputs, **parameters))]
    ours = Torch().differentiate(op, inputs, seed, wanted, **parameters)
    theirs = Torch().differentiate(peer, inputs, seed, wanted)
    for found, expected in zip(ours[0] + ours[1], theirs[0] + theirs[1], strict=True):
        if expected is not None:
            assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def window(parameters):
    """A convolution's parameters under torch's names."""
    return {
        "stride": pair(parameters.get("strides", 1)),
        "padding": pair(parameters.get("padding", 0)),
        "dilation": pair(parameters.get("dilation", 1)),
    }


@each_sample("Softmax")
def test_softmax_matches(name, inputs, parameters):
    def peer(x):
        return x.softmax(parameters.get("axis", -1))

    assert_agree(getattr(mobula.op, name), peer, inputs, parameters)


@each_sample("Conv2D")
def test_convolution_matches(name, inputs, parameters):
    from torch.nn.functional import conv2d

    peer = functools.partial(conv2d, groups=parameters.get("groups", 1), **window(parameters))
    assert_agree(getattr(mobula.op, name), peer, inputs, parameters)


@each_sample("DeformConv2D")
def test_deformable_convolution_matches(name, inputs, parameters):
    from torchvision.ops import deform_conv2d

    def peer(x, offset, weight, bias=None, mask=None):
        return deform_conv2d(x, offset, weight, bias, mask=mask, **window(parameters))

    assert_agree(getattr(mobula.op, name), peer, inputs, parameters)


@each_sample("Resize")
def test_resizing_matches(name, inputs, parameters):
    from torch.nn.functional import interpolate

    def peer(x):
        size, align_corners = pair(parameters["size"]), parameters["align_corners"]
        return interpolate(x, size, mode="bilinear", align_corners=align_corners)

    assert_agree(getattr(mobula.op, name), peer, inputs, parameters)


def assert_pooling_agrees(name, in_torchvision, inputs, parameters, tolerance=1e-6):
    """The tolerance allows for torchvision, which rounds the scale to float32 on some paths."""
    import torchvision

    arguments = {k: v for k, v in parameters.items() if k != "aligned"}
    arguments["output_size"] = pair(arguments.pop("pooled_size"))
    peer = functools.partial(getattr(torchvision.ops, in_torchvision), **arguments)
    assert_agree(getattr(mobula.op, name), peer, inputs, parameters, [True, False], tolerance)


@each_sample("ROIPool")
def test_roi_pooling_matches(name, inputs, parameters):
    assert_pooling_agrees(name, "roi_pool", inputs, parameters)


@each_sample("PSROIAlign")
def test_position_sensitive_pooling_matches_when_aligned(name, inputs, parameters):
    assert_pooling_agrees(name, "ps_roi_align", inputs, {**parameters, "aligned": True})


@pytest.mark.parametrize(
    ("name", "in_torchvision", "sampling"),
    [("ROIPool", "roi_pool", {}), ("PSROIAlign", "ps_roi_align", {"sampling_ratio": 2})],
    ids=["ROIPool", "PSROIAlign"],
)
def test_pooling_matches_where_boxes_land_on_edges_and_values_tie(name, in_torchvision, sampling):
    random = np.random.default_rng(0)
    corners = np.sort(random.integers(-12, 45, (600, 2, 2)), axis=1).reshape(-1, 4)
    corners[:, 2:] += 1
    rois = np.column_stack([np.arange(600) % 2, corners]).astype(np.float32)
    data = random.integers(0, 4, (2, 42, 8, 9)).astype(np.float32)
    parameters = {"pooled_size": (3, 7), "spatial_scale": 0.25, **sampling}
    assert_pooling_agrees(name, in_torchvision, [data, rois], parameters, 3e-4)


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_focal_loss_matches_for_hard_targets(gamma):
    from torchvision.ops import sigmoid_focal_loss

    random = np.random.default_rng(0)
    inputs = [random.normal(0, 3, 99), random.integers(0, 2, 99).astype(float)]
    parameters = {"alpha": 0.3, "gamma": gamma}

    def peer(*tensors):
        return sigmoid_focal_loss(*tensors, **parameters)

    assert_agree(mobula.op.FocalLoss, peer, inputs, parameters, [True, False])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("threshold", [0, 0.25, 0.5, 0.7, 1])
def test_nms_matches_with_tied_scores_and_overlaps_at_the_threshold(dtype, threshold):
    import torch
    from torchvision.ops import nms

    random = np.random.default_rng(0)
    corners = random.integers(0, 40, (3000, 2))
    boxes = np.hstack([corners, corners + random.integers(0, 9, (3000, 2))]).astype(dtype)
    scores = random.integers(0, 500, 3000).astype(dtype)
    expected = nms(torch.tensor(boxes), torch.tensor(scores), threshold)
    assert_array_equal(mobula.op.NMS(boxes, scores, threshold), expected)
    assert_array_equal(mobula.op.NMS(boxes, scores, threshold, max_output=70), expected[:70])


def test_fake_quantisation_matches_at_halves_and_bounds():
    import torch

    x = (np.arange(-200, 200) / 8).astype(np.float32)
    parameters = {"scale": 0.25, "zero_point": 3, "qmin": -16, "qmax": 15}

    def peer(x):
        return torch.fake_quantize_per_tensor_affine(x, *parameters.values())

    assert_agree(mobula.op.FakeQuant, peer, [x], parameters, tolerance=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_fake_quantisation_takes_an_observers_scales_and_integer_zero_points(dtype):
    import torch

    x = torch.linspace(-3, 3, 90).reshape(3, 30).to(getattr(torch, dtype)).requires_grad_()
    scale = torch.tensor([[0.1003], [0.3], [0.0707]], requires_grad=True)
    zero = torch.tensor([[0], [3], [-2]], dtype=torch.int32)
    wide = x.detach().float().requires_grad_()
    expected = torch.fake_quantize_per_channel_affine(
        wide, scale.detach()[:, 0], zero[:, 0], 0, -8, 7
    )
    learnt = torch._fake_quantize_learnable_per_channel_affine(
        wide, scale[:, 0], zero[:, 0].float(), 0, -8, 7
    )
    of_x, of_scale = torch.autograd.grad(learnt.sum(), (wide, scale))

    def quantised(x, scale, zero):
        return mobula.op.FakeQuant(x, scale, zero, -8, 7)

    y = quantised(x, scale, zero)
    torch.testing.assert_close([y, torch.vmap(quantised)(x, scale, zero)], [expected.to(x)] * 2)
    for keeps_graph in (False, True):
        found = torch.autograd.grad(
            y.sum(), (x, scale), retain_graph=True, create_graph=keeps_graph
        )
        torch.testing.assert_close(found, (of_x.to(x), of_scale), atol=1e-4, rtol=1e-4)
    tangent = torch.func.jvp(lambda v: quantised(v, scale, zero), (x,), (torch.ones_like(x),))[1]
    torch.testing.assert_close(tangent, of_x.to(x))


def places(geometry, size):
    """The map (N, height, width, 2) that a warp samples at. `geometry` is a map or matrices."""
    import torch

    if geometry.dim() == 4:
        return geometry
    rows, columns = np.indices(size)
    pixels = torch.tensor(np.stack([columns, rows, np.ones(size)], -1))
    found = torch.einsum("hwk,njk->nhwj", pixels, geometry)
    return found if geometry.shape[1] == 2 else found[..., :2] / found[..., 2:]


@each_sample("Remap", "WarpAffine", "WarpPerspective")
@pytest.mark.parametrize(
    ("border", "in_torch", "in_scipy"),
    [
        ("constant", "zeros", "grid-constant"),
        ("replicate", "border", "nearest"),
        ("reflect", "reflection", "reflect"),
        ("wrap", None, "grid-wrap"),
    ],
)
def test_warps_match_grid_sample_and_map_coordinates(
    name, inputs, parameters, border, in_torch, in_scipy
):
    import torch
    from scipy.ndimage import map_coordinates

    x, geometry = inputs
    op, parameters = getattr(mobula.op, name), {**parameters, "border": border}
    size = pair(parameters.get("size", 1))

    def peer(x, geometry):
        grid = (2 * places(geometry, size) + 1) / torch.tensor(x.shape[:1:-1]) - 1
        return torch.nn.functional.grid_sample(x, grid, "bilinear", in_torch, align_corners=False)

    if in_torch:
        assert_agree(op, peer, inputs, parameters, tolerance=1e-8)
    maps = places(torch.tensor(geometry), size).numpy()
    expected = [
        [
            map_coordinates(plane, [xy[..., 1], xy[..., 0]], order=1, mode=in_scipy)
            for plane in image
        ]
        for image, xy in zip(x, maps, strict=True)
    ]
    assert_allclose(op(x, geometry, **parameters), expected, atol=1e-10)


@each_sample("LayerNorm", "RMSNorm")
def test_normalisation_matches(name, inputs, parameters):
    from torch.nn.functional import layer_norm, rms_norm

    def peer(x, *others):
        function = layer_norm if name == "LayerNorm" else rms_norm
        return function(x, x.shape[-1:], *others, **parameters)

    assert_agree(getattr(mobula.op, name), peer, inputs, parameters)


@each_sample("DeformAttention")
def test_deformable_attention_matches_grid_sample(name, inputs, parameters):
    from torch.nn.functional import grid_sample

    def peer(value, shapes, places, weights):
        total, levels = 0, value.split(shapes.prod(1).tolist(), dim=1)
        for k, (level, size) in enumerate(zip(levels, shapes.tolist(), strict=True)):
            images = level.permute(0, 2, 3, 1).flatten(0, 1).unflatten(2, size)
            grid = 2 * places[:, :, :, k].transpose(1, 2).flatten(0, 1) - 1
            sampled = grid_sample(images, grid, align_corners=False).unflatten(0, (len(value), -1))
            total = total + (sampled.permute(0, 3, 1, 2, 4) * weights[:, :, :, k, None]).sum(-1)
        return total.flatten(2)

    assert_agree(mobula.op.DeformAttention, peer, inputs, parameters)


@pytest.mark.needs("mxnet")
@each_sample("DeformPSROIPool")
def test_deformable_pooling_matches_mxnets(name, inputs, parameters):
    parameters = {**parameters, "no_trans": len(inputs) == 2}
    seed = [seed_like(mobula.op.DeformPSROIPool(*inputs, **parameters))]
    functions = mobula.op.DeformPSROIPool, Mxnet().mx.nd.contrib.DeformablePSROIPooling
    ours, theirs = (Mxnet().differentiate(f, inputs, seed, **parameters) for f in functions)
    for found, expected in zip(ours[0] + ours[1], theirs[0] + theirs[1], strict=True):
        assert_allclose(found, expected, atol=1e-6)  # MXNet's parameters are float32.


@each_sample("ROIAlign")
def test_a_rotated_box_at_angle_zero_is_an_upright_one(name, inputs, parameters):
    data, rois = inputs
    # Without `aligned`, a box under one pixel grows from its corner there and its centre here.
    rois = rois[(rois[:, 3:] - rois[:, 1:3]).min(1) * parameters["spatial_scale"] >= 1]
    low, high = rois[:, 1:3], rois[:, 3:]
    centred = np.column_stack([rois[:, 0], (low + high) / 2, high - low, np.zeros(len(rois))])
    wanted = mobula.op.ROIAlign(data, rois, **parameters)
    assert_allclose(mobula.op.ROIAlignRotated(data, centred, **parameters), wanted, atol=1e-10)


def test_a_rotated_box_matches_grid_sample_with_the_gradient_of_the_box():
    import torch
    from torch.nn.functional import affine_grid, avg_pool2d, grid_sample

    def peer(data, rois):
        _, x, y, width, height, angle = rois[0]
        cos, sin = angle.cos(), angle.sin()
        matrix = [cos * width, sin * height, 2 * x - 20, -sin * width, cos * height, 2 * y - 20]
        grid = affine_grid(torch.stack(matrix).view(1, 2, 3) / 20, (1, 3, 6, 4), False)
        return avg_pool2d(grid_sample(data, grid, align_corners=False), 2)

    inputs = [seed_like(np.zeros((1, 3, 20, 20))), np.array([[0, 9.3, 10.4, 8.1, 5.7, 0.6]])]
    parameters = {"pooled_size": (3, 2), "spatial_scale": 1, "sampling_ratio": 2, "aligned": True}
    assert_agree(mobula.op.ROIAlignRotated, peer, inputs, parameters)


@pytest.mark.needs("cv2")
@pytest.mark.parametrize(
    "mode",
    [
        *("RGB2BGR", "BGR2GRAY", "GRAY2RGB", "RGB2YUV", "YUV2BGR"),
        *("BGR2RGB", "RGB2GRAY", "GRAY2BGR", "BGR2YUV", "YUV2RGB"),
    ],
)
def test_colours_match_opencv(mode):
    import cv2

    image = np.random.default_rng(0).random((5, 19, 1 if "GRAY2" in mode else 3), np.float32)
    wanted = np.atleast_3d(cv2.cvtColor(image, getattr(cv2, f"COLOR_{mode}")))
    found = mobula.op.CvtColor(image.transpose(2, 0, 1), mode)
    assert_allclose(found.transpose(1, 2, 0), wanted, atol=1e-6)


@pytest.mark.parametrize(("a", "b"), [(0.05, 0.3), (2, 5), (3e4, 0.5)])
def test_the_gradient_of_beta_draws_is_that_of_their_mean_on_average(a, b):
    count = 100_000
    inputs = [np.full(count, float(x)) for x in (a, b)]
    gradients = mobula.vjp(mobula.op.Beta, *inputs, seed=0)[1](np.ones(count))
    for found, wanted in zip(gradients, (b, -a), strict=True):
        assert abs(found.mean() - wanted / (a + b) ** 2) < 4 * found.std() / count**0.5
