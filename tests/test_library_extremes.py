"""The built-in operators at extreme values and sizes."""

import math
import tracemalloc

import mpmath
import numpy as np
import pytest
from frameworks import Numpy
from library import FIRST, cast, expected
from numpy.testing import assert_allclose, assert_array_equal

import mobula
from mobula import op

WILD = [np.nan, np.inf, -np.inf, 3e38, -3e38, 2.0**31, -(2.0**63), 1e19]


def with_gradients(operator, *inputs, **parameters):
    out, pullback = mobula.vjp(operator, *inputs, **parameters)
    return out, *pullback(np.ones_like(out))


@pytest.mark.parametrize("axis", [0, 1])
def test_softmax_takes_the_largest_floats_and_masks(axis):
    x = np.float32([[3.4e38, -3.4e38, 3.4e38], [-3.4e38, -np.inf, -3.4e38], [0, -np.inf, 0]])
    out, gradient = with_gradients(op.Softmax, x if axis else x.T, axis=axis)
    assert_array_equal(out if axis else out.T, [[0.5, 0, 0.5]] * 3)
    assert_array_equal(gradient, 0)
    assert np.isnan(op.Softmax(np.float32([[1, np.nan], [-np.inf, -np.inf]]))).all()


def test_softmax_of_one_long_row_is_accurate_and_its_backward_ends():
    x = np.random.default_rng(0).normal(size=3_000_000).astype(np.float32)
    out, pullback = mobula.vjp(op.Softmax, x)
    exact = expected("Softmax", [x.astype(float)], {})
    assert_allclose(out, exact, rtol=1e-5)
    assert_allclose(pullback(x)[0], exact * (x - exact @ x), rtol=1e-4, atol=1e-11)


def test_softmax_of_many_equal_elements_does_not_drift():
    x = np.full(3_000_000, -0.3, np.float32)
    x[0] = 0
    assert_allclose(op.Softmax(x), expected("Softmax", [x.astype(float)], {}), rtol=1e-6)


def test_a_sum_of_ten_million_doubles_is_the_exact_one_rounded():
    x = np.random.default_rng(0).normal(0.1, 1e4, 10_000_000)
    assert abs(op.Sum(x)[0] - math.fsum(x)) <= 1e-7


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("values", [[np.inf, 1], [np.inf, -np.inf], [np.nan, 1], [-np.inf, -1]])
def test_a_sum_keeps_infinities(dtype, values):
    x = np.zeros(200_000, dtype)
    x[[5, -5]] = values
    assert_array_equal(op.Sum(x), [sum(values)])


def test_a_sum_and_a_transpose_reach_offsets_above_2_to_the_31():
    x = np.zeros((2**15 + 1, 2**16), np.uint8)
    x[-1, -2] = 9
    assert op.Sum(x)[0] == op.Transpose2D(x)[-2, -1] == 9


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_focal_loss_and_its_gradient_are_right_at_logits_of_100(dtype, gamma):
    logits, targets = np.array(np.meshgrid([-100, 100], [0, 0.25, 1, -1]), dtype).reshape(2, -1)

    def loss(x, t):
        p, q = 1 / (1 + mpmath.exp(-x)), 1 / (1 + mpmath.exp(x))
        return -t * q**gamma * mpmath.log(p) / 4 - 0.75 * (1 - t) * p**gamma * mpmath.log(q)

    with mpmath.workdps(120):
        exact = [
            [float(mpmath.diff(loss, (x, t), order)) for order in ((0, 0), (1, 0), (0, 1))]
            for x, t in zip(logits.tolist(), targets.tolist(), strict=True)
        ]
    found = with_gradients(op.FocalLoss, logits, targets, gamma=gamma)
    assert_allclose(np.transpose(found), exact, rtol=8 * np.finfo(dtype).eps, atol=1e-18)


def test_iou_loss_does_not_overflow_and_ignores_background():
    preds = np.float32([[1000] * 4, [-1000] * 4, [np.nan] * 4, [1] * 4])
    targets = np.float32([[1] * 4, [1] * 4, [1, 1, 0, 1], [1, -1, 1, np.inf]])
    out, of_preds, of_targets = with_gradients(op.IoULoss, preds, targets)
    # One square holds the other, so the loss is twice the logarithm of the ratio of their sides.
    assert_allclose(out, [[2000], [2000], [0], [0]], rtol=1e-6)
    assert_allclose(of_preds, np.repeat([[0.5], [-0.5], [0], [0]], 4, 1), atol=1e-6)
    assert_allclose(of_targets, -of_preds, atol=1e-6)


