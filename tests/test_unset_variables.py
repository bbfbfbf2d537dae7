"""A variable that is declared without a value is zero, and a missing `return` does not compile."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mobula
from mobula_ops._build.zeroing import zeroed

COMPILERS = ["g++", pytest.param("clang++", marks=pytest.mark.needs("clang++"))]

# Each function gets three ones. g++'s own option gives a wrong value for the first four.
UNSET = """
#include "inner/helpers.h"
#define TOTAL(name) double name; for (int j = 0; j < n; ++j) name += x[j]
struct Pair { double a, b; };
struct Counted { double sum; int count = 1; };
template <typename T> struct Made { T sum; T parts[2]; int count; Made() : count(1) {} };

int flag(int n, const double* x) { bool found; for (int j; j < n; ++j) if (x[j] > 1) found = true;
                                   return found; }
double once(int n, const double* x) { double y[2]; if (n > 3) y[1] = 4; return y[1]; }
double twice(int n, const double* x) {
  double result = 0;
  for (int k = 0; k < 2; ++k) { double s; for (int j = 0; j < n; ++j) s += x[j]; result += s; }
  return result;
}
double in_struct(int n, const double* x) { Pair p, q[2]; p.b += *x; return p.b + q[n % 2].b; }
double in_class(int n, const double* x) {
  Made<double> made;
  Counted counted[3];
  return made.sum + Made<float>().parts[n % 2] + counted[n - 1].sum + counted[n - 1].count;
}
double any_length(int n, const double* x) {
  double row[n][2], set[1], *heap = new_array<double>(n), kept = set[0] = x[0];
  const double first = row[1][1] + heap[1];
  del_array(heap);
  return first + set[0];
}
double past_label(int n, const double* x) {
  switch (n) {
    case 3: double s; s += x[0]; return s;
    default: return -1;
  }
}
double in_macro(int n, const double* x) { TOTAL(sum); return sum; }
__attribute__((noinline)) void soil(int n) {
  volatile double stack[512];
  for (auto& x : stack) x = 77;
  volatile double* heap = new double[n];
  for (int j = 0; j < n; ++j) heap[j] = 77;
  delete[] heap;
}
MOBULA_FUNC void all(int n, const double* x, double* y) {
  *y++ = flag(n, x);
  for (double (*volatile f)(int, const double*) :
       {once, twice, in_struct, in_class, any_length, past_label, in_macro, in_header}) {
    soil(n);
    *y++ = f(n, x);
  }
}
"""


@pytest.mark.parametrize("is_optimised", [True, False])
@pytest.mark.parametrize("compiler", COMPILERS)
def test_every_kind_of_variable_starts_at_zero(compiler, is_optimised, write):
    write("k/inner/helpers.h", '#pragma once\n#include <initializer_list>\n#include "../../far.h"')
    far = "double in_header(int n, const double*) { int s; if (n > 3) s = 5; return s; }"
    header = write("far.h", far)
    with mobula.config.TempConfig(CXX=compiler, USING_OPTIMIZATION=is_optimised):
        mobula.load_file(write("k/k.cpp", UNSET)).all(3, np.ones(3), y := np.full(9, -1.0))
    assert y.tolist() == [0, 0, 6, 1, 1, 1, 1, 3, 0]
    assert header.read_text() == far


def test_a_header_above_the_sources_folder_is_zeroed_and_its_edit_is_noticed(write):
    source = write("k/k.cpp", '#include "../above.h"\nMOBULA_FUNC int f(int n) { return g(n); }')
    for value in (5, 6):
        write("above.h", f"int g(int n) {{ int s; if (n) s = {value}; return s; }}")
        assert [mobula.load_file(source).f(n) for n in (0, 1)] == [0, value]


SQUARES = """
template <typename T>
MOBULA_KERNEL squares_kernel(int64_t n, int64_t c, View<const T, 2> x, T* y) {
  parfor(n, [&](int64_t i) {
    T sum, halves[2];
    for (int64_t j = 0; j < c; ++j) sum += x(i, j), halves[j % 2] += x(i, j);
    y[i] = sum * sum + halves[0] * halves[1];
  });
}"""


def test_a_kernel_and_its_derived_gradient_start_each_iteration_at_zero():
    x = np.arange(24.0).reshape(6, 4)
    y, pullback = mobula.vjp(mobula.from_kernel(SQUARES, "x[n, c] -> y[n]"), x)
    total, even, odd = x.sum(1), x[:, ::2].sum(1), x[:, 1::2].sum(1)
    assert_array_equal(y, total**2 + even * odd)
    assert_array_equal(pullback(np.ones(6))[0], (2 * total + np.stack([odd, even] * 2)).T)


def test_a_formulas_variables_start_at_zero():
    cubic = mobula.elementwise("""
        template <typename T> MOBULA_DEVICE T cubic(T x) {
          T sum;
          bool is_large;
          if (x > 100) is_large = true;
          for (int k; k < 3; ++k) sum += x * x * x;
          return is_large ? x : sum;
        }""")
    y, pullback = mobula.vjp(cubic, np.array([2.0]))
    assert (y, *pullback(np.ones(1))) == (24, 36)


@pytest.mark.parametrize(
    "statement",
    [
        "return x; goto end; delete p; throw e; using namespace a; typedef int I; struct S;",
        "if (a) return g(), b; else c; g(a), b; cin >> x; a << b; y = c ? a : b * d;",
        "for (; a * b;) {} for (int x : y) {} int a[] = {b * c, d}; T& r = x, &s = y;",
        "static int n; extern int m; __shared__ T s[4]; SHARED float t[4]; int g(int), h();",
        'MOBULA_UNINITIALIZED T big[4096]; auto p = make<A, B, C>(); const char* s = "{ int x; }";',
        "struct Plain { int a; }; union U { int a; U() {} }; /* int x; */ // int y;\n",
        "struct V { T a; V() = default; V(T a) {} }; struct W { Other o; W() : o(1) {} };",
        "\n#define LEAVE return\n#define SHOW cout <<\nLEAVE x; SHOW y[1];",
    ],
)
def test_what_only_looks_like_an_unset_variable_is_left_alone(statement):
    text = f"int global; void f() {{ {statement} }}"
    assert zeroed(text) == text


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("unsigned long a, b = a < 1, *c;", "unsigned long a{}, b = a < 1, *c{};"),
        ("typename A<B<2>>::C d;", "typename A<B<2>>::C d{};"),
        ("alignas(16) ::std::array<T, (1 > 0)> a;", "alignas(16) ::std::array<T, (1 > 0)> a{};"),
        ("decltype(x + 1) y; struct { int a; } s;", "decltype(x + 1) y{}; struct { int a; } s{};"),
        ("g([&](int) { const T* p; });", "g([&](int) { const T* p{}; });"),
    ],
)
def test_each_form_of_declaration_is_found(before, after):
    assert zeroed(f"void f() {{ {before} }}") == f"void f() {{ {after} }}"


def test_a_source_that_cannot_be_rewritten_still_runs_and_says_so():
    text = """#define FIELDS int whole; float real;
        union Bits { FIELDS };
        MOBULA_FUNC int f() { Bits bits = {7}; return bits.whole; }"""
    with pytest.warns(mobula.MobulaWarning, match="does not start at zero"):
        assert mobula.load_source(text).f() == 7


RELU = """
template <typename T> MOBULA_DEVICE T relu(T x) { if (x > 0) return x; %s }
template <typename T> MOBULA_KERNEL relu_kernel(int n, T* x) { x[0] = relu(x[0]); }
"""


@pytest.mark.parametrize("flags", [[], ["-w"]])
@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_missing_return_does_not_compile(compiler, flags):
    with (
        mobula.config.TempConfig(CXX=compiler),
        pytest.raises(mobula.CompileError, match=r"<string>:2:.*return-type"),
    ):
        mobula.load_source(RELU % "", flags=flags).relu(1, np.ones(1))


@pytest.mark.needs("nvcc")
def test_a_missing_return_does_not_compile_for_a_gpu():
    with pytest.raises(mobula.CompileError, match="missing return"):
        mobula.load_source(RELU % "").relu.build("cuda", ["float"], arch="sm_90")


@pytest.mark.parametrize("ending", ['LOG(FATAL) << "no";', "CHECK(false);", "assert(false);"])
def test_a_failure_may_stand_in_place_of_a_return(ending):
    with pytest.raises(mobula.KernelError):
        mobula.load_source(RELU % ending).relu(1, -np.ones(1))
