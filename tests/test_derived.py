"""Derived gradients: their values, by construct and for random kernels, and what is refused."""

import re
import tracemalloc

import numpy as np
import pytest
import random_kernels
from derivations import short_segments
from derived_cases import CASES, mismatches, operator_for, samples
from numpy.testing import assert_allclose, assert_array_equal

import mobula


@pytest.fixture
def unoptimised():
    """Optimising takes most of a build's time."""
    with mobula.config.TempConfig(USING_OPTIMIZATION=False):
        yield


def gradients(op, *inputs, **parameters):
    return mobula.vjp(op, *inputs, **parameters)[1](1)


def of_elements(expression, **options):
    """An operator that computes the expression of a and b, element by element."""
    text = f"""template <typename T> MOBULA_KERNEL f_kernel(int n, const T* x, const T* z, T* y) {{
      parfor(n, [&](int i) {{ const T a = x[i], b = z[i]; y[i] = {expression}; }});
    }}"""
    return mobula.from_kernel(text, "x[n], z[n] -> y[n]", publish=False, **options)


@pytest.mark.parametrize("name", CASES)
def test_each_construct_agrees_with_central_differences(name):
    op, inputs = operator_for(CASES[name]), samples()
    assert mismatches(op, inputs) == []
    expected = gradients(op, *inputs)
    for count in (1, 3):
        with mobula.config.TempConfig(HOST_NUM_THREADS=count):
            for k in (0, 1):
                assert_allclose(gradients(op, *inputs)[k], expected[k], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("seed", range(24))
def test_a_random_kernel_agrees_with_central_differences(seed, unoptimised):
    assert random_kernels.failures(seed) == []


def test_masks_that_the_compiler_spills_gain_no_lanes():
    """With AVX-512, g++ 12 would store one of this gradient's masks in 16 bits and load 32."""
    op = operator_for(f"""{random_kernels.HELPERS}const T shared = w[0] * w[1];
    parfor_group(n, [&](int64_t i, Group g) {{
      T a = x(index[i], int(1 % c)), b = shared, v[3] = {{w[int(int(x(i, 1) > 0.1) % c)], a}};
      const T* p = w;
      b = g.once([&] {{ return search(w, int(int(x(i, 1) > 0.1) % c), T(b)); }});
      g.scan(c, [&](int j) {{ return A(std::hypot(*p, v[int((2 * 3 + index[i]) % 3)] + 3)); }},
             [](A& t, const A& e) {{ t *= math::cos(e); }}, b, [&](int j, A t) {{ y(i, j) += t; }});
    }});""")
    with short_segments():
        assert mismatches(op, samples(1481, n=139, c=5)) == []


def test_the_comparison_notices_a_wrong_gradient(unoptimised):
    op = operator_for("y(i, 0) = x(i, 0) * math::stop_gradient(x(i, 1));")
    assert {place[1] for _, place, _, _ in mismatches(op, samples())} == {1}


def test_kinks_follow_a_formulas_rules(unoptimised):
    terms = [
        *("math::abs(a - 1)", "math::max(a, b)", "std::min(a, b)", "std::clamp(a, b, b + 1)"),
        *("math::sqrt((a - b) * (a - b))", "math::pow(a - 1, b - 1)", "math::sqrt(a - 1)"),
        *(
            "math::max(math::log(a - 1), T(-9))",
            "a * math::stop_gradient(b)",
            "std::hypot(a - 1, 0)",
        ),
    ]
    op = of_elements(" : ".join(f"i == {k} ? {term}" for k, term in enumerate(terms)) + " : 0")
    da, db = gradients(op, np.ones(len(terms)), np.ones(len(terms)))
    assert da.tolist() == [0, 0.5, 0.5, 1, 0, 0, np.inf, 0, 1, 0]
    assert db.tolist() == [0, 0.5, 0.5, 0, 0, 0, 0, 0, 0, 0]


def test_on_one_thread_an_iteration_may_read_an_earlier_one(unoptimised):
    text = """MOBULA_KERNEL f_kernel(int one, int n, const double* x, double* y) {
      parfor(n, [&](int i) { y[i] = x[i] * (i ? y[i - 1] : 1); });
    }"""
    op = mobula.from_kernel(text, "x[n] -> y[n] where one = 1")
    assert gradients(op, np.array([2.0, 3, 5]))[0].tolist() == [1 + 3 + 15, 2 + 10, 6]


def test_a_loop_of_a_million_passes_works():
    text = """MOBULA_FUNC void f(int n, const double* x, const double* a, double* y) {
      double h = 0;
      for (int t = 0; t < n; ++t) h = *a * h + x[t];
      *y = h;
    }"""
    n, a = 1_000_000, 1 - 1e-6
    dx, da = gradients(mobula.from_kernel(text, "x[n], a[] -> y[]"), np.ones(n), np.array(a))
    powers = np.arange(n)
    assert_allclose(dx[::-1], a**powers, rtol=1e-8)
    assert_allclose(da, np.sum(powers * a ** (powers - 1.0)), rtol=1e-8)


@pytest.mark.parametrize("dtype", ["float16", mobula.bfloat16])
def test_16_bit_gradients_are_summed_in_float32(dtype, unoptimised):
    op = operator_for("""
        T h = std::numeric_limits<T>::lowest();
        h = h < x(i, 0) ? -x(i, 0) : h;
        h *= w[0];
        y(i, 0) = A(h * h) / 2 + double(w[0]);""")
    x, w = (mobula.zeros(shape, like=np.ones(1), dtype=dtype) for shape in ((4096, 1), (1,)))
    for array in (x, w):
        array.view("u2")[...] = 0x3C00 if dtype == "float16" else 0x3F80
    dx, dw, _ = map(mobula.testing.to_numpy, [*gradients(op, x, w, np.zeros(4096, "i4"))[:2], x])
    assert ({*dx.flat}, dw.tolist()) == ({1}, [8192])


def test_shared_sums_repeat_bit_for_bit_and_debug_mode_finds_no_fault():
    op = operator_for(CASES["gathers and atomics"])
    inputs = [x.astype("f4") if x.dtype.kind == "f" else x for x in samples(n=3000, c=40)]
    with mobula.config.TempConfig(HOST_NUM_THREADS=5):
        runs = [gradients(op, *inputs)[:2] for _ in range(6)]
        assert len({(dx.tobytes(), dw.tobytes()) for dx, dw in runs}) == 1
        with mobula.config.TempConfig(DEBUG=True):
            assert_allclose(gradients(op, *inputs)[1], runs[0][1], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("index", "size", "is_private"),
    [
        ("i * c + j", "n * c", True),
        ("j * n + i", "n * c", True),
        ("i * c + c - 1 - j", "n * c", True),
        ("2 * i + j % 2", "2 * n", False),
        ("i * c + j + (j > 0)", "n * c + 1", False),
        ("i + j", "n + c", False),
        ("i * (c - 1) + j", "n * c", False),
        ("uint8_t(i) * c + j", "n * c", False),
        ("i / 2 * c + j", "n * c", False),
    ],
)
def test_only_elements_that_are_provably_one_iterations_go_without_private_sums(
    index, size, is_private, generated
):
    text = f"""MOBULA_KERNEL f_kernel(int64_t n, int64_t c, const float* x, const int* shape,
                                     float* y) {{
      parfor(n, [&](int64_t i) {{ for (int j = 0; j < c; ++j) y[i] += x[{index}]; }});
    }}"""
    op = mobula.from_kernel(text, f"x[{size}], shape[n, c] -> y[n]")
    mobula.vjp(op, np.ones(eval(size, {"n": 3, "c": 4}), "f4"), np.ones((3, 4), "i4"))
    assert ("gradient::Sums" not in generated[-1]) is is_private


@pytest.mark.parametrize(
    ("body", "is_cleared"),
    [
        ("parfor(n, [&](int i) { y[i] = x(i, c - 1); });", True),
        ("parfor(n, [&](int i) { if (i == 1) y[i] = x(i, c - 1); });", True),
        *(
            (f"parfor(n, [&](int i) {{ for (int j = {start}; j < c; ++j) {term}; }});", True)
            for start, term in [
                (0, "y[i] += x(i, j)"),
                (1, "y[i] += x(i, j)"),
                (0, "if (j != 2) y[i] += x(i, j)"),
                (0, "y[i] += x(i, j) * x(i, c - 1 - j)"),
                (0, "y[i] += x(i, j / 2)"),
            ]
        ),
        ("parfor(n - 1, [&](int i) { y[i] = x(i, c - 1); });", False),
        ("parfor(n, [&](int i) { y[i] = x.data()[n + i]; });", False),
        ("if (c > 9) parfor(n, [&](int i) { y[i] = x(i, c - 1); });", False),
        ("for (int k = 0; k < c; ++k) parfor(n, [&](int i) { y[i] += x(i, k); });", False),
    ],
)
def test_a_kernel_fills_its_own_gradient_with_zeros_only_if_it_reaches_every_row(
    body, is_cleared, generated, unoptimised
):
    text = f"MOBULA_KERNEL f_kernel(int n, int c, View<const double, 2> x, double* y) {{ {body} }}"
    op = mobula.from_kernel(text, "x[n, c] -> y[n]")
    # Debug mode leaves a pattern in each array that does not start as zeros.
    with mobula.config.TempConfig(DEBUG=True):
        assert mismatches(op, samples()[:1]) == []
    assert ("It sets every element of: d_x" in generated[-1]) is is_cleared


@pytest.mark.parametrize("first", ["int m, const double* a", "View<const double, 1> a"])
def test_with_an_empty_first_argument_forward_and_backward_still_run(first, unoptimised):
    text = f"""MOBULA_KERNEL f_kernel({first}, int n, const double* x, double* y) {{
      parfor(n, [&](int i) {{ y[i] = x[i] * x[i]; }});
    }}"""
    op = mobula.from_kernel(text, "a[m], x[n] -> y[n]")
    y, pullback = mobula.vjp(op, np.ones(0), np.full(40, 3.0))
    assert ({*y}, {*pullback(1)[1]}) == ({9}, {6})


@pytest.fixture
def generated(monkeypatch):
    """The text of each kernel that is generated."""
    from mobula_ops._front_ends.declared import generated as module

    texts, original = [], module.Kernels

    def listed(source, **options):
        texts.append(source.text)
        return original(source, **options)

    monkeypatch.setattr(module, "Kernels", listed)
    return texts


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "T v = x(i, 0);\nlong b; memcpy(&b, &v, 8); b ^= 1; memcpy(&v, &b, 8); y(i, 0) = v;",
            "a float from the bits of another",
        ),
        ("union U { T a; long b; };\nU u{x(i, 0)}; y(i, 0) = u.b;", "a union"),
        ("y(i, 0) = x(i, 0);\ngoto end; end:;", "goto"),
        ("\nstd::string s(1, 'a'); y(i, 0) = x(i, 0) * s[0];", "a container"),
        ("\ny(i, 0) = std::lgamma(x(i, 0));", "the derivative of lgamma is not known"),
        ("\ny(i, 0) = x(i, 0) * rand();", "it calls rand"),
        ("\nif (get_thread_num() == 0) y(i, 0) = x(i, 0);", "get_thread_num()"),
        ("\ny(i, 0) = x(i, 0) * atomic_add(w[0], &y(0, 1));", "the result of atomic_add"),
        ("static int calls;\ny(i, 0) = x(i, 0) * ++calls;", "neither local nor a constant"),
        ("int k = 0; auto next = [&] { return x(i, k++); };\n", "differs between compilers"),
        ("int k = 0;\nswitch (++k; k) { case 1: y(i, 0) = x(i, 0); }", "starts with a statement"),
        ("struct S { T& t; ~S() { t *= 2; } };\nS s{y(i, 0) = x(i, 0)};", "a destructor"),
        ('int k = 0;\nprintf("%.0d", k++); y(i, 0) = x(i, k);', "may change something"),
        ("T k = 1;\nauto f = [=]() mutable { return k *= w[0]; }; y(i, 0) = f();", "keeps state"),
        ("T (*f)(T) = [](T v) { return v * v; };\ny(i, 0) = f(x(i, 0));", "turns a lambda into"),
        ("\n#pragma omp critical\ny(i, 0) = x(i, 0);", "shares out work with OpenMP"),
        (
            "struct S { T a; } s[2] = {}; int k = 0;\ns[k++] = S{x(i, k)}; y(i, 0) = s[0].a;",
            "another uses it",
        ),
        *(
            (
                "T s = 0; parfor(n, [&](int i) { s += x(i, 0); });\n"
                f"y(0, 2) = get_thread_num() / 1024; atomic_add({term}, &y(0, 0));"
                "__syncthreads(); parfor(n, [&](int i) { y(i, 1) = y(0, 0); });",
                "may depend on the number of threads",
            )
            for term in ("w[0]", "s * s", "s + w[0]")
        ),
        ("double f(double v, int k) { return k ? v *\nf(v, k - 1) : 1; }---\n", "calls itself"),
    ],
)
def test_what_is_not_understood_is_refused_by_line_and_forward_still_runs(text, words, unoptimised):
    endings = {"differs between compilers": "y(i, 0) = next() - next();"}
    endings["calls itself"] = "y(i, 0) = f(x(i, 0), 2);"
    y, pullback = mobula.vjp(operator_for(text + endings.get(words, "")), *samples())
    assert y.shape == (5, 6)
    with pytest.raises(mobula.CompileError, match=re.escape(words)) as caught:
        pullback(1)
    line = 2 if "---" in text else 6 if "next" in text else 7
    assert str(caught.value).startswith(f"<string>:{line}: the gradient cannot be derived")
    assert str(caught.value).endswith("`backward=`.")


