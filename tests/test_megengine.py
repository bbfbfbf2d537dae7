"""What is particular to MegEngine, and how its own operators compare with ours."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from frameworks import MegEngine
from numpy.testing import assert_allclose
from operators import Affine, Exp, Mul, kernels, operator

import mobula
from mobula import op

pytestmark = pytest.mark.needs("megengine")
RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.normal(size=(2, 3, 12, 14))
BORDERS = pytest.mark.parametrize("border", ["constant", "replicate", "reflect", "wrap"])


def tensor(values):
    return MegEngine().array(values, np.float32)


@pytest.fixture
def mge():
    import megengine

    return megengine


def test_operators_record_among_megengines_own_and_gradients_add_up(mge):
    x = tensor([1, 2])
    manager = mge.autodiff.GradManager().attach([x])
    for _ in range(2):
        with manager:
            manager.backward(Mul(3 * x, Exp(x)).sum())
    assert_allclose(x.grad.numpy(), 2 * 3 * np.exp([1, 2]) * [2, 3], rtol=1e-6)


def test_only_what_backward_needs_is_kept_and_only_until_then(mge):
    instances = []

    def forward(self, x):
        instances.append(weakref.ref(self))
        return x[:1]

    members = {"infer_shape": lambda self, shapes: (shapes, [(1,)]), "saves": ()}
    x = tensor(np.ones(1 << 20))
    with mge.autodiff.GradManager().attach([x]) as manager:
        tracemalloc.start()
        y = operator(forward, lambda self, dy: 0, **members)(x + 1)
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert instances[0]() is not None
        manager.backward(y)
    gc.collect()
    assert held < 1 << 20
    assert instances[0]() is None


def test_what_megengine_cannot_follow_is_refused(mge):
    x = tensor([1, 2])
    outer, inner = (mge.autodiff.GradManager().attach([x]) for _ in range(2))
    with outer:
        with inner:
            inner.backward(Exp(x).sum())
        with pytest.raises(mobula.OperatorError, match="no second derivative"):
            outer.backward((x.grad * x).sum())
    with pytest.raises(ValueError, match="must not be changed"):
        kernels.exp(2, x, x)
    with pytest.raises(ValueError, match="is being traced"):
        mge.jit.trace(lambda x: Exp(x))(x)


def assert_same(ours, theirs):
    assert_allclose(ours.numpy(), theirs.numpy(), atol=2e-5)


def test_pooling_agrees_except_beyond_the_edge_and_for_tiny_unaligned_boxes(mge):
    vision, x = mge.functional.vision, tensor(IMAGES)
    inner, edge, tiny = (
        tensor([[1, *box]]) for box in ([3, 4, 17, 15], [-5, -4, 12, 9], [5, 5, 6, 6])
    )
    for rois in (inner, edge, tiny):
        assert_same(
            op.ROIPool(x, rois, (3, 2), 0.5), vision.roi_pooling(x, rois, (3, 2), "max", 0.5)
        )
        for aligned in (False, True):
            ours = op.ROIAlign(x, rois, (3, 2), 0.5, 2, aligned).numpy()
            theirs = vision.roi_align(x, rois, (3, 2), "average", 0.5, 2, aligned).numpy()
            assert np.allclose(ours, theirs, atol=2e-5) == (
                rois is inner or (rois is tiny and aligned)
            )


@BORDERS
def test_the_warps_agree(mge, border):
    vision, x = mge.functional.vision, tensor(IMAGES)
    places = tensor(RANDOM.uniform(-20, 30, (2, 9, 9, 2)))
    assert_same(op.Remap(x, places, border), vision.remap(x, places, border))
    # MegEngine's affine warp rounds each place to a 32nd of a pixel, so these are such places.
    matrix = tensor([[[41 / 32, 3 / 8, -5], [-9 / 32, 1.25, -2], [0.004, 0.01, 1]]] * 2)
    theirs = vision.warp_perspective(x, matrix, (15, 17), border_mode=border)
    assert_same(op.WarpPerspective(x, matrix, (15, 17), border), theirs)
    theirs = vision.warp_affine(
        x.transpose(0, 2, 3, 1), matrix[:, :2], (15, 17), border_mode=border
    )
    assert_same(op.WarpAffine(x, matrix[:, :2], (15, 17), border), theirs.transpose(0, 3, 1, 2))


def test_resizing_and_the_deformable_convolution_agree(mge):
    x = tensor(IMAGES)
    for corners in (False, True):
        theirs = mge.functional.vision.interpolate(x, (20, 9), align_corners=corners)
        assert_same(op.Resize(x, (20, 9), corners), theirs)
    shapes = (2, 18, 12, 14), (4, 3, 3, 3), (2, 9, 12, 14)
    offset, weight, mask = (tensor(RANDOM.normal(size=shape)) for shape in shapes)
    theirs = mge.functional.deformable_conv2d(x, weight, offset, mask, padding=1)
    assert_same(op.DeformConv2D(x, offset, weight, mask=mask, padding=1), theirs)


def test_scalars_integer_results_and_nested_managers_take_first_derivatives(mge):
    x, k = tensor([1, 2]), tensor(3)
    outer, inner = (mge.autodiff.GradManager().attach([leaf]) for leaf in (x, k))
    with outer:
        with inner:
            y = Mul(x[op.NMS(tensor([[0, 0, 1, 1]] * 2), x, 0.5)].sum(), k)
            inner.backward(y)
        outer.backward(y)
    assert (x.grad.tolist(), k.grad.item()) == ([0, 3], 2)
    with inner, pytest.raises(ValueError, match="a parameter is being traced"):
        Affine(x, scale=k)
