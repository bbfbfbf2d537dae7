"""Derived gradients through working memory, the standard library, and code that cannot be read."""

import re

import numpy as np
import pytest
from derived_cases import mismatches, operator_for, samples
from numpy.testing import assert_allclose, assert_array_equal

import mobula

HEADERS = "".join(f"#include <{x}>\n" for x in ("algorithm", "numeric", "tuple", "vector"))
EACH = "for (int64_t j = 0; j < c; ++j)"
BITS = """template <typename T> MOBULA_DEVICE T rough_root(T x, int rounds = 9) {
  union { float f; int i; } u{float(x)};
  u.i = 0x1fbd1df5 + (u.i >> 1);
  T r = u.f;
  while (rounds--) r = (r + x / r) / 2;
  return r;
}
"""
MEMORY = {
    "new_array": f"""T* row = new_array<T>(c + 1); row[0] = 1;
        for (int k = 0; k < 3; ++k) {EACH} row[j + 1] = row[j] * x(i, j) + row[j + 1] * w[j];
        {EACH} y(i, j) = row[j + 1];
        del_array(row);""",
    "a length from the data": """const int m = index[i] + 1; T row[m];
        for (int j = 0; j < m; ++j) row[j] = x(i, j) * (j ? row[j - 1] : w[0]);
        for (int j = 0; j < m; ++j) y(i, j) = row[m - 1 - j];""",
    "vectors that swap": f"""std::vector<T> old(w, w + c), next(c, T(1));
        for (int k = 0; k < 3; ++k) {{
          {EACH} next[j] = math::sin(old.at(j) * x(i, j)) + old.back() * next.front();
          if (k) std::swap(old, next); else old.swap(next);
        }}
        {EACH} y(i, j) = old.data()[j] * next.size();""",
    "vectors that are copied": f"""template <typename T> std::vector<T> made(int64_t c, T v) {{
          std::vector<T> all(c); for (T& e : all) e = v *= v; return all; }}---
        auto a = made(c, w[0]); std::vector<T> b = a, list{{x(i, 0), x(i, 1)}};
        for (int k = 0; k < 2; ++k) {{ {EACH} b[j] = a[c - 1 - j] * x(i, j); a = b; }}
        b.assign(c, list[1] * list[0]);
        y(i, 0) = std::inner_product(a.begin(), a.end(), b.begin(), T(0));""",
    "vectors that are moved": f"""std::vector<T> a(w, w + c);
        for (int k = 0; k < 3; ++k) {{
          std::vector<T> b(c); {EACH} b[j] = math::sin(a[j] * x(i, j)) + a[0];
          a = std::move(b); y(i, k) = a[1] * (1 + b.size());
        }}
        a = std::vector<T>(c, a[2] * a[3]); y(i, 4) = a[0];""",
    "one vector for all iterations": f"""std::vector<T> shared(c);
        parfor(c, [&](int64_t j) {{ shared[j] = w[j] * w[j]; }});
        parfor(n, [&](int64_t i) {{ {EACH} y(i, j) = shared[c - 1 - j] * x(i, j); }});""",
}
ALGORITHMS = {
    "a short sort": """T v[3] = {x(i, 0), x(i, 1), w[2]}; std::sort(v, v + 3);
        y(i, 0) = v[1] * v[2];""",
    "a sort of pairs": f"""std::vector<std::pair<T, int>> v(c);
        {EACH} v[j] = {{x(i, j), int(j)}};
        std::sort(v.begin(), v.end(), [](const auto& a, auto b) {{ return a.first > b.first; }});
        int k = 0; for (const auto& [value, j] : v) y(i, k++) = value * w[j];""",
    "a median": """std::array<T, 5> v; std::copy(&x(i, 0), &x(i, 5), v.begin());
        std::nth_element(v.begin(), v.begin() + 2, v.end(), std::greater<T>());
        y(i, 0) = v[2] * v[0] * w[0];""",
    "an array of pairs": """std::array<std::pair<T, int>, 2> v{}; v[0] = {x(i, 0), 1};
        y(i, 0) = v[0].first * w[v[0].second + v[1].second];""",
    "leading zeros": "y(i, 0) = x(i, 0) * w[0] * __builtin_clz(index[i] + 2);",
    "tuples": """template <typename T> std::tuple<T, int, T> parts(T a, T b) {
          if (a < b) return {a * b, 1, b};
          return std::make_tuple(a * a, 2.f, b * a); }---
        auto [p, k, q] = parts(x(i, 0), w[0]); T r, s;
        std::tie(r, std::ignore, s) = parts(p, q);
        const auto [low, high] = std::minmax(r, s); auto all = parts(low, high);
        std::get<2>(all) *= k; y(i, 0) = std::get<0>(all) + std::get<2>(all) * high;""",
}
NAMESAKES = {
    "a struct of the author's that is called vector": """struct vector { double u, v; };---
        vector a{x(i, 0), w[0]}, b{}; b = a; y(i, 0) = b.u * b.v;""",
}
UNREAD = {
    "a helper with a derivative of its own": f"""{BITS}---
        const T a = 2 + x(i, 0), root = math::stop_gradient(rough_root(a));
        y(i, 0) = w[0] * (root + (a - math::stop_gradient(a)) / (2 * root));""",
    "functions of integers": """int fib(int k) { return k < 2 ? k : fib(k - 1) + fib(k - 2); }---
        y(i, 0) = x(i, 0) * fib(index[i] + 2) + w[0] * __builtin_popcount(index[i] + 2);""",
    "helpers with containers": """#include <map>
        template <typename T> T kept(T a) {
          std::vector<T> v; v.push_back(a); std::map<int, T> m; m[1] = v[0]; return m[1]; }---
        y(i, 0) = w[0] * x(i, 0) * math::stop_gradient(kept(T(index[i])));""",
    "a library's function": """const T a = 2 + x(i, 0), fixed = math::stop_gradient(a);
        y(i, 0) = std::cyl_bessel_j(0, fixed) - std::cyl_bessel_j(1, fixed) * (a - fixed);
        y(i, 1) = w[0] * std::ldexp(1.0, index[i]);""",
}
CASES = MEMORY | ALGORITHMS | NAMESAKES | UNREAD


