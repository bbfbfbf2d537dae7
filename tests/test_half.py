"""half and bfloat16 against NumPy, ml_dtypes and the definition of rounding to nearest even."""

import bisect
import functools
import itertools
import operator

import ml_dtypes
import numpy as np
import pytest
from derivations import printed

import mobula

SOURCE = """
template <typename T>
MOBULA_KERNEL widen_kernel(int64_t n, const T* x, float* wide, half* h, bfloat16* b) {
  parfor(n, [&](int64_t i) {
    wide[i] = x[i];
    h[i] = x[i];
    b[i] = x[i];
  });
}

template <typename T>
MOBULA_KERNEL narrow_kernel(int64_t n, const T* x, half* h, bfloat16* b) {
  parfor(n, [&](int64_t i) {
    h[i] = x[i];
    b[i] = x[i];
  });
}

template <typename T>
MOBULA_KERNEL arithmetic_kernel(int64_t n, const T* a, const T* b, View<T, 2> out) {
  parfor(n, [&](int64_t i) {
    out(0, i) = a[i] + b[i];
    out(1, i) = a[i] - b[i];
    out(2, i) = a[i] * b[i];
    out(3, i) = a[i] / b[i];
    (out(4, i) = a[i]) += b[i];
    (out(5, i) = a[i]) -= float(b[i]);
    (out(6, i) = a[i]) *= double(b[i]);
    (out(7, i) = a[i]) /= 3;
    out(8, i) = -a[i];
    out(9, i) = a[i] < b[i] ? a[i] : T(0);
  });
}

template <typename T>
MOBULA_FUNC void limits(T* out, int* numbers) {
  using L = std::numeric_limits<T>;
  for (T value : {L::max(), L::lowest(), L::min(), L::denorm_min(), L::epsilon(), L::round_error(),
                  L::infinity(), L::quiet_NaN(), L::signaling_NaN()}) {
    *out++ = value;
  }
  for (int number : {L::digits, L::min_exponent, L::max_exponent}) *numbers++ = number;
}
"""
TYPES = [np.float16, ml_dtypes.bfloat16]
COMPILERS = ["g++", pytest.param("clang++", marks=pytest.mark.needs("clang++"))]


@pytest.fixture(autouse=True)
def _allow_overflow_and_nan():
    with np.errstate(all="ignore"):
        yield


@functools.cache
def kernels():
    return mobula.load_source(SOURCE)


def every(dtype):
    return np.arange(2**16, dtype=np.uint16).view(dtype)


def assert_identical(actual, expected):
    """Compare bit for bit, except that any NaN matches any other."""
    assert actual.dtype == expected.dtype
    nan = np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(actual), nan)
    bits = f"u{actual.itemsize}"
    np.testing.assert_array_equal(actual.view(bits)[~nan], expected.view(bits)[~nan])


def narrow(x, dtype):
    results = [np.empty(x.shape, each) for each in TYPES]
    kernels().narrow(x.size, x, *results)
    return results[TYPES.index(dtype)]


def ladder(dtype):
    """The non-negative values by bit pattern, with infinity placed where rounding puts it."""
    values = every(dtype)[: 2**15].astype(np.float64)
    return np.append(values[np.isfinite(values)], 2.0 ** ml_dtypes.finfo(dtype).maxexp)


@pytest.mark.parametrize("dtype", TYPES)
def test_every_pattern_converts_to_float_and_to_both_16_bit_types(dtype):
    x = every(dtype)
    results = [np.empty(x.shape, each) for each in (np.float32, *TYPES)]
    kernels().widen(x.size, x, *results)
    for result in results:
        assert_identical(result, x.astype(np.float32).astype(result.dtype))


@pytest.mark.parametrize("dtype", TYPES)
def test_any_float_rounds_as_in_numpy(dtype):
    random = np.random.default_rng(0).integers(2**32, size=2**20, dtype=np.uint32)
    # Infinity, and NaNs whose payload truncation would lose or rounding would carry away.
    edges = np.array([0, 1, 0x7F7FFFFF, 0x7F800000, 0x7F800001, 0x7FFFFFFF], np.uint32)
    x = np.concatenate([random, edges, edges | np.uint32(2**31)]).view(np.float32)
    assert_identical(narrow(x, dtype), x.astype(dtype))


@pytest.mark.parametrize("source", [np.float32, np.float64])
@pytest.mark.parametrize("dtype", TYPES)
def test_ties_round_to_even_and_their_neighbours_to_nearest(dtype, source):
    values = ladder(dtype)
    ties = ((values[:-1] + values[1:]) / 2).astype(source)
    below = np.arange(ties.size, dtype=np.uint16)
    # Rounding a double through float would turn both neighbours into ties.
    x = np.concatenate([np.nextafter(ties, source(0)), ties, np.nextafter(ties, source(np.inf))])
    expected = np.concatenate([below, below + below % 2, below + 1]).view(dtype)
    assert_identical(narrow(x, dtype), expected)
    assert_identical(narrow(-x, dtype), -expected)