def test_scratch_that_every_iteration_fills_alike_loses_no_gradient(unoptimised):
    text = """MOBULA_KERNEL f_kernel(int n, const double* x, const double* w, double* y,
                                     double* h) {
      parfor(n, [&](int i) { *h = *w * *w, y[i] = *h * x[i]; });
    }"""
    op = mobula.from_kernel(text, "x[n], w[] -> y[n], h[]", hidden_outputs=1)
    with mobula.config.TempConfig(HOST_NUM_THREADS=4):
        assert gradients(op, np.ones(400_000), np.array(1.0))[1] == 800_000


def test_odd_names_and_an_unsigned_char_are_followed(unoptimised):
    text = """template <typename T> MOBULA_KERNEL f_kernel(int half, const T* x, T* y) {
      const char scale = 200;
      parfor(half, [&](int i) { y[i] = x[i] * scale; });
    }"""
    op = mobula.from_kernel(text, "x[half] -> y[half]", flags=["-funsigned-char"])
    assert gradients(op, np.ones(1, "f2"))[0] == 200
    with pytest.raises(mobula.CompileError, match="'long', which is a keyword"):
        gradients(mobula.from_kernel(text, "x[half, long] -> y[half]"), np.ones((1, 1)))


def test_an_expression_that_is_too_deep_is_refused_and_forward_still_runs(unoptimised):
    y, pullback = mobula.vjp(of_elements("a" + " + b" * 900), np.ones(1), np.ones(1))
    assert y == 901
    with pytest.raises(mobula.CompileError, match="nested too deeply"):
        pullback(1)