def operator_with_headers(text):
    return operator_for(HEADERS + (text if "---" in text else f"---\n{text}"))


@pytest.mark.parametrize("name", CASES)
def test_the_gradient_agrees_with_central_differences(name):
    assert mismatches(operator_with_headers(CASES[name]), samples()) == []


@pytest.mark.parametrize("name", ["new_array", "vectors that swap"])
def test_working_memory_serves_whole_vectors_of_rows(name):
    with mobula.config.TempConfig(USING_OPTIMIZATION=True):
        assert mismatches(operator_with_headers(CASES[name]), samples(n=139, c=19)) == []


def test_equal_keys_get_the_gradients_that_the_forward_pass_has_given_them():
    text = f"""std::vector<int> order(c); std::iota(order.begin(), order.end(), 0);
        std::sort(order.begin(), order.end(), [&](int a, int b) {{ return w[a] < w[b]; }});
        {EACH} y(i, j) = x(i, order[j]);"""
    random, count = np.random.default_rng(0), 300
    x, keys = np.arange(2.0 * count).reshape(2, count), random.integers(0, 5, count).astype(float)
    y, pullback = mobula.vjp(operator_with_headers(text), x, keys, np.zeros(2, "i4"))
    assert_array_equal(keys[y[0].astype(int)], np.sort(keys))
    assert_array_equal(pullback(y)[0], x)


@pytest.mark.needs("torch")
def test_a_helpers_own_derivative_serves_in_forward_mode_too():
    import torch

    op = operator_with_headers(UNREAD["a helper with a derivative of its own"])
    x, w, index, _ = map(torch.tensor, samples())
    found = torch.func.jvp(lambda x: op(x, w, index), (x,), (torch.ones_like(x),))[1]
    assert_allclose(found[:, 0], w[0] / (2 * (2 + x[:, 0]).sqrt()))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("T v[2] = {w[0]}; std::stable_sort(v, v + 2); y(i, 0) = v[0];", "std::stable_sort"),
        ("y(i, 0) = std::cyl_bessel_j(0, 2 + x(i, 0));", "it calls std::cyl_bessel_j"),
        ("std::vector<T> v; v.push_back(x(i, 0)); y(i, 0) = v[0];", "push_back"),
        ("T v[c][c]; v[0][0] = x(i, 0); y(i, 0) = v[0][0];", "only the first axis"),
        (f"{BITS}---\ny(i, 0) = rough_root(2 + x(i, 0));", "it uses a union"),
        (
            """const double kGain = rand() % 2 + 2; double gain(int) { return kGain; }---
            y(i, 0) = gain(1) + kGain * x(i, 0);""",
            "it calls rand",
        ),
        ("int draw(int) { return rand(); }---\ny(i, 0) = x(i, 0) * draw(1);", "it calls rand"),
        (
            "int count(int) { static int k; return ++k; }---\ny(i, 0) = x(i, 0) * count(1);",
            "neither local nor a constant",
        ),
        (
            f"""T* old = new_array<T>(1);
            {EACH} {{ T* next = new_array<T>(1); *next = *old + x(i, j);
                      del_array(old); old = next; }}
            y(i, 0) = *old * *old; del_array(old);""",
            "outlives its iteration",
        ),
    ],
)
def test_a_refusal_names_what_the_author_has_written(text, words):
    with mobula.config.TempConfig(USING_OPTIMIZATION=False):
        pullback = mobula.vjp(operator_with_headers(text), *samples())[1]
        with pytest.raises(mobula.CompileError, match=re.escape(words)):
            pullback(1)


def test_a_vector_that_changes_its_length_gives_an_error():
    text = "std::vector<T> a(c), b(1, x(i, 0)); a = b; y(i, 0) = a[0] * a[0];"
    with pytest.raises(mobula.KernelError, match="of length 6 cannot get the length 1"):
        mobula.vjp(operator_with_headers(text), *samples())[1](1)


def test_a_pointer_into_a_vector_that_has_been_moved_gives_an_error():
    text = """std::vector<T> a(c), b(w, w + c); T* const old = b.data();
        a = std::move(b); old[1] *= x(i, 0); y(i, 0) = a[1] * a[1];"""
    with pytest.raises(mobula.KernelError, match="may outlive its std::move"):
        mobula.vjp(operator_with_headers(text), *samples())[1](1)


def test_in_16_bits_an_opaque_kernels_gradient_rounds_as_little_as_its_values():
    op = mobula.from_kernel(
        """#include <vector>
        template <typename T> T first(T a, T b, int k) { return k ? first(a, b, k - 1) : a; }
        template <typename T> MOBULA_KERNEL pick_kernel(int n, const T* x, const T* w, T* y) {
          parfor(n, [&](int i) {
            const std::vector<T> v{T(x[i] + w[0]), x[i]};
            if (v[0] > v[1]) y[i] = math::stop_gradient(first(x[i], std::exp(w[0]), 2)) * w[1];
          });
        }""",
        "x[n], w[2] -> y[n]",
        publish=False,
    )
    y, pullback = mobula.vjp(op, np.ones(2, "f2"), np.float16([1e-4, 2]))
    assert_array_equal(y, 2)
    assert_array_equal(pullback(np.ones_like(y))[1], np.float16([0, 2]), strict=True)
