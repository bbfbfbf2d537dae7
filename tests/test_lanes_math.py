"""The functions of mobula/lanes/math.h and narrow_floats.h, at each width, against others'."""

import functools
import math
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import test_math as scalar
from mpmath import mp
from test_math import CLANG, FLOATS, X86, assert_within, widen

import mobula

pytestmark = scalar.pytestmark


def by_mpmath(function, is_ordinary, otherwise):
    """mpmath is slow and knows no special values, so the other arguments go to `otherwise`."""

    def reference(x):
        result = np.array([otherwise(float(v)) for v in x], np.longdouble)
        with mp.workprec(80):
            for k in np.flatnonzero(is_ordinary(x)):
                result[k] = np.longdouble(str(function(float(x[k]))))
        return result

    return reference


def from_c(function):
    """Python raises an error where C gives infinity."""

    def reference(x):
        try:
            return function(x)
        except (ValueError, OverflowError):
            return math.inf

    return reference


def remainder(x, y):
    rest = np.fmod(np.abs(x), 2 * np.abs(y))
    turns = (rest > np.abs(y) / 2).astype(int) + (rest >= np.abs(y) * 1.5)
    return (rest - np.where(turns, turns * np.abs(y), 0)) * np.copysign(1, x)


def from_numpy(names):
    """NumPy writes asin as arcsin, and so on."""
    return {name: getattr(np, re.sub("^a", "arc", name)) for name in names.split()}


APPROXIMATE = {
    **from_numpy("exp2 log2 log10 sinh cosh tan cbrt hypot asin acos atan atan2 asinh acosh atanh"),
    "erfc": by_mpmath(mp.erfc, lambda x: (np.abs(x) < 28) & (np.abs(x) > 1e-20), math.erfc),
    "lgamma": by_mpmath(
        lambda x: mp.loggamma(x).real,
        lambda x: np.isfinite(x) & ((x > 0) | (x != np.floor(x))),
        from_c(math.lgamma),
    ),
}
# These references compute in the arguments' own type.
EXACT = {
    **from_numpy("floor ceil trunc rint copysign fmax fmin fmod nextafter"),
    **from_numpy("isnan isinf isfinite signbit"),
    "nearbyint": np.rint,
    "round": lambda x: np.copysign(np.trunc(x) + np.trunc(2 * np.modf(x)[0]), x),
    "isnormal": lambda x: np.isfinite(x) & (np.abs(x) >= np.finfo(x.dtype).tiny),
    "logb": lambda x: np.floor(np.log2(np.abs(widen(x)))),
    "fdim": lambda x, y: np.where(x <= y, 0, x - y),
    "remainder": lambda x, y: remainder(widen(x), widen(y)),
    "larger": lambda x, y: np.where(x < y, y, x),
    "smaller": lambda x, y: np.where(y < x, y, x),
    "times": lambda d, x: np.where(d == 0, 0, d * x),
    "guarded": lambda d, x: np.where((d == 0) | (x == 0), 0, d * x),
    "over": lambda d, x: np.where(d == 0, 0, d / x),
    "shrunk": lambda d, x: np.where((d == 0) | np.isinf(x), 0, d / x),
}
REFERENCES = {**scalar.REFERENCES, **APPROXIMATE, **EXACT}
BOUNDS = {
    **{name: dict.fromkeys(FLOATS, 0) for name in EXACT},
    **scalar.BOUNDS,
    **{
        name: dict.fromkeys(FLOATS, float(bound))
        for bound, names in re.findall(r"^\| ([\d.]+) \| (`.*) \|$", scalar.MANUAL, re.M)
        for name in re.findall(r"`(\w+)`", names)
    },
}
CONSTANT_POWERS = (0, 1, 2, 3, 4, 0.5, -0.5, -1, -2, 1.5)
SIXTEEN_BITS = {"half": np.float16, "bfloat16": ml_dtypes.bfloat16}


def is_binary(name):
    function = REFERENCES[name]
    return (function.nin if isinstance(function, np.ufunc) else function.__code__.co_argcount) == 2


FOR_FLOATS = {
    **{name: f"{name}(x, y)" if is_binary(name) else f"{name}(x)" for name in REFERENCES},
    **{f"pow {y}": f"pow(x, Lanes<T>({y}))" for y in CONSTANT_POWERS},
    "fma": "fma(x, y, -(x * y))",
    "tgamma": "tgamma(x)",
}
FOR_ALL = {
    **{name: FOR_FLOATS.pop(name) for name in ("abs", "min", "max", "larger", "smaller")},
    **{name: f"cast<{name}>(x)" for name in SIXTEEN_BITS},
}
EXPRESSIONS = {**FOR_ALL, **FOR_FLOATS}
C_TYPES = {np.float32: "float", np.float64: "double", np.int64: "int64_t"}


