"""mobula::math against NumPy's long double and mpmath, with the bounds that docs/math.md states."""

import functools
import math
import platform
import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from mpmath import mp

import mobula

ROOT = Path(__file__).resolve().parents[1]
MANUAL = (ROOT / "docs/math.md").read_text(encoding="utf-8")
BOUNDS = {
    name: {np.float32: float(single), np.float64: float(double)}
    for name, single, double in re.findall(r"^\| `(\w+)` \| ([\d.]+) \| ([\d.]+) \|", MANUAL, re.M)
}
BOUND_16_BIT = float(re.search(r"every function is within ([\d.]+) ULP", MANUAL)[1])

pytestmark = pytest.mark.skipif(
    np.finfo(np.longdouble).nmant < 63, reason="the reference needs a wide long double"
)


def wide_erf(x):
    # mpmath is slow, and beyond these limits the double function is just as good a reference.
    result = np.array([math.erf(v) for v in x], np.longdouble)
    tiny = np.abs(x) < 1e-12
    with mp.workprec(80):
        result[tiny] = x[tiny] * np.longdouble(str(2 / mp.sqrt(mp.pi)))
        for k in np.flatnonzero(~tiny & (np.abs(x) < 7)):
            result[k] = np.longdouble(str(mp.erf(float(x[k]))))
    return result


UNARY = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": wide_erf,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sin": np.sin,
    "cos": np.cos,
    "abs": np.abs,
}
BINARY = {"pow": np.power, "min": np.minimum, "max": np.maximum}
REFERENCES = {**UNARY, **BINARY}
EXPRESSIONS = {
    **{name: f"math::{name}(x[i])" for name in UNARY},
    **{name: f"math::{name}(x[i], y[i])" for name in BINARY},
    "square": "math::pow(x[i], 2)",
}
SOURCE = (
    "template <typename T>\n"
    "MOBULA_KERNEL apply_kernel(int64_t n, int which, const T* x, const T* y, T* out) {\n"
    + "".join(
        f"  if (which == {k}) parfor(n, [&](int64_t i) {{ out[i] = {expression}; }});\n"
        for k, expression in enumerate(EXPRESSIONS.values())
    )
    + "}\n"
)

CLANG = pytest.mark.needs("clang++")
X86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
GCC = ("g++",)
BUILDS = [
    pytest.param(GCC, id="gcc"),
    pytest.param(("g++", "-march=x86-64"), id="gcc-no-fma", marks=X86),
    pytest.param(("g++", "-O0"), id="gcc-O0"),
    pytest.param(("clang++", "-ffp-contract=fast"), id="clang-contracted", marks=CLANG),
    pytest.param(("clang++", "-ffp-contract=off"), id="clang-uncontracted", marks=CLANG),
]
FLOATS = [np.float32, np.float64]
COMPILERS = ["g++", pytest.param("clang++", marks=CLANG)]


@functools.cache
def kernels(flags):
    return mobula.load_source(SOURCE, flags=flags)


def apply(name, x, y=None, build=GCC):
    out = np.empty_like(x)
    with mobula.config.TempConfig(CXX=build[0]):
        which = list(EXPRESSIONS).index(name)
        kernels(build[1:]).apply(x.size, which, x, x if y is None else y, out)
    return out


def widen(x):
    with np.errstate(invalid="ignore"):
        return x.astype(np.float64).astype(np.longdouble)


def reference(name, *arguments):
    with np.errstate(all="ignore"):
        return REFERENCES[name](*map(widen, arguments))


def assert_within(bound, actual, exact, arguments, signed_zeros=True):
    info = ml_dtypes.finfo(actual.dtype)
    got = widen(actual)
    with np.errstate(all="ignore"):
        exponent = np.frexp(np.maximum(np.abs(exact), np.longdouble(float(info.tiny))))[1]
        error = np.abs(got - exact) / np.ldexp(np.longdouble(1), exponent - 1 - info.nmant)
        same = (got == exact) | (np.isinf(got) & (got == widen(widen(exact).astype(actual.dtype))))
    error[np.isnan(error)] = np.inf
    error[same] = 0
    if signed_zeros:
        error[np.signbit(got) != np.signbit(exact)] = np.inf
    error[np.isnan(got) & np.isnan(exact)] = 0
    k = error.argmax()
    where = ", ".join(float(argument[k]).hex() for argument in arguments)
    assert error[k] <= bound, f"at {where}: {got[k]} instead of {exact[k]}"