def test_headers_flags_and_the_real_compilers_macros_are_seen(write, unoptimised):
    header = write("odd name/slope.h", b"\xef\xbb\xbf// \xe9\r\n#define SLOPE (K + J)\r\n")
    write("odd name/bad.h", "\n\ninline double bad(double v) { goto end; end: return v; }")
    text = """#include "slope.h"
        #include <numeric>
        #include "bad.h"
        namespace my { namespace {
        struct half { double v; };
        #if defined(_OPENMP) && !defined(__clang__)
        constexpr int J = 10;
        #endif
        template <bool Bad = false>
        MOBULA_KERNEL f_kernel(int n, const double* d_x, const double* x, double* y, int d = 1) {
          parfor(n, [&](int i) { y[i] = half{SLOPE * x[i]}.v + d * (Bad ? bad(d_x[i]) : d_x[i]); });
        }}}"""
    options = {"flags": ["-DK=2"], "include_dirs": [header.parent]}
    op, x = mobula.from_kernel(text, "x[n], d_x[n] -> y[n]", **options), np.ones(1)
    assert_array_equal(gradients(op, x, x), [[12], [1]])
    with pytest.raises(mobula.CompileError, match=re.escape("odd name/bad.h:3: ")):
        gradients(op, x, x, Bad=True)