def test_nms_does_not_overflow_in_16_bits(framework):
    boxes = np.float16([[0, 0, 6e4, 6e4], [0, 0, 6e4, 5e4], [0, 0, 6e4, 1e4], [0, 0, 6e4, 6e4]])
    kept = op.NMS(framework.array(boxes), framework.array(np.float16([1, 1, 2, 1])), 0.5)
    assert mobula.testing.to_numpy(kept).tolist() == [2, 0]
    assert "int64" in str(kept.dtype)


def test_fake_quantisation_keeps_nan():
    out = op.FakeQuant(np.float32([np.nan, np.inf, -np.inf]), 0.5, 1, -4, 3)
    assert_array_equal(out, [np.nan, 1, -2.5])


@pytest.mark.parametrize("border", ["constant", "wrap"])
def test_a_nan_pixel_that_the_loss_leaves_out_spoils_no_gradient(border):
    x, matrix = (
        np.arange(9.0).reshape(1, 1, 3, 3),
        np.array([[[-1, 0, 1.0], [0, -1, 0], [1, 0, -1]]]),
    )
    y, pullback = mobula.vjp(op.WarpPerspective, x, matrix, (1, 2), border)
    assert np.isnan(y[..., 1])
    alone = mobula.vjp(op.WarpPerspective, x, matrix, (1, 1), border)[1](1)
    for found, right in zip(pullback(np.array([[[[1.0, 0]]]])), alone, strict=True):
        assert_array_equal(found, right)
    assert np.isnan(pullback(1)[1]).all()