def listed(expressions):
    numbers = {name: k for k, name in enumerate(EXPRESSIONS)}
    return "\n".join(f"CASE({numbers[name]}, {text})" for name, text in expressions.items())


SOURCE = f"""
#include "mobula/float_mode.h"
#include "mobula/lanes/narrow_floats.h"
#include "mobula/lanes/math.h"

MOBULA_FUNC void toggle_flushing() {{
  mobula_ops::mobula_detail::set_float_mode(mobula_ops::mobula_detail::float_mode() ^ 0x8040);
}}

namespace mobula_ops::lanes {{
#define CASE(number, ...) \\
  if (which == number) return +[](Lanes<T> x, Lanes<T> y) {{ return cast<T>(__VA_ARGS__); }};

template <typename T>
auto chosen(int which) -> Lanes<T> (*)(Lanes<T>, Lanes<T>) {{
  {listed(FOR_ALL)}
  if constexpr (std::is_floating_point_v<T>) {{
    {listed(FOR_FLOATS)}
  }}
  return nullptr;
}}

template <typename T>
void run(int64_t n, int which, const T* x, const T* y, T* out) {{
  for (int64_t i = 0; i < n; i += kCount) {{
    Lanes<T> a, b;
    __builtin_memcpy(&a, x + i, sizeof a);
    __builtin_memcpy(&b, y + i, sizeof b);
    const Lanes<T> result = chosen<T>(which)(a, b);
    __builtin_memcpy(out + i, &result, sizeof result);
  }}
}}
}}
""" + "".join(
    f"MOBULA_FUNC void on_{t}(int64_t n, int which, const {t}* x, const {t}* y, {t}* out) {{\n"
    "  mobula_ops::lanes::run(n, which, x, y, out);\n}\n"
    for t in C_TYPES.values()
)


def needs(feature):
    path = Path("/proc/cpuinfo")
    is_there = path.exists() and feature in path.read_text().split()
    return pytest.mark.skipif(not is_there, reason=f"needs {feature}")


BUILDS = [
    pytest.param(("g++", "x86-64"), id="gcc-sse2", marks=X86),
    pytest.param(("g++", "x86-64-v3"), id="gcc-avx2", marks=needs("avx2")),
    pytest.param(("g++", "x86-64-v4"), id="gcc-avx512", marks=needs("avx512vl")),
    pytest.param(("clang++", "native"), id="clang", marks=CLANG),
]
every_build = pytest.mark.parametrize("build", BUILDS)
every_float = pytest.mark.parametrize("dtype", FLOATS)


@functools.cache
def library(build):
    return mobula.load_source(SOURCE, flags=[f"-march={build[1]}"])


def apply(build, name, x, y=None):
    padded = [np.resize(a, x.size + -x.size % 16) for a in (x, x if y is None else y)]
    out = np.empty_like(padded[0])
    with mobula.config.TempConfig(CXX=build[0]):
        function = getattr(library(build), f"on_{C_TYPES[x.dtype.type]}")
        function(out.size, list(EXPRESSIONS).index(name), *padded, out)
    return out[: x.size]


def arguments_of(name, dtype):
    if is_binary(name):
        x, y = scalar.binary_arguments(dtype)
        # Pairs of about the same size, from all over the range.
        near = (x * np.random.default_rng(3).normal(size=x.size)).astype(dtype)
        return np.concatenate([x, x]), np.concatenate([y, near])
    like = {"erfc": "erf", "lgamma": "erf", "tan": "sin"}.get(name, name)
    (x,) = scalar.unary_arguments(like, dtype)
    info = np.finfo(dtype)
    edges = [0.5, 1.5, 2, 2.5, 3, info.maxexp, info.nmant - info.minexp, np.log(info.max) + 0.693]
    more = [scalar.neighbours(edges, dtype, 20), np.linspace(0, 28, 2001, dtype=dtype)]
    return (np.concatenate([x, *more]),)


@functools.cache
def cases(name, dtype):
    if name in scalar.REFERENCES:
        return scalar.cases(name, dtype)
    with np.errstate(all="ignore"):
        # C leaves open what most functions make of a signalling NaN.
        arguments = [np.where(np.isnan(x), dtype(np.nan), x) for x in arguments_of(name, dtype)]
        if name in EXACT:
            return arguments, widen(EXACT[name](*arguments))
        return arguments, APPROXIMATE[name](*map(widen, arguments))