@pytest.mark.parametrize("dtype", TYPES)
def test_doubles_outside_the_range_of_float_keep_their_sign(dtype):
    x = np.array([1e300, -1e300, 1e-300, -1e-300, 0.0, -0.0, np.inf, -np.inf, np.nan])
    assert_identical(narrow(x, dtype), x.astype(np.float32).astype(dtype))


@pytest.mark.parametrize("source", [np.int32, np.int64, np.uint64])
@pytest.mark.parametrize("dtype", TYPES)
def test_integers_round_once(dtype, source):
    info = np.iinfo(source)
    values = ladder(dtype).tolist()
    ties = [int(low + high) // 2 for low, high in itertools.pairwise(values) if low >= 1]
    near = {sign * tie + step for tie in ties for sign in (1, -1) for step in (-1, 0, 1)}
    integers = sorted(v for v in near | {info.min, info.max} if info.min <= v <= info.max)

    def pattern(v):
        above = bisect.bisect_right(values, abs(v), hi=len(values) - 1)
        nearest = min(above - 1, above, key=lambda k: (abs(int(values[k]) - abs(v)), k % 2))
        return nearest + 0x8000 * (v < 0)

    expected = np.array([pattern(v) if v else 0 for v in integers], np.uint16).view(dtype)
    assert_identical(narrow(np.array(integers, source), dtype), expected)


@pytest.mark.parametrize("dtype", TYPES)
def test_arithmetic_matches_numpy(dtype):
    rng = np.random.default_rng(1)
    a = np.tile(every(dtype), 2)
    # Values far apart rarely round in a sum, so half of the pairs are close.
    close = every(np.uint16) + rng.integers(2000, size=2**16, dtype=np.uint16)
    b = np.concatenate([rng.permutation(every(np.uint16)), close]).view(dtype)
    out = np.empty((10, a.size), dtype)
    kernels().arithmetic(a.size, a, b, out)
    expected = [op(a, b) for op in (operator.add, operator.sub, operator.mul, operator.truediv)]
    expected += [*expected[:3], a / np.full_like(a, 3), -a, np.where(a < b, a, np.zeros_like(a))]
    assert_identical(out, np.stack(expected))


@pytest.mark.parametrize("dtype", TYPES)
def test_numeric_limits_match_finfo(dtype):
    out, numbers = np.empty(9, dtype), np.empty(3, np.int32)
    kernels().limits(out, numbers)
    info = ml_dtypes.finfo(dtype)
    finite = [info.max, info.min, info.tiny, info.smallest_subnormal, info.eps, 0.5]
    assert_identical(out, np.array([*map(float, finite), np.inf, np.nan, np.nan]).astype(dtype))
    assert numbers.tolist() == [info.nmant + 1, info.minexp + 1, info.maxexp]


TYPE_RULES = """
#define GIVES(type, ...) static_assert(std::is_same_v<decltype(__VA_ARGS__), type>)

using namespace std;
using namespace mobula;

template <typename T, typename Other>
double mixed(T h) {
  struct Pair {
    T first, second;
  };
  static_assert(sizeof(T) == 2 && is_trivial_v<T> && is_trivial_v<Pair>);
  static_assert(T(1.5) + T(1) == 2.5f);
  static_assert(is_same_v<acc_t<T>, float> && is_same_v<acc_t<const T>, float>);
  GIVES(T, h * h);
  GIVES(T, -h);
  GIVES(T&, h += 1);
  GIVES(T&, h *= Other());
  GIVES(float, 1 - h);
  GIVES(float, h * 2.f);
  GIVES(float, h / int64_t());
  GIVES(float, h + Other());
  GIVES(double, 0.5 * h);
  GIVES(float, exp(h));
  GIVES(float, abs(h));
  float sum = 0;
  sum += h;
  return sum + (h < 0) + (h == h) + !h + exp(h) + abs(-h) + max(h, T(true)) + int(h) + T(0.5L);
}
static_assert(is_same_v<acc_t<double>, double> && is_same_v<acc_t<int8_t>, int8_t>);

MOBULA_FUNC double total() { return mixed<half, bfloat16>(2) + mixed<bfloat16, half>(2); }
"""


@pytest.mark.parametrize("compiler", COMPILERS)
def test_mixed_expressions_go_through_float_and_are_never_ambiguous(compiler):
    with mobula.config.TempConfig(CXX=compiler):
        assert mobula.load_source(TYPE_RULES).total() == pytest.approx(2 * (9.5 + np.exp(2)))


def test_a_choice_between_16_and_32_bits_has_a_gradient_and_says_why_it_is_opaque():
    source = """template <typename T> MOBULA_KERNEL flip_kernel(int64_t n, const T* x, T* y) {
      parfor(n, [&](int64_t i) { y[i] = i % 2 ? x[i] : SIDE; });
    }"""

    def gradient(side):
        op = mobula.from_kernel(source.replace("SIDE", side), "x[n] -> y[n]", publish=False)
        return mobula.vjp(op, np.ones(3, np.float16))[1](1)[0]

    assert gradient("1 - x[i]").tolist() == gradient("T(1 - x[i])").tolist() == [-1, 1, -1]
    kernel = mobula.load_source(source.replace("SIDE", "1 - x[i]")).flip
    assert "as in `c ? a : T(1 - a)`" in printed(kernel, "float16").reason
