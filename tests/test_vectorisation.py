"""The loops of an opaque kernel vectorise, going by the compilers' own reports."""

import platform
import re

import pytest

import mobula

COMPILERS = ["g++", pytest.param("clang++", marks=pytest.mark.needs("clang++"))]

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86-64 targets")


def vectorised_functions(source, compiler, target, folder):
    """Compile the kernel `run`, and name the functions in which a loop was vectorised."""
    path = folder / "report"
    if compiler == "g++":
        flags = [f"-fopt-info-vec-all={path}"]
    else:
        flags = ["-fsave-optimization-record", f"-foptimization-record-file={path}"]
        flags += ["-foptimization-record-passes=loop-vectorize"]
    with mobula.config.TempConfig(CXX=compiler, REWRITE_KERNELS=False):
        mobula.load_source(source, flags=(f"-march={target}", *flags)).run.build("cpu", ["float"])
    report = path.read_text()
    if compiler == "clang++":
        return re.findall(r"Name: +Vectorized\n(?:(?!---).*\n)*?Function: +(\S+)", report)
    # g++ gives only the place of the function, so the text of that line stands for its name.
    lines = source.splitlines()
    places = re.findall(r"([^/\s]+):(\d+):\d+: note: vectorized [1-9]\d* loops in function", report)
    return [lines[int(line) - 1] if file == "mobula_source.cpp" else file for file, line in places]


KERNEL = """
template <typename T>
MOBULA_DEVICE T blend(T a, T b) { return a > b ? a * b : a + b; }

template <typename T>
MOBULA_DEVICE T gelu(T x) { return x / 2 * (1 + math::erf(x * T(0.70710678))) + math::sin(x); }

template <typename T>
MOBULA_KERNEL run_kernel(int64_t n, const T* a, const T* b, T* out, T scale) {
  %s
}
"""
LOOPS = {
    "int": "parfor(n, [&](int i) { out[i] = scale * a[i] + b[i]; });",
    "int64-helper": "parfor(n, [&](int64_t i) { out[i] = scale * blend(a[i], b[i]); });",
    "bytes": "parfor(n, [&](int64_t i) { reinterpret_cast<uint8_t*>(out)[i] = 9 * gelu(a[i]); });",
}


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_plain_kernel_vectorises(compiler, loop, tmp_path):
    assert vectorised_functions(KERNEL % LOOPS[loop], compiler, "haswell", tmp_path)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_kernel_that_calls_the_c_library_is_not_reported_as_vectorised(compiler, tmp_path):
    loop = "parfor(n, [&](int64_t i) { out[i] = std::erf(a[i]); });"
    assert not vectorised_functions(KERNEL % loop, compiler, "haswell", tmp_path)


HELPERS = """
template <typename T>
MOBULA_DEVICE T gelu(T x) {
  return x / 2 * (1 + math::tanh(T(0.7978845608) * (x + T(0.044715) * x * x * x)));
}

template <typename T>
MOBULA_DEVICE T focal_loss(T x, T label, T gamma) {
  const T p = math::sigmoid(x);
  const T entropy = math::max(x, 0) - x * label + math::log1p(math::exp(-math::abs(x)));
  return entropy * math::pow(1 - (p * label + (1 - p) * (1 - label)), gamma);
}
"""
UNARY = ["exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "sqrt", "rsqrt", "sin", "cos"]
WIDE = {
    **{name: f"math::{name}(a[i])" for name in [*UNARY, "abs"]},
    **{name: f"math::{name}(a[i], b[i])" for name in ["pow", "min", "max"]},
    "gelu": "gelu(a[i])",
    "focal": "focal_loss(a[i], b[i], scale)",
}
NARROW = {
    "arithmetic": "a[i] * b[i] + scale",
    "through_double": "0.1 * a[i]",
    "relu": "a[i] > 0 ? a[i] : T(0)",
    "exp": "math::exp(a[i])",
    "gelu": "gelu<acc_t<T>>(a[i])",
}
CASES = {
    f"case_{name}_{ctype}": (ctype, expression)
    for ctypes, expressions in [(["float", "double"], WIDE), (["half", "bfloat16"], NARROW)]
    for ctype in ctypes
    for name, expression in expressions.items()
}
CONTROL = {"case_library_float": ("float", "std::erf(a[i])")}


def case_source(name, ctype, expression):
    return (
        f'extern "C" __attribute__((used)) void {name}'
        f"(int64_t n, const {ctype}* a, const {ctype}* b, {ctype}* out, {ctype} scale) {{\n"
        f"  using T = {ctype};\n"
        f"  parfor(n, [&](int64_t i) {{ out[i] = {expression}; }});\n"
        "}\n"
    )


@pytest.mark.parametrize(
    "target", ["haswell", "skylake-avx512", pytest.param("native", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("compiler", COMPILERS)
def test_math_functions_and_16_bit_types_vectorise(compiler, target, tmp_path):
    # One function for each loop lets one compilation report on all of them by name.
    functions = [case_source(name, *case) for name, case in {**CASES, **CONTROL}.items()]
    source = (
        HELPERS
        + "".join(functions)
        + "template <typename T> MOBULA_KERNEL run_kernel(int n, T* x) {}"
    )
    found = vectorised_functions(source, compiler, target, tmp_path)
    assert set(re.findall(r"case_\w+", " ".join(found))) == set(CASES)