@pytest.mark.parametrize("name", REFERENCES)
@every_float
@every_build
def test_error_is_within_the_documented_bound_whatever_the_other_lanes_hold(build, dtype, name):
    arguments, exact = cases(name, dtype)
    actual = apply(build, name, *arguments)
    has_signed_zeros = name not in ("min", "max", "fmin", "fmax")
    assert_within(BOUNDS[name][dtype], actual, exact, arguments, has_signed_zeros)
    order = np.random.default_rng(4).permutation(actual.size)
    np.testing.assert_array_equal(apply(build, name, *(x[order] for x in arguments)), actual[order])


@pytest.mark.parametrize("power", CONSTANT_POWERS)
@every_float
@every_build
def test_a_constant_power_is_as_accurate_as_any_other(build, dtype, power):
    (x,), _ = cases("abs", dtype)
    exact = scalar.reference("pow", x, np.full_like(x, power))
    assert_within(BOUNDS["pow"][dtype], apply(build, f"pow {power}", x), exact, [x])


@every_float
@every_build
def test_whole_powers_and_limits_are_exact(build, dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    powers = [(b, e, b**e) for b in range(-300, 301) for e in range(54) if abs(b**e) <= limit]
    x, y, expected = np.array(powers, dtype).T.copy()
    np.testing.assert_array_equal(apply(build, "pow", x, y), expected)
    n = np.arange(-140, 128, dtype=dtype)
    np.testing.assert_array_equal(apply(build, "exp2", n), np.ldexp(dtype(1), n.astype(int)))
    np.testing.assert_array_equal(apply(build, "log2", np.ldexp(dtype(1), n.astype(int))), n)
    np.testing.assert_array_equal(apply(build, "cbrt", n * n * n), n)
    n = np.arange(11)
    np.testing.assert_array_equal(apply(build, "log10", (10**n).astype(dtype)), n)
    far = np.array([-np.inf, -1000, 1000, np.inf], dtype)
    assert apply(build, "tanh", far).tolist() == apply(build, "erf", far).tolist() == [-1, -1, 1, 1]
    assert apply(build, "sigmoid", far).tolist() == [0, 0, 1, 1]


@every_float
@every_build
def test_fma_rounds_once_and_tgamma_gives_factorials(build, dtype):
    step = np.finfo(dtype).eps
    x = np.array([1 + step], dtype)
    assert apply(build, "fma", x, x) == step * step
    assert apply(build, "tgamma", np.arange(1, 5, dtype=dtype)) == pytest.approx([1, 1, 2, 6])


@every_build
def test_abs_and_extrema_keep_every_bit_of_an_integer(build):
    x = np.array([-(2**63), -(2**62) - 1, -1, 0, 2**62 + 1, 2**63 - 1])
    y = x[::-1].copy()
    np.testing.assert_array_equal(apply(build, "abs", x), np.abs(x))
    for name in ("min", "smaller"):
        np.testing.assert_array_equal(apply(build, name, x, y), np.minimum(x, y))
    for name in ("max", "larger"):
        np.testing.assert_array_equal(apply(build, name, x, y), np.maximum(x, y))


@pytest.mark.parametrize("name", SIXTEEN_BITS)
@every_float
@every_build
def test_a_float_is_rounded_once_to_the_nearest_even_16_bit_number(build, dtype, name):
    with np.errstate(invalid="ignore"):
        every = np.arange(2**15, dtype=np.uint16).view(SIXTEEN_BITS[name]).astype(dtype)
    finite = every[np.isfinite(every)]
    low, high = finite, np.append(finite[1:], dtype(np.inf))
    gaps = np.diff(finite)
    ties = low + np.append(gaps, gaps[-1]) / 2
    even = np.where(np.arange(low.size) % 2, high, low)
    x = np.concatenate([every, np.nextafter(ties, low), ties, np.nextafter(ties, high)])
    expected = np.concatenate([every, low, even, high])
    np.testing.assert_array_equal(apply(build, name, x), expected)
    np.testing.assert_array_equal(apply(build, name, -x), -expected)


@X86
@every_build
def test_subnormal_halves_survive_when_the_processor_flushes_subnormals(build):
    x = np.arange(1025, dtype=np.float32) * np.float32(2**-24)
    with mobula.config.TempConfig(CXX=build[0]):
        flush = library(build).toggle_flushing
        flush()
        try:
            rounded = apply(build, "half", x)
        finally:
            flush()
    np.testing.assert_array_equal(rounded, x)


@every_build
def test_a_wide_integer_is_rounded_once_to_bfloat16(build):
    tie = 2**60 + 2**52
    rounded = apply(build, "bfloat16", np.array([tie, tie + 1, -tie - 1]))
    assert rounded.tolist() == [2**60, 2**60 + 2**53, -(2**60) - 2**53]
