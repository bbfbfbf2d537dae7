"""The compiler's estimate of a call's work, beside the number of steps that the call takes."""

import functools

import numpy as np
import pytest
from derivations import derived, printed

import mobula
from mobula_ops._source.work import amount_of

# Each loop is the body of a parfor over i. It comes with how often that makes a STEP.
LOOPS = {
    "plain": ("for (int k = 0; k < c; ++k) STEP;", lambda n, c, i: c),
    "view": ("for (int k = 0; k < x.shape(1); ++k) STEP;", lambda n, c, i: 2 * c),
    "triangle": ("for (int k = i; k >= 0; --k) STEP;", lambda n, c, i: i + 1),
    "row": ("for (int k = i * c; k < (i + 1) * c; ++k) STEP;", lambda n, c, i: c),
    "stride": ("for (int k = 0; k < 1000 * c; k += 1000) STEP;", lambda n, c, i: c),
    "quotient": ("for (int k = 0; k < n / c; ++k) STEP;", lambda n, c, i: n // c),
    "remainder": ("for (int k = 0; k <= i % c; ++k) STEP;", lambda n, c, i: i % c + 1),
    "symmetric": ("for (int k = -c; k <= c; ++k) STEP;", lambda n, c, i: 2 * c + 1),
    "window": (
        "for (int k = std::max(0, i - c); k < std::min(n, i + c); ++k) STEP;",
        lambda n, c, i: min(n, i + c) - max(0, i - c),
    ),
    "clipped_data": (
        "const int end = math::min(int(x(i, 0)), c); for (int k = 0; k < end; ++k) STEP;",
        lambda n, c, i: c,
    ),
    "branch": (
        "if (i % 2) STEP; else for (int k = 0; k < c; ++k) STEP;",
        lambda n, c, i: 1 if i % 2 else c,
    ),
    "empty": ("STEP; for (int k = c; k < -n; ++k) STEP;", lambda n, c, i: 1),
}
UNBOUNDED = {
    "data": "for (int k = 0; k < int(x(i, 0)); ++k) STEP;",
    "tolerance": "while (y[i] < 1) STEP;",
}


@functools.cache
def work_of(body):
    kernel = mobula.load_source(f"""#include <algorithm>
    #define STEP y[i] += 1
    MOBULA_KERNEL loop_kernel(int n, int c, View<const float, 2> x, float* y) {{
      parfor(n, [&](int i) {{ {body} }});
    }}""").loop
    return printed(kernel).facts.work


def estimate(body, n, c):
    return amount_of(work_of(body), {"n": n, "c": c, "x": np.broadcast_to(0, (n, 2 * c))})


@pytest.mark.parametrize("name", LOOPS)
def test_an_estimate_is_a_small_multiple_of_the_steps_taken(name):
    body, steps = LOOPS[name]
    for n, c in [(3000, 2), (3000, 700), (800, 700)]:
        taken = sum(steps(n, c, i) for i in range(n))
        assert taken <= estimate(body, n, c) <= 30 * taken


@pytest.mark.parametrize("name", UNBOUNDED)
def test_a_loop_whose_count_comes_from_data_has_no_estimate(name):
    assert work_of(UNBOUNDED[name]) is None


def test_a_division_by_zero_in_a_count_that_is_never_used_does_no_harm():
    assert estimate("if (c) for (int k = 0; k < n / c; ++k) STEP;", 10, 0) < 2000


def test_an_exponential_counts_for_more_than_an_addition():
    assert estimate("y[i] = std::exp(y[i]);", 100, 1) > 3 * estimate("y[i] = y[i] + 1;", 100, 1)


def test_a_count_that_is_a_huge_polynomial_is_given_up():
    squarings = "int m = n + c + i;" + "m = m * m + c;" * 40
    assert work_of(f"{squarings} for (int k = 0; k < m; ++k) STEP;") is None


def test_a_gradient_has_an_estimate_of_its_own():
    work = derived(mobula.op.LayerNorm).facts.work
    assert 10 * 300 * 500 < amount_of(work, {"n": 300, "c": 500}) < 200 * 300 * 500