def test_a_warm_start_does_not_load_the_parser(python, tmp_path):
    code = """
        import sys, mobula, numpy as np
        text = "MOBULA_KERNEL f_kernel(int n, const double* x, double* y) { *y = *x * *x; }"
        op = mobula.from_kernel(text, "x[n] -> y[]")
        print(op(np.array([3.0])), "clang" in sys.modules)
        print(*mobula.vjp(op, np.array([3.0]))[1](1), "clang" in sys.modules)
    """
    env = {"MOBULA_CACHE_DIR": tmp_path / "cache"}
    assert python(code, env=env).split() == ["9.0", "True", "[6.]", "True"]
    assert python(code, env=env).split() == ["9.0", "False", "[6.]", "False"]


# The axes that a counter k over [n, c] is taken apart into, and whether they tell its values apart.
@pytest.mark.parametrize(
    ("stores", "is_proved"),
    [
        (["k / c, k % c"], True),
        (["k / c, k % c / 2, k % c % 2"], True),
        (["k / c, k % c, 0", "k / c, k % c, 1"], True),
        (["k / c, k % c, 1", "k / c, k % c, 1"], False),
        (["k / c, k % c, 0", "k / c, c - 1 - k % c, 0"], False),
        (["k / c, k % c, 0", "k / c, k % c, k % 2"], False),
        (["k / c, 0, k % 2"], False),
        (["0, k % c, k / c % 2"], False),
        (["k / c / 2, k % c, k / c % 2"], True),
        (["k / c, k % 2, k % c * 0"], False),
    ],
)
def test_only_stores_that_may_collide_cost_a_copy_of_the_outputs_gradient(stores, is_proved):
    lines = [
        f"y({place}{', 0' * (place.count(',') == 1)}) = x[k] * {m + 2};"
        for m, place in enumerate(stores)
    ]
    op = mobula.from_kernel(
        f"""MOBULA_KERNEL f_kernel(int64_t count, int64_t c, const double* x, View<double, 3> y) {{
          parfor(count, [&](int64_t k) {{ {" ".join(lines)} }});
        }}""",
        "x[n, c] -> y[n, c, 2] where count = n * c",
        publish=False,
    )
    with mobula.config.TempConfig(HOST_NUM_THREADS=1, USING_OPTIMIZATION=False):
        assert not mismatches(op, [samples()[0]])
        y, pullback = mobula.vjp(op, samples(n=20_000)[0])
        pullback(1)
        tracemalloc.start()
        (dx,) = pullback(1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    # The pullback makes the output's gradient from the 1, and the kernel may need a second.
    assert round((peak - dx.nbytes) / y.nbytes) == (1 if is_proved else 2)


@pytest.mark.parametrize("place", ["(k + shift) % count", "k / c * c + (k % c + shift) % c"])
def test_an_unsigned_index_that_wraps_round_may_collide(place):
    op = mobula.from_kernel(
        f"""MOBULA_KERNEL f_kernel(int64_t count, int64_t c, const double* x, double* y,
                                   int shift = -1) {{
          parfor(count, [&](size_t k) {{ y[{place}] = x[k]; }});
        }}""",
        "x[n, c] -> y[n, c] where count = n * c",
        publish=False,
    )
    with mobula.config.TempConfig(HOST_NUM_THREADS=1, USING_OPTIMIZATION=False):
        assert not mismatches(op, [samples()[0]])