def special_values(dtype):
    info = np.finfo(dtype)
    whole = 2.0**info.nmant
    sizes = [0, info.smallest_subnormal, info.tiny, info.eps, 0.5, 1 - info.epsneg, 1, 1 + info.eps]
    sizes += [1.5, 2, 3, whole - 0.5, whole - 1, whole + 1, 2 * whole - 1, 2 * whole, 2 * whole + 2]
    sizes = np.array([*sizes, 2.0**70, info.max, np.inf, np.nan], dtype)
    return np.concatenate([sizes, -sizes])


def any_bits(rng, dtype, count):
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)


def neighbours(values, dtype, reach):
    integer = f"i{np.dtype(dtype).itemsize}"
    centres = np.array(values, dtype).view(integer)
    near = (centres[:, None] + np.arange(-reach, reach + 1, dtype=integer)).view(dtype).ravel()
    return np.concatenate([near, -near])


@functools.cache
def near_multiples_of_half_pi(dtype):
    """For every exponent, the significands that the continued fraction of 2/pi singles out."""
    info = np.finfo(dtype)
    scale = 1 << 1400
    with mp.workprec(1500):
        two_over_pi = int(2 / mp.pi * scale)
    found = []
    for exponent in range(-info.nmant, info.maxexp - info.nmant):
        a, b = scale, (two_over_pi << (exponent + 64) >> 64) % scale
        denominators = [0, 1]
        while denominators[-1] < 2 ** (info.nmant + 1):
            denominators.append(a // b * denominators[-1] + denominators[-2])
            a, b = b, a % b
        found += [math.ldexp(q, exponent) for q in denominators[-4:-1]]
    return np.array(found, dtype)


def unary_arguments(name, dtype):
    rng = np.random.default_rng(0)
    info = np.finfo(dtype)
    count = 2_000 if name == "erf" else 20_000
    # Where results overflow or underflow, and where a method changes.
    edges = np.log(np.array([info.max, info.tiny, info.smallest_subnormal, 2, 2**0.5], float))
    edges = [*edges, edges[2] - edges[3], info.tiny, info.eps / 4, 0.5**0.5, 2**0.5, 1, 4, 6, 20]
    parts = [
        special_values(dtype),
        any_bits(rng, dtype, count),
        neighbours(edges, dtype, 20),
        *(rng.uniform(-size, size, count) for size in (1, 7, 1.1 * edges[0])),
        rng.normal(size=count) * 2 ** rng.uniform(-60, 110, count),
        1 + rng.normal(size=count) * 2 ** rng.uniform(-info.nmant, 0, count),
        rng.uniform(-1, 1, count) * float(info.tiny),
    ]
    if name in ("sin", "cos"):
        parts += [near_multiples_of_half_pi(dtype), np.arange(4000) * (np.pi / 4)]
        # The largest products that each window of the reduction has to hold.
        parts.append(neighbours(2.0 ** np.arange(info.maxexp), dtype, 8))
    return (np.concatenate([part.astype(dtype) for part in parts]),)


def binary_arguments(dtype):
    rng = np.random.default_rng(1)
    info = np.finfo(dtype)
    count = 10_000
    near_one = 1 + rng.uniform(-1, 1, count) * 2 ** rng.uniform(-info.nmant, 0, count)
    # The series for the logarithm is at its worst around sqrt(2).
    bases = [any_bits(rng, dtype, count), near_one, rng.uniform(1.38, 1.45, count)]
    bases += [rng.uniform(-4, 4, count), rng.uniform(0, 1, count) * float(info.tiny)]
    x = np.concatenate([base.astype(dtype) for base in bases])
    top, bottom = math.log(info.max), math.log(info.smallest_subnormal)
    with np.errstate(all="ignore"):
        logarithm = np.log(np.abs(x))
        anywhere = rng.uniform(bottom, top, x.size) / logarithm
        at_the_ends = (rng.choice([bottom, top], x.size) + rng.normal(size=x.size)) / logarithm
        exponents = [anywhere, np.rint(anywhere), at_the_ends, any_bits(rng, dtype, x.size)]
    grid_x, grid_y = np.meshgrid(special_values(dtype), special_values(dtype))
    return (
        np.concatenate([np.tile(x, len(exponents)), grid_x.ravel()]),
        np.concatenate([*(y.astype(dtype) for y in exponents), grid_y.ravel()]),
    )


@functools.cache
def cases(name, dtype):
    arguments = unary_arguments(name, dtype) if name in UNARY else binary_arguments(dtype)
    return arguments, reference(name, *arguments)


def test_the_manual_states_a_bound_for_every_function():
    assert set(BOUNDS) == set(REFERENCES)


@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("build", BUILDS)
def test_error_is_within_the_documented_bound_over_the_whole_range(build, dtype, name):
    arguments, exact = cases(name, dtype)
    actual = apply(name, *arguments, build=build)
    # NumPy leaves open which zero min(0.0, -0.0) is.
    assert_within(BOUNDS[name][dtype], actual, exact, arguments, name not in ("min", "max"))


@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_16_bit_argument_is_within_the_documented_bound(dtype, name):
    x = np.arange(2**16, dtype=np.uint16).view(dtype)
    arguments = (x,) if name in UNARY else (x, np.random.default_rng(2).permutation(x))
    if name == "erf":
        exact = np.array([math.erf(v) for v in widen(x)], np.longdouble)
    else:
        exact = reference(name, *arguments)
    actual = apply(name, *arguments)
    assert_within(BOUND_16_BIT, actual, exact, arguments, name not in ("min", "max"))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("build", BUILDS)
def test_pow_is_exact_when_an_integer_power_is_representable(build, dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    powers = [(b, e, b**e) for b in range(-300, 301) for e in range(54) if abs(b**e) <= limit]
    x, y, expected = np.array(powers, dtype).T.copy()
    np.testing.assert_array_equal(apply("pow", x, y, build), expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_pow_with_a_constant_two_is_the_rounded_square(dtype):
    (x,), _ = cases("abs", dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(apply("square", x), x * x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_saturating_functions_reach_their_limits_exactly(dtype):
    x = np.array([-np.inf, -1000, 1000, np.inf], dtype)
    assert apply("tanh", x).tolist() == [-1, -1, 1, 1]
    assert apply("erf", x).tolist() == [-1, -1, 1, 1]
    assert apply("sigmoid", x).tolist() == [0, 0, 1, 1]
    assert apply("exp", x).tolist() == [0, 0, np.inf, np.inf]
    assert apply("expm1", x).tolist() == [-1, -1, np.inf, np.inf]


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_are_exact_at_zero_and_one(dtype):
    zero = np.zeros(1, dtype)
    assert apply("exp", zero) == apply("cos", zero) == 1
    assert apply("sigmoid", zero) == 0.5
    assert apply("log", zero + 1) == 0


def test_abs_min_and_max_keep_every_bit_of_an_integer():
    x = np.array([-(2**63), -(2**62) - 1, -1, 0, 2**62 + 1, 2**63 - 1])
    y = x[::-1].copy()
    np.testing.assert_array_equal(apply("abs", x), np.abs(x))
    np.testing.assert_array_equal(apply("min", x, y), np.minimum(x, y))
    np.testing.assert_array_equal(apply("max", x, y), np.maximum(x, y))


TYPE_RULES = """
#define GIVES(type, ...) static_assert(std::is_same_v<decltype(__VA_ARGS__), type>)
GIVES(float, math::exp(1.f));
GIVES(double, math::exp(1.0));
GIVES(double, math::exp(1));
GIVES(double, math::pow(2, 3));
GIVES(half, math::exp(half()));
GIVES(bfloat16, math::abs(bfloat16()));
GIVES(int8_t, math::abs(int8_t()));
GIVES(unsigned, math::abs(1u));
GIVES(int64_t, math::min(1, int64_t()));
GIVES(float, math::pow(1.f, 2));
GIVES(float, math::pow(2, 1.f));
GIVES(float, math::max(1.f, int64_t()));
GIVES(half, math::max(half(), 0));
GIVES(float, math::max(half(), 0.f));
GIVES(float, math::min(half(), bfloat16()));
GIVES(double, math::min(1.f, 0.5));
GIVES(double, math::pow(half(), 0.5));

using namespace std;
using namespace mobula::math;

template <typename T>
double unqualified(T x) {
  return exp(x) + log(x) + log1p(x) + expm1(x) + tanh(x) + sigmoid(x) + erf(x) + sqrt(x) +
         rsqrt(x) + sin(x) + cos(x) + abs(x) + pow(x, x) + pow(x, 2) + pow(x, 0.5) + min(x, x) +
         max(x, 0);
}

MOBULA_FUNC double total() {
  return unqualified(1.f) + unqualified(1.0) + unqualified(1) + unqualified(half(1));
}
"""


@pytest.mark.parametrize("compiler", COMPILERS)
def test_result_types_follow_the_manual_and_std_makes_no_call_ambiguous(compiler):
    each = sum(reference(name, np.ones(1))[0] for name in UNARY) + 5  # pow, min and max
    with mobula.config.TempConfig(CXX=compiler):
        assert mobula.load_source(TYPE_RULES).total() == pytest.approx(4 * float(each), rel=1e-3)


def test_the_committed_coefficients_are_what_the_script_fits():
    subprocess.run([sys.executable, ROOT / "scripts/fit_math.py", "--check"], check=True)
