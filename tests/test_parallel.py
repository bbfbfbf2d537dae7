"""parfor, the barrier, Reduce and atomic_add, for any number of threads and both compilers."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mobula

kernels = mobula.load_source("""
MOBULA_KERNEL owners_kernel(int most, int n, int* owner, int* visits) {
  parfor(n, [&](int i) { owner[i] = get_thread_num(), ++visits[i]; });
}
MOBULA_KERNEL ranges_kernel(int most, int n, int* visits) {
  int start, end;
  get_parfor_range(n, get_num_threads(), get_thread_num(), &start, &end);
  for (int i = start; i < end; ++i) ++visits[i];
}
MOBULA_KERNEL nested_kernel(int n, int m, int* visits) {
  parfor(n, [&](int i) { parfor(m, [&](int j) { ++visits[i * m + j]; }); });
}
MOBULA_KERNEL rotate_kernel(int n, int rounds, int* x, int* y) {
  for (int round = 0; round < rounds; ++round) {
    parfor(n, [&](int i) { y[(i + 1) % n] = x[i]; });
    __syncthreads();
    std::swap(x, y);
  }
}
MOBULA_KERNEL leave_early_kernel(int n, int* out) {
  if (get_thread_num() > 0) return;
  __syncthreads();
  out[0] = 1;
}
MOBULA_KERNEL barrier_in_loop_kernel(int n, int m) { parfor(m, [&](int) { __syncthreads(); }); }
MOBULA_KERNEL reduce_in_loop_kernel(int n, float* x) {
  parfor(n, [&](int) { Reduce(n, x, x, add_func<float>, 0.f); });
}
MOBULA_KERNEL narrow_index_kernel(int64_t n) { parfor(n, [&](int) {}); }
MOBULA_KERNEL far_kernel(int64_t n, int64_t* found) {
  int64_t count = 0, last = 0;
  parfor(n, [&](int64_t i) { ++count, last = i; });
  atomic_add(count, found);
  if (last == n - 1) found[1] = last;
}
MOBULA_KERNEL corner_kernel(View<uint8_t, 2> x) { x(x.shape(0) - 1, int(x.shape(1) - 1)) = 9; }
MOBULA_KERNEL rows_kernel(int n, int rows, const double* x, double* scratch, double* out) {
  for (int row = 0; row < rows; ++row) {
    Reduce(n, x + row * n, scratch, max_func<double>, -DBL_MAX);
    const double largest = scratch[0];
    Reduce(n, x + row * n, scratch, add_func<double>, 100);
    if (get_thread_num() == get_num_threads() - 1) {
      out[2 * row] = largest, out[2 * row + 1] = scratch[0];
    }
  }
}
MOBULA_KERNEL compensated_kernel(int n, const float* x, float* scratch) {
  Reduce(n, x, scratch, add_residual_reduce_func<float>, add_residual_merge_func<float>, 0);
}
MOBULA_DEVICE int fibonacci(int k) { return k < 2 ? k : fibonacci(k - 1) + fibonacci(k - 2); }
MOBULA_KERNEL recursive_kernel(int n, int* out) {
  parfor(n, [&](int i) { out[i] = fibonacci(i); });
}
template <typename T>
MOBULA_KERNEL histogram_kernel(int n, T* bins) {
  parfor(n, [&](int i) { atomic_add(1, bins + i % 3); });
}
""")


@pytest.fixture(
    params=["g++", pytest.param("clang++", marks=pytest.mark.needs("clang++"))], autouse=True
)
def compiler(request):
    with mobula.config.TempConfig(CXX=request.param):
        yield


@pytest.fixture(params=[1, 2, 3, 7])
def threads(request):
    with mobula.config.TempConfig(HOST_NUM_THREADS=request.param):
        yield request.param


def integers(*shape):
    return np.zeros(shape, np.int32)


@pytest.mark.parametrize(("most", "n"), [(100, 100), (100, 5), (2, 100), (1, 100)])
def test_each_iteration_runs_once_on_no_more_threads_than_the_first_argument(threads, most, n):
    owner, visits = integers(n), integers(n)
    kernels.owners(most, n, owner, visits)
    kernels.ranges(most, n, visits)
    assert set(visits) == {2}
    assert set(owner) == set(range(min(most, n, threads)))


def test_a_parfor_inside_another_runs_whole(threads):
    visits = integers(5, 9)
    kernels.nested(5, 9, visits)
    assert (visits == 1).all()


def test_the_barrier_orders_the_rounds(threads):
    x = np.arange(101, dtype=np.int32)
    kernels.rotate(101, 400, x, integers(101))
    assert_array_equal(x, np.roll(np.arange(101), 400))


def test_a_thread_that_has_returned_does_not_hold_up_the_barrier(threads):
    out = integers(1)
    kernels.leave_early(8, out)
    assert out[0] == 1


def test_what_cannot_work_inside_parfor_raises(threads):
    for count in {100, threads - 1} - {0}:
        with pytest.raises(mobula.KernelError, match=r"<string>:\d+: __syncthreads\(\) inside"):
            kernels.barrier_in_loop(100, count)
    with pytest.raises(mobula.KernelError, match="Reduce must be called by all threads"):
        kernels.reduce_in_loop(4, np.ones(4, np.float32))


def test_counts_above_2_to_the_31_work_or_are_refused_by_a_narrow_index():
    n, found = 2**32 + 5, np.zeros(2, np.int64)
    kernels.far(n, found)
    assert found.tolist() == [n, n - 1]
    with pytest.raises(mobula.KernelError, match="Use int64_t"):
        kernels.narrow_index(2**31)


def test_a_view_reaches_offsets_above_2_to_the_31():
    x = np.zeros((2**16, 2**15 + 1), np.uint8)  # Only one page of it is ever touched.
    kernels.corner(x)
    assert x[-1, -1] == 9


@pytest.mark.parametrize("n", [1, 2, 17, 4097, 30001])
def test_reduce_is_right_when_called_again_in_a_loop(threads, n):
    x = np.random.default_rng(n).integers(-1000, 1000, (20, n)).astype(np.float64)
    out = np.zeros((20, 2))
    kernels.rows(n, 20, x, np.zeros(n), out)
    assert_array_equal(out, np.column_stack([x.max(axis=1), 100 + x.sum(axis=1)]))


def test_a_compensated_sum_is_the_exact_one_rounded(threads):
    x = np.random.default_rng(0).normal(0.1, 1e3, 1_000_003).astype(np.float32)
    scratch = np.empty_like(x)
    kernels.compensated(x.size, x, scratch)
    assert scratch[0] == np.float32(math.fsum(x.tolist()))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint64"])
def test_atomic_add_loses_nothing(dtype):
    bins = np.zeros(3, dtype)
    with mobula.config.TempConfig(HOST_NUM_THREADS=4):
        kernels.histogram(3_000_000, bins)
    assert bins.tolist() == [1_000_000] * 3


def test_a_device_function_may_be_recursive():
    out = integers(8)
    kernels.recursive(8, out)
    assert out.tolist() == [0, 1, 1, 2, 3, 5, 8, 13]
