"""A source's variable is one variable, or the call that would see a second copy is refused."""

import copy

import numpy as np
import pytest

import mobula
from mobula_ops._source.scanning.state import changing_variables
from mobula_ops._source.source import make_source

GAIN = """
double gain = 1;
MOBULA_FUNC void set_gain(double value) { gain = value; }
MOBULA_FUNC double get_gain() { return gain; }
MOBULA_FUNC int unrelated() { return 7; }
template <typename T> MOBULA_FUNC T amplify(T x) { return x * gain; }
"""


def refused(name):
    return pytest.raises(mobula.CompileError, match=f"variable '{name}'.*in an array")


def test_plain_functions_share_a_variable_and_a_template_is_refused():
    kernels = mobula.load_source(GAIN)
    kernels.set_gain(5)
    assert kernels.get_gain() == 5
    for amplify in (kernels.amplify, kernels.amplify):
        with refused("gain"):
            amplify(2.0)
    with mobula.config.TempConfig(USING_OPTIMIZATION=False), refused("gain"):
        kernels.get_gain()
    assert kernels.get_gain() == 5


def test_specialisations_may_read_a_variable_until_a_call_would_change_it():
    kernels = mobula.load_source(GAIN.replace("= 1", "= 3"))
    assert (kernels.amplify(2.0), kernels.amplify(2), kernels.unrelated()) == (6, 6, 7)
    with refused("gain"):
        kernels.set_gain(5)


def test_copies_of_kernels_are_refused_as_their_originals_are():
    kernels = mobula.load_source(GAIN.replace("= 1", "= 4"))
    set_gain, amplify = copy.deepcopy([kernels.set_gain, kernels.amplify])
    set_gain(5)
    with refused("gain"):
        amplify(2.0)


@pytest.mark.parametrize(
    "definition",
    [
        "int calls; int next() { return ++calls; }",
        "int next() { static int calls; return ++calls; }",
        "struct S { static inline int calls = 0; }; int next() { return ++S::calls; }",
    ],
)
def test_one_template_at_two_dtypes_is_refused(definition, write):
    write("next.h", definition)
    text = '#include "next.h"\ntemplate <typename T> MOBULA_FUNC int count(T) { return next(); }'
    count = mobula.load_file(write("k.cpp", text)).count
    assert (count(0.5), count(0.5)) == (1, 2)
    with refused("calls"):
        count(1)


def test_each_specialisation_has_its_own_static_as_in_cpp():
    text = "template <typename T> MOBULA_FUNC int count(T) { static int calls; return ++calls; }"
    count = mobula.load_source(text).count
    assert [count(0.5), count(0.5), count(1), count(0.5)] == [1, 2, 1, 3]


def test_a_formula_may_read_a_variable_but_not_change_one():
    text = "int scale = 2;\ntemplate <typename T> MOBULA_DEVICE T %s(T x) { return x * %s; }"
    assert mobula.elementwise(text % ("reads", "scale"))(np.ones(1)) == 2
    with refused("scale"):
        mobula.elementwise(text % ("changes", "scale++"))(np.ones(1))


def changing(text):
    return {variable.name for variable in changing_variables(make_source(text, None, (), ()))}


@pytest.mark.parametrize(
    "text",
    [
        "static double v; void f() { v += 1; }",
        "namespace { int a, v, b; } void f() { --v; }",
        "namespace n { long v{1}; } void f() { n::v <<= 1; }",
        "float a{1}, v; void f() { v >>= 1; }",
        "double v(1); void f() { (v) = 2; }",
        "float v[2][2] = {{1}}; void f(int i) { v[i][v[0][0] > 0]++; }",
        "float v[4]; void f() { std::fill(v, v + 4, 1); }",
        "float v[4]; void f() { float* p = v + 1; *p = 1; }",
        "float v[4]; void g(float p[]) {} void f() { g(v); }",
        "float* const v = new float; void f() { *v = 1; }",
        'const char* v = "a"; void f() { v = "b"; }',
        "int v; int& f() { return v; }",
        "int v; void f() { auto& r = v; r = 1; }",
        "int v; void g(int& r) {} void f() { g(v); }",
        "int v; void f(int w) { std::swap(w, v); }",
        "int v; void f() { atomic_add(1, &v); }",
        "int v; int* p = &v;",
        "int v;\n#define BUMP v++\nvoid f() { BUMP; }",
        "int (*v)(int) = nullptr; void f() { v = abs; }",
        "struct { int a; } v; void f() { v.a = 1; }",
        "struct S { int a; }; struct S v; void f() { v.a = 1; }",
        "struct S { static int v; }; int S::v; void f(S s) { s.v = 1; }",
        "struct S { int next() { static int v; return v++; } };",
        "std::vector<float> v; void f() { v.push_back(1); }",
        "std::vector<float> v(4); void f() { for (auto& x : v) x = 1; }",
        "std::map<int, int> v; int f() { return v[1]++; }",
        "std::mt19937 v(42); int f() { return v(); }",
        "std::mt19937 v; int f() { return normal(v); }",
        "std::atomic<int> v{0}; void f() { v.fetch_add(1); }",
        "thread_local int v; void f() { v = 1; }",
        "__device__ float v; void f() { cudaMemcpyToSymbol(v, 0, 4); }",
        "template <typename T> T v = 0; void f() { v<float> = 1; }",
        "template <typename T> struct S { static inline T v; }; void f() { S<int>::v = 1; }",
        "S& f() { static S v; return v; }",
        "void f() { auto g = [] { static int v = 0; return v++; }; }",
        "int v; P operator+(P a, P b) { v++; return a; }",
        "#define COUNT static int v; ++v\nvoid f() { COUNT; }",
        "#define DEFINE(name) int name\nDEFINE(v); void f() { v = 1; }",
    ],
)
def test_each_way_to_change_a_variable_is_found(text):
    assert "v" in changing(text)


@pytest.mark.parametrize(
    "text",
    [
        "const float v[] = {1}; constexpr int k = 1; void f() { g(v, &k); }",
        "float v = 1; float f(float x) { return std::max(x, v) + T(v) + (x > v ? v : -v); }",
        "float v[2] = {1, 2}; void f(float* y) { y[0] = v[0]; float t = v[1]; t *= 2 * v[0]; }",
        "float v[2]; float g(const float* p) { return *p; } float f() { return g(v); }",
        "int v = 2; int g(int a) { return a; } int f() { if (v) return g(v); return v; }",
        "struct C { float a; } v = {1}; float f() { return v.a * 2; }",
        "std::vector<float> v = {1}; float f() { return v[0] + v.size(); }",
        'const char* v = "a"; void f() { LOG(INFO) << v; }',
        "float g(float); static int h(int v) { return ++v; } float f() { return g(h(1)); }",
        "struct S { int v; static int g(int a) { return a; } void f() { v = 1; } };",
        "enum Mode { A, B }; struct S; using R = int; void f(int A) { A = 1; S* s = g(B); }",
        "int f() { static int v = 3; return v; } int g(int v) { return v++; }",
        "typedef struct { int a; } P; const struct { int a; } v[] = {{1}}; void f() { P p; g(v); }",
        "struct B {}; struct D final : public B {}; void f() { D d; B b; }",
        "#define MAKE(T) void make(T* p) {}\nMAKE(half); void f(half* p) { g((half*)p); }",
        "auto v = [](int x) { return x; }; int f() { return v(1); }",
    ],
)
def test_a_variable_that_is_only_read_is_not_state(text):
    assert not changing(text)
