"""Kernels give the CPU's results on every GPU framework, and on the emulator."""

import numpy as np
import pytest
from gpu_sources import PLAIN, TOGETHER
from numpy.testing import assert_allclose, assert_array_equal

import mobula
from mobula.testing import to_numpy

ON_GPU_TOO = True


def zeros(framework, *shape, dtype="int32"):
    return framework.array(np.zeros(shape, dtype))


@pytest.mark.parametrize("n", [1, 33, 1000, 20_001])
def test_every_element_is_reached_once(framework, n):
    a, out = np.arange(n, dtype=np.float32), zeros(framework, n + 1, dtype="f4")
    PLAIN.mul(n, framework.array(a), framework.array(a + 1), out)
    assert_array_equal(to_numpy(out), [*(a * (a + 1)), 0])


@pytest.mark.parametrize(("dtype", "tolerance"), [("f2", 4e-3), ("f4", 1e-6), ("f8", 1e-14)])
def test_views_math_and_nested_loops_match_the_cpu(framework, dtype, tolerance):
    x = np.random.default_rng(0).normal(size=(70, 9)).astype(dtype)
    expected, y = np.zeros_like(x), zeros(framework, 70, 9, dtype=dtype)
    PLAIN.formula(x, 0.25, expected)
    PLAIN.formula(framework.array(x), 0.25, y)
    assert_allclose(to_numpy(y), expected, rtol=tolerance)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float16", "float64"])
def test_each_dtype_multiplies_as_numpy_does(framework, dtype):
    a, b = (np.random.default_rng(seed).uniform(0, 11, 67).astype(dtype) for seed in (0, 1))
    out = zeros(framework, 67, dtype=dtype)
    PLAIN.mul(67, framework.array(a), framework.array(b), out)
    assert_array_equal(to_numpy(out), a * b)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_standard_functions_of_old_kernels_match_numpy(framework, dtype):
    x, y = np.array([-1.5, 0.25, 2], dtype), zeros(framework, 3, dtype=dtype)
    PLAIN.old_style(3, framework.array(x), y)
    x = x.astype(float)
    expected = np.exp(x) + abs(x) ** 0.5 + x * x + np.floor(x) + x.clip(0) + x.clip(max=0.5)
    assert_allclose(to_numpy(y), expected + np.array([1, 2, 1]), rtol=1e-3)


@pytest.mark.parametrize("dtype", ["int8", "int64", "float16", "float64"])
def test_atomic_add_loses_nothing(framework, dtype):
    bins = zeros(framework, 4, dtype=dtype)
    PLAIN.histogram(301, bins)
    assert to_numpy(bins).tolist() == [101, 100, 100, 0]


@pytest.mark.parametrize("most", [1, 300])
def test_the_first_argument_limits_the_threads_and_neighbours_take_neighbours(framework, most):
    owner, team = zeros(framework, 700), zeros(framework, 700)
    PLAIN.owners(most, 700, owner, team)
    assert to_numpy(owner).max() + 1 == to_numpy(team).min() <= most
    if framework.is_gpu:
        assert_array_equal(to_numpy(owner), np.arange(700) % most)


def test_a_barrier_covers_all_threads(framework):
    x = framework.array(np.arange(3001, dtype=np.int32))
    TOGETHER.rotate(3001, 6, x, zeros(framework, 3001))
    assert_array_equal(to_numpy(x), np.roll(np.arange(3001), 6))
    with pytest.raises(mobula.KernelError, match="not reached once by every thread"):
        TOGETHER.misplaced(4, 9, x)


@pytest.mark.parametrize(("most", "n"), [(1, 40), (7, 3), (99, 99), (5000, 5000)])
def test_reduce_is_right_for_any_team_and_when_called_again(framework, most, n):
    x = np.random.default_rng(n).integers(-999, 999, (3, n)).astype(np.float32)
    out = zeros(framework, 3, 2, dtype="f4")
    TOGETHER.rows(most, framework.array(x), zeros(framework, n, dtype="f4"), out)
    assert_array_equal(to_numpy(out), np.column_stack([x.max(axis=1), 100 + x.sum(axis=1)]))


@pytest.mark.parametrize(
    ("how", "words"),
    [
        (1, "<string>:28: Check failed: how != 1: element 99 is 0.5, 18446744073709551615"),
        (2, r"<string>:29: Check failed: how < 2 \(2 vs. 2\): too high"),
        (-1, "<string>:30: Assertion failed: how != -1"),
    ],
)
def test_a_failure_has_its_file_line_and_text_and_the_next_call_works(framework, how, words):
    x = framework.array(np.full(100, 0.5, np.float32))
    with pytest.raises(mobula.KernelError, match=words):
        PLAIN.fail(100, how, x)
    PLAIN.mul(100, x, x, x)
    assert set(to_numpy(x)) == {0.25}


def test_a_source_may_have_its_own_code_for_each_device(framework):
    out = zeros(framework, 1)
    PLAIN.where(1, out)
    assert to_numpy(out).tolist() == [1 if framework.is_gpu else 2]


def test_an_operator_can_ask_where_it_is(framework):
    from operators import operator

    op = operator(lambda self, x: self.device.kind == "cuda")
    assert to_numpy(op(framework.array([0]))).item() == framework.is_gpu
