"""Each loop has its own count, so a kernel's first parameter is like any other."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mobula
from mobula.testing import to_numpy
from mobula_ops._build.toolchain import current_settings
from mobula_ops._source.work import amount_of

kernels = mobula.load_source(r"""
MOBULA_KERNEL roll_kernel(int64_t shift, int64_t n, const float* x, float* y) {
  parfor(n, [&](int64_t i) { y[((i + shift) % n + n) % n] = x[i] * x[i]; });
}
MOBULA_KERNEL scale_kernel(float by, View<const float, 2> x, View<float, 2> y) {
  parfor(x.size(), [&](int64_t k) { y.data()[k] = by * x.data()[k]; });
}
MOBULA_KERNEL tally_kernel(const float* places, int count, float* bins) {
  for (int i = 0; i < count; ++i) bins[int(places[i])] += 1;
}
MOBULA_KERNEL mean_kernel(int n, const float* x, float* y, float* absent = nullptr) {
  CHECK_GT(n, 0);
  for (int i = 0; i < n; ++i) y[0] += x[i] / n;
}
MOBULA_KERNEL refuse_kernel(int n, float* absent = nullptr) { CHECK_GT(n, 0); }
MOBULA_KERNEL team_kernel(int most, int* size) {
  if (get_thread_num() == 0) *size = get_num_threads();
}
MOBULA_KERNEL follow_kernel(int first, int n, const int* earlier, int* depth) {
  parfor(n, [&](int i) { depth[i] = depth[earlier[i]] + 1; });
}
""")
roll = mobula.from_kernel(kernels.roll, "x[n] -> y[n]", overwrites=["y"])
X = np.arange(1, 7, dtype=np.float32)


@pytest.mark.parametrize("shift", [0, 1, -2, 3])
def test_any_first_integer_serves_in_a_bare_call_and_in_an_operator(shift, both_paths):
    y = np.zeros_like(X)
    kernels.roll(shift, 6, X, y)
    assert_array_equal(y, np.roll(X**2, shift))
    assert_array_equal(roll(X, shift=shift), np.roll(X**2, shift))


@pytest.mark.needs("torch")
@pytest.mark.parametrize("shift", [0, -2])
def test_so_it_does_in_a_gradient_and_under_vmap(shift):
    import torch

    x = torch.tensor(X, requires_grad=True)
    roll(x, shift=shift).backward(x.detach())
    assert_array_equal(to_numpy(x.grad), 2 * X * np.roll(X, -shift))
    rows = torch.vmap(lambda row: roll(row, shift=shift))(x.detach().reshape(2, 3))
    assert_array_equal(to_numpy(rows), np.roll(X.reshape(2, 3) ** 2, shift, axis=1))


def test_a_kernel_may_begin_with_a_pointer_or_a_float(both_paths):
    bins, y = np.zeros(3, np.float32), np.zeros((2, 3), np.float32)
    kernels.tally(np.float32([0, 2, 2]), 3, bins)
    assert_array_equal(bins, [1, 0, 2])
    for by in (0.5, 0, -1):
        kernels.scale(by, X.reshape(2, 3), y)
        assert_array_equal(y, by * X.reshape(2, 3))


def test_the_widest_loop_says_how_many_threads_a_call_can_use():
    def most_threads(kernel, **arguments):
        facts = kernel._units.function(kernel._signature, (), current_settings())[2]
        return amount_of(facts.most_threads, arguments)

    assert most_threads(kernels.scale, x=np.zeros((5, 7))) == 35
    assert most_threads(kernels.tally, count=1000) == 1


def test_no_kernel_runs_if_all_its_written_arrays_are_empty(both_paths):
    kernels.mean(0, X[:0], X[:0])
    for call in (lambda: kernels.mean(0, X[:0], X[:1].copy()), lambda: kernels.refuse(0)):
        with pytest.raises(mobula.KernelError, match="n > 0"):
            call()


def test_a_first_integer_of_1_runs_a_bare_call_in_order(both_paths):
    n = 100_000
    earlier, depth = np.maximum(np.arange(n, dtype=np.int32) - 1, 0), np.zeros(n, np.int32)
    with mobula.config.TempConfig(HOST_NUM_THREADS=5):
        kernels.follow(1, n, earlier, depth)
    assert_array_equal(depth, np.arange(1, n + 1))


def test_a_kernel_that_asks_for_its_thread_counts_them_by_its_first_argument(both_paths):
    with mobula.config.TempConfig(HOST_NUM_THREADS=5):
        for most, expected in ((9, 5), (3, 3), (0, -1)):
            size = np.int32([-1])
            kernels.team(most, size)
            assert size == expected
        with pytest.raises(mobula.ArgumentValueError, match="a count cannot be negative"):
            kernels.team(-1, size)


def test_a_gradient_that_is_all_zeros_needs_no_parameter(framework):
    op = mobula.from_kernel(
        "MOBULA_KERNEL f_kernel(const float* x, float* y) { y[0] = 3; }", "x[n] -> y[1]"
    )
    (y,), (dx,) = framework.differentiate(op, [np.ones(4, "f4")])
    assert (y.tolist(), dx.tolist()) == ([3], [0] * 4)