@pytest.mark.parametrize("border", ["constant", "replicate", "reflect", "wrap"])
@pytest.mark.parametrize("name", ["Remap", "WarpAffine", "WarpPerspective"])
def test_wild_coordinates_touch_nothing_stray_and_spoil_no_other_image(name, border):
    inputs, parameters = FIRST[name]
    x, geometry = cast(inputs, np.float32)
    operator, parameters = getattr(op, name), {**parameters, "border": border}
    calm = with_gradients(operator, x, geometry, **parameters)
    for k, value in enumerate(WILD):
        wild = geometry.copy()
        wild[0].flat[k % wild[0].size] = value
        with mobula.config.TempConfig(DEBUG=True):
            found = with_gradients(operator, x, wild, **parameters)
        assert np.isnan(found[0][0]).any() or not np.isnan(value)
        for ours, theirs in zip(found, calm, strict=True):
            assert_allclose(ours[1:], theirs[1:], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("value", WILD)
def test_a_wild_offset_gives_nan_or_a_tap_of_zero(value):
    x, weight = np.ones((1, 1, 1, 2), np.float32), np.ones((1, 1, 1, 1), np.float32)
    offset = np.float32([[[[0, 0]], [[value, 0]]]])
    with mobula.config.TempConfig(DEBUG=True):
        out, of_x, *_ = with_gradients(op.DeformConv2D, x, offset, weight)
    assert_array_equal(out.ravel(), [np.nan if np.isnan(value) else 0, 1])
    assert_array_equal(of_x.ravel(), [0, 1])


@pytest.mark.parametrize("name", ["ROIPool", "PSROIAlign"])
@pytest.mark.parametrize("value", WILD)
def test_a_wild_box_is_refused_by_its_row_or_spoils_no_other(name, value):
    inputs, parameters = FIRST[name]
    data, rois = cast(inputs, np.float32)
    calm = getattr(op, name)(data, rois, **parameters)
    for column in range(5):
        wild = rois.copy()
        wild[0, column] = value
        try:
            with mobula.config.TempConfig(DEBUG=True):
                outcome = with_gradients(getattr(op, name), data, wild, **parameters)[0]
        except mobula.KernelError as error:
            outcome = str(error)
        if isinstance(outcome, str):
            assert "row 0 of rois" in outcome
        else:
            assert np.isfinite(outcome).all()
            assert_allclose(outcome[1:], calm[1:], atol=1e-5)


def test_a_convolutions_scratch_memory_does_not_grow_with_the_image():
    weight, peaks = np.ones((2, 8, 7, 7), np.float32), []
    for side in (128, 512):
        x = np.ones((1, 8, side, side), np.float32)
        with_gradients(op.Conv2D, x[..., :8, :8], weight)
        tracemalloc.start()
        (out,), gradients = Numpy().differentiate(op.Conv2D, [x, weight])
        peaks.append(tracemalloc.get_traced_memory()[1] - 4 * (x.nbytes + out.nbytes))
        tracemalloc.stop()
        assert_array_equal(out, 8 * 7 * 7)
        assert_array_equal(gradients[1], (side - 6) ** 2)
    # All the columns at once would take 400 MB.
    assert max(peaks) < 16 << 20


@pytest.mark.needs("mxnet")
def test_gluon_infers_a_convolutions_weight():
    import mxnet as mx

    class Layer(mx.gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.weight = self.params.get("weight", shape=(0, 0, 0, 0), allow_deferred_init=True)

        def hybrid_forward(self, F, x, weight):
            return op.Conv2D(x, weight, channels=5, kernel_size=(3, 2))

    layer = Layer()
    layer.initialize(mx.init.One())
    assert_array_equal(layer(mx.nd.ones((1, 4, 6, 6))).asnumpy(), np.full((1, 5, 4, 5), 24))


@pytest.mark.parametrize("name", ["PSROIPool", "DeformPSROIPool", "ROIAlignRotated"])
def test_a_derived_pooling_skips_padding_and_refuses_or_survives_a_wild_box(name):
    (data, rois, *others), parameters = FIRST[name]
    pool, changed = getattr(op, name), rois.copy()
    changed[1] = [-1, *[np.nan] * (rois.shape[1] - 1)]
    y, pullback = mobula.vjp(pool, data, changed, *others, **parameters)
    assert not y[1].any()
    assert all(np.isfinite(dx).all() for dx in pullback(np.ones_like(y)))
    for column, value in ((0, 9), (0, 0.5), (2, np.nan), (3, np.inf)):
        changed = rois.copy()
        changed[1, column] = value
        with pytest.raises(mobula.KernelError, match="row 1 of rois"):
            pool(data, changed, *others, **parameters)
    changed[1, 1:5] = [-1e14, 1e14, 1e14, -1e14]
    y = pool(data, changed, *others, **parameters)
    assert np.isfinite(y).all()
    assert (y[2:] == pool(data, rois, *others, **parameters)[2:]).all()


def test_deformable_attention_checks_its_levels_and_keeps_nan_to_its_own_query():
    value, shapes, places, weights = FIRST["DeformAttention"][0]
    for wrong in (shapes + 1, shapes * [1, 0], np.ones_like(shapes), shapes.astype(int) << 40):
        with pytest.raises(mobula.KernelError, match="of spatial_shapes"):
            op.DeformAttention(value, wrong.astype(np.int64), places, weights)
    places = places.copy()
    places[0, 0, :, 0, 0], places[0, 1], places[0, 2] = np.nan, np.inf, -1e30
    y = op.DeformAttention(value, shapes, places, weights)
    assert np.isnan(y[0, 0]).all()
    assert not y[0, 1:3].any()
    assert np.isfinite(y[0, 1:]).all()


@pytest.mark.parametrize(
    ("name", "values"),
    [("Uniform", (1, 0)), ("Normal", (0, -1)), ("Normal", (0, np.nan)), ("Gamma", (1, -1))],
)
def test_a_distribution_refuses_parameters_out_of_range(name, values):
    with pytest.raises(mobula.KernelError, match="Check failed"):
        getattr(op, name)(*np.array(values, float)[:, None])


@pytest.mark.parametrize("value", [100.1, 10000.1, -1e9])
def test_layer_norm_of_a_constant_row_is_zero(value):
    assert not mobula.op.LayerNorm(np.full((2, 768), value, np.float32)).any()


def test_a_rotated_bin_of_a_million_samples_does_not_drift():
    image, rois = np.full((1, 1, 8, 8), 0.1, np.float32), np.float32([[0, 4, 4, 3, 3, 1]])
    assert_allclose(mobula.op.ROIAlignRotated(image, rois, 1, 1.0, 1024), 0.1, rtol=1e-4)


@pytest.mark.parametrize("ends", [(-3e38, 3e38), (-np.inf, 0), (1, 0), (0, np.nan)])
def test_uniform_refuses_a_width_that_is_negative_or_not_finite(ends):
    with pytest.raises(mobula.KernelError, match="high - low must be finite"):
        mobula.op.Uniform(*np.float32([ends]).T)
