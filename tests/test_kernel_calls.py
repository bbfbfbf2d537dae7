"""Passing arguments: dtypes, numbers, Views, strides, defaults and template parameters."""

import ctypes
import enum
import threading
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import mobula
from mobula.testing import to_numpy

pytestmark = pytest.mark.usefixtures("both_paths")

kernels = mobula.load_source("""
template <typename T>
MOBULA_KERNEL mul_kernel(const int64_t n, const T* a, const T* b, T* out) {
  parfor(n, [&](int64_t i) { out[i] = a[i] * b[i]; });
}
template <typename T, typename U>
MOBULA_KERNEL cast_kernel(int n, const T* x, U* y) {
  parfor(n, [&](int i) { y[i] = U(x[i]); });
}
template <typename T>
MOBULA_KERNEL axpy_kernel(int n, T a, const T* x, T* y) {
  parfor(n, [&](int i) { y[i] += a * x[i]; });
}
template <typename T>
MOBULA_KERNEL transpose_kernel(View<const T, 2> x, View<T, 2> y) {
  parfor(x.shape(0), [&](int64_t i) {
    for (int64_t j = 0; j < x.shape(-1); ++j) y(j, i) = x(i, j);
  });
}
template <typename T, int N>
MOBULA_FUNC int64_t measure(View<const T, N> x) { return N * 1000 + x.size(); }
template <typename T> MOBULA_FUNC T same(T x) { return x; }
template <typename T> MOBULA_FUNC T sum(T a, T b) { return a + b; }
template <typename T> MOBULA_FUNC acc_t<T> first(const T* x, acc_t<T> k) { return k * x[0]; }
template <int K, bool Negate = false, typename T = short>
MOBULA_FUNC int scaled(int x) { return (Negate ? -K : K) * x * int(sizeof(T)); }

constexpr int kBase = 40;
MOBULA_FUNC double defaults(int a, int b = kBase + 2, double c = 0.5, const float* d = nullptr) {
  return a + b + c + (d ? d[0] : 0);
}
MOBULA_FUNC void running(int n, const float* x, float* y) {
  for (int i = 1; i < n; ++i) y[i] += x[i - 1];
}
MOBULA_FUNC void both(int n, float* x, float* y) {
  for (int i = 0; i < n; ++i) x[i] = 1, y[i] = 2;
}
MOBULA_FUNC int8_t narrow(int8_t x) { return x; }
MOBULA_FUNC uint64_t wide(uint64_t x) { return x; }
MOBULA_FUNC float single(float x) { return x; }
MOBULA_FUNC bool negation(bool x) { return !x; }
MOBULA_FUNC bool meet(int* mine, const int* theirs) {
  __atomic_store_n(mine, 1, __ATOMIC_SEQ_CST);
  for (int64_t k = 0; k < 20000000000; ++k) {
    if (__atomic_load_n(theirs, __ATOMIC_SEQ_CST)) return true;
  }
  return false;
}
""")
DTYPES = ["bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]
DTYPES += ["float16", "float32", "float64"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_dtype_multiplies_as_numpy_does(framework, dtype):
    if "mxnet" in framework.name and dtype in ("int16", "uint16", "uint32", "uint64"):
        pytest.skip("MXNet has no such arrays")
    a, b = (np.random.default_rng(seed).uniform(0, 11, 67).astype(dtype) for seed in (0, 1))
    out = framework.array(np.zeros_like(a))
    assert kernels.mul(67, framework.array(a), framework.array(b), out) is None
    assert_array_equal(to_numpy(out), a * b)


@pytest.mark.parametrize("storage", [ml_dtypes.bfloat16, mobula.bfloat16])
def test_bfloat16_comes_as_ml_dtypes_or_as_the_stand_in(storage):
    a = np.linspace(-3, 3, 40).astype(ml_dtypes.bfloat16)
    out = np.zeros(80, storage)[::2]
    kernels.mul(40, a.view(storage), a.view(storage), out)
    assert_array_equal(to_numpy(out), (a * a).astype(np.float32))


def test_template_parameters_are_deduced_separately():
    y = np.zeros(3, np.int16)
    kernels.cast(3, np.array([1.9, -2.9, 300.0]), y)
    assert y.tolist() == [1, -2, 300]


def test_arrays_of_different_frameworks_mix_in_one_call(framework):
    out = np.zeros(2, np.float32)
    kernels.mul(2, framework.array([2, 3]), np.float32([4, 5]), out)
    assert out.tolist() == [8, 15]


def test_a_view_carries_its_shape(framework):
    x = np.arange(15, dtype=np.float32).reshape(3, 5)
    y = framework.array(np.zeros((5, 3), np.float32))
    kernels.transpose(framework.array(x), y)
    assert_array_equal(to_numpy(y), x.T)


@pytest.mark.parametrize(("shape", "expected"), [((), 1), ((2, 0), 2000), ((2, 3, 4), 3024)])
def test_a_views_rank_can_be_a_template_parameter(shape, expected):
    assert kernels.measure(np.zeros(shape)) == expected


def test_keywords_go_in_any_order_and_defaults_are_the_compilers():
    assert kernels.defaults(1) == 43.5
    assert kernels.defaults(c=2, a=1) == 45
    assert kernels.defaults(1, 0, d=np.float32([10])) == 11.5
    assert kernels.defaults(1, 0, 0, None) == 1


def test_template_values_and_types_go_by_keyword():
    assert kernels.scaled(5, K=3) == 30
    assert kernels.scaled(5, K=-3, Negate=True, T="double") == 120


class Level(enum.IntEnum):
    HIGH = 7


@pytest.mark.parametrize(
    "seven",
    [7, 7.0, np.int64(7), np.float32(7), np.array(7), ctypes.c_int(7), Level.HIGH, Fraction(7)],
)
def test_any_kind_of_number_converts_to_the_parameters_type(seven):
    results = kernels.narrow(seven), kernels.single(seven)
    assert results == (7, 7)
    assert tuple(map(type, results)) == (int, float)


def test_numbers_keep_their_extremes():
    assert [kernels.narrow(-128), kernels.wide(2**64 - 1)] == [-128, 2**64 - 1]
    assert [kernels.same(-(2**63)), kernels.same(0.1)] == [-(2**63), 0.1]
    assert kernels.single(-np.inf) == -np.inf
    assert kernels.single(3.4028235e38) == np.finfo(np.float32).max
    assert kernels.negation(False) is True


def test_a_template_number_takes_an_arrays_type_or_else_its_own():
    y = np.ones(2, np.float32)
    kernels.axpy(2, 0.1, np.float32([1, 2]), y)
    assert_array_equal(y, 1 + np.float32(0.1) * np.float32([1, 2]))
    assert kernels.same(ctypes.c_float(9.9)) == float(np.float32(9.9))
    assert kernels.sum(1, 0.5) == 1.5
    assert kernels.first(np.float16([60000]), 100000) == 6e9


def test_size_is_the_element_count_on_every_framework(framework):
    x, out = framework.array([[1, 2], [3, 4]]), framework.array(np.zeros((2, 2), np.float32))
    kernels.mul(x.size, x, x, out)
    assert to_numpy(out).tolist() == [[1, 4], [9, 16]]


def test_empty_arrays_are_fine(framework):
    empty = framework.array(np.zeros((0, 3), np.float32))
    assert kernels.mul(0, empty, empty, empty) is None


steps = st.sampled_from([1, 2, -1, -2])
layouts = st.tuples(steps, steps, st.booleans())


def strided(base, layout):
    rows, columns, is_transposed = layout
    return (base.T if is_transposed else base)[::rows, ::columns][:3, :4]


@given(layouts, layouts)
def test_a_strided_output_is_read_and_written_back_and_nothing_else_changes(of_x, of_y):
    x = strided(np.arange(64, dtype=np.float32).reshape(8, 8), of_x)
    base, expected = (np.arange(64, dtype=np.float32).reshape(8, 8) for _ in range(2))
    strided(expected, of_y)[...] += 2 * x
    kernels.axpy(12, 2, x, strided(base, of_y))
    assert_array_equal(base, expected)


def test_broadcast_and_unaligned_inputs_are_copied():
    unaligned = np.zeros(17, np.uint8)[1:].view(np.float32)
    unaligned[:] = [1, 2, 3, 4]
    kernels.mul(4, np.broadcast_to(np.float32(2), 4), unaligned, unaligned)
    assert unaligned.tolist() == [2, 4, 6, 8]


def test_one_strided_view_passed_twice_is_one_array():
    base = np.ones(8, np.float32)
    kernels.running(4, base[::2], base[::2])
    assert base[::2].tolist() == [1, 2, 3, 4]


def test_interleaved_outputs_do_not_count_as_overlapping():
    base = np.zeros(6, np.float32)
    kernels.both(3, base[::2], base[1::2])
    assert base.tolist() == [1, 2] * 3


def test_strided_outputs_that_overlap_are_refused():
    base = np.zeros(6, np.float32)
    with pytest.raises(ValueError, match=r"both\(\): parameters 'x' and 'y' overlap"):
        kernels.both(3, base[::2], base[:3])
    windows = np.lib.stride_tricks.as_strided(base, (3, 2), (4, 4))
    with pytest.raises(ValueError, match="'x' has several elements at one address"):
        kernels.both(3, windows, np.zeros(6, np.float32))
    assert not base.any()


def test_the_gil_is_released_during_a_call():
    flags = np.zeros((2, 1), np.int32)
    kernels.meet.build("cpu")
    other = threading.Thread(target=kernels.meet, args=(flags[1], flags[0]))
    other.start()
    assert kernels.meet(flags[0], flags[1])
    other.join()


@pytest.mark.needs("torch")
class TestTorch:
    def test_strided_tensors_and_parameters_work(self):
        import torch

        x = torch.nn.Parameter(torch.arange(6.0).reshape(2, 3))
        base = torch.zeros(2, 6)
        with torch.no_grad():
            kernels.axpy(6, 2, x.t(), base[:, ::2].t())
        assert torch.equal(base[:, ::2], 2 * x)
        assert not base[:, 1::2].any()

    def test_a_negated_view_gives_its_values_not_its_memory(self):
        import torch

        negated = torch.tensor([1 + 2j]).conj().imag
        out = torch.zeros(1)
        kernels.mul(1, negated, torch.ones(1), out)
        assert out.item() == -2

    def test_bfloat16_and_inference_tensors_work(self):
        import torch

        with torch.inference_mode():
            x = torch.linspace(-2, 2, 9, dtype=torch.bfloat16)
            out = torch.zeros(18, dtype=torch.bfloat16)[::2]
        kernels.mul(9, x, x, out)
        assert torch.equal(out, x * x)


@pytest.mark.parametrize(
    "compiler", ["g++", pytest.param("clang++", marks=pytest.mark.needs("clang++"))]
)
def test_an_argument_survives_when_the_threads_table_of_libraries_grows(compiler, python):
    """The C library then runs code that overwrites some of AVX-512's registers."""
    code = """
        import ctypes, shutil, mobula
        add = mobula.load_source('''MOBULA_FUNC int other(int) { return get_thread_num(); }
            MOBULA_FUNC long add(double a, long b) { CHECK(b); return a + b; }''').add
        add(1, 2)
        ((_, layout, library, entry, _),) = add._specialisations.values()
        result, results = ctypes.c_int64(), set()
        for k in range(40):
            call = ctypes.CDLL(shutil.copy(library.path, f"./{k}.so")).mobula_call
            call(entry, layout.pack(1, 0, 0, 0, 0, 0, 9.0, 30), ctypes.byref(result))
            results.add(result.value)
        print(results)
    """
    assert python(code, env={"CXX": compiler}) == "{39}"
