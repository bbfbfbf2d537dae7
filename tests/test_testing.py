import numpy as np
import pytest
from operators import Affine, Exp, Mul, SumAndDifference, operator

from mobula.testing import assert_almost_equal, assert_file_exists, gradcheck, to_numpy, to_tuple

X = np.random.default_rng(0).normal(size=(3, 4))


def test_any_frameworks_arrays_lists_and_scalars_compare(framework):
    x = framework.array([2, 2])
    for other in (x, [2, 2], 2, np.float64(2), np.int8([2, 2])):
        assert_almost_equal(x, other)
        with pytest.raises(AssertionError, match=r"absolute error is 1 at index \(1,\)"):
            assert_almost_equal(framework.array([2, 3]), other)


@pytest.mark.parametrize(
    ("a", "b", "bounds", "words"),
    [
        ([1.0], [[1.0]], {}, "shapes differ"),
        ([1.0], np.array(1.0), {}, "shapes differ"),
        (1000.001, 1000.0, {}, "absolute"),
        (2e-9, 1e-9, {}, "relative"),
        (1e-9, np.float64(0), {"rtol": 0.1}, "relative"),
        (np.nan, 1.0, {"atol": None}, "relative error is nan"),
        (1.0, np.nan, {}, "absolute error is nan"),
        (1.0, np.inf, {"atol": None}, "relative"),
        (np.uint8(0), np.uint8(255), {"atol": 2, "rtol": 9}, "absolute error is 255"),
        (np.int64(2**62), np.int64(2**62 + 1), {}, "absolute error is 1 "),
    ],
)
def test_each_bound_fails_on_its_own(a, b, bounds, words):
    with pytest.raises(AssertionError, match=words):
        assert_almost_equal(a, b, **bounds)


@pytest.mark.parametrize(
    ("a", "b", "bounds"),
    [
        (1000.001, 1000.0, {"atol": None}),
        (1e-9, np.float32(0), {"rtol": 0.1}),
        (1e-9, 0, {"rtol": 0.1}),
        ([np.nan, np.inf], [np.nan, np.inf], {}),
        ([], [], {}),
    ],
)
def test_what_is_within_both_bounds_passes(a, b, bounds):
    assert assert_almost_equal(a, b, **bounds) is None


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gradcheck_passes_right_gradients_and_leaves_the_inputs_alone(dtype):
    x = X.astype(dtype)
    only_float32 = operator(
        lambda s, x: x * x, lambda s, dy: 2 * s.x * dy, infer_type=lambda s, t: (["f4"], ["f4"])
    )
    gradcheck(Exp, x)
    gradcheck(Mul, [x, x + 1], sampling=0.5)
    gradcheck(Affine, [x, None, x], {"scale": 3}, atol=1e-4, sampling=4)
    gradcheck(SumAndDifference, (x, np.ones((3, 4), int)))
    gradcheck(only_float32, x.astype("f4"))
    assert np.array_equal(x, X.astype(dtype))


def test_gradcheck_allows_for_curvature_at_a_zero_slope_and_for_float32_inside():
    cube = operator(lambda s, x: x**3, lambda s, dy: 3 * s.x**2 * dy)
    single = operator(lambda s, x: np.exp(x.astype("f4")), lambda s, dy: s.y * dy)
    assert (gradcheck(cube, np.zeros(2)), gradcheck(single, X)) == (None, None)


def normalise(self, x):
    return np.exp(x) / np.exp(x).sum()


@pytest.mark.parametrize(
    ("forward", "backward"),
    [
        (lambda s, x: x * x, lambda s, dy: 2.1 * s.x * dy),
        (lambda s, x: x * x, lambda s, dy: 2 * s.x),
        (lambda s, x: x * x, lambda s, dy: np.nan),
        (lambda s, x: 1e-9 * x, lambda s, dy: 0),
        (normalise, lambda s, dy: 0),
    ],
    ids=["scale", "ignores dy", "nan", "tiny", "softmax"],
)
def test_gradcheck_catches_a_wrong_gradient(forward, backward):
    with pytest.raises(AssertionError, match="gradient of input 0 of Sample"):
        gradcheck(operator(forward, backward), X)


@pytest.mark.parametrize(("sampling", "count"), [(None, 12), (5, 5), (0.25, 3), (1, 1), (1.0, 12)])
def test_sampling_is_a_count_or_a_fraction(sampling, count):
    calls = []
    gradcheck(operator(lambda s, x: calls.append(1) or x, lambda s, dy: dy), X, sampling=sampling)
    assert len(calls) == 1 + 2 * count


def test_the_small_helpers(tmp_path):
    assert (to_tuple(1), to_tuple([1, 2]), to_numpy([1, 2]).tolist()) == ((1,), (1, 2), [1, 2])
    assert_file_exists(tmp_path)
    with pytest.raises(AssertionError, match="no file"):
        assert_file_exists(tmp_path / "absent")
