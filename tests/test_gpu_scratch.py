"""A GPU's tapes: the plan sizes those that it can, and the others take one more run at most."""

import itertools

import numpy as np
import pytest
from gpu_model import drawn, passes

import mobula
from mobula_ops._kernels import segments

KERNEL = """template <typename T>
MOBULA_KERNEL chain_kernel(int n, int m, int steps, View<const T, 2> x, T* y) {{
  const auto next = [&](T& h, int i, int j) {{ h = sin(h) + x(i, j % m); }};
  {}
}}"""
EACH = "parfor(n, [&](int i) {{ T h = 0; {} y[i] = h; }});"
# Each has the body of an iteration.
BOUNDED = {
    "a length": "for (int j = 0; j < m; ++j) next(h, i, j);",
    "a parameter": "for (int j = 0; j < steps; ++j) next(h, i, j);",
    "a View's length": "const int c = x.shape(1); for (int j = 1; j < c; ++j) next(h, i, j);",
    "a triangle": "for (int j = 0; j < 9; ++j) for (int k = 0; k < i % m - j; ++k) next(h, i, k);",
    "a window": "for (int s = int(9 * x(i, 0)), j = s; j < s + m; ++j) next(h, i, j);",
    "a minimum": "for (int j = 0; j < std::min(int(99 * x(i, 0)), m); ++j) next(h, i, j);",
    "a break": "for (int j = 0; j < m; ++j) { next(h, i, j); if (h > T(1.9)) break; }",
    "a break before a constant": "for (int j = 0; j <= 70 && h < T(1.9); ++j) next(h, i, j);",
}
UNBOUNDED = {
    "a count from the data": "for (int j = 0; j < int(400 * x(i, 0)); ++j) next(h, i, j);",
    "a test of the data": "for (int j = 0; j < 200 * x(i, 1); ++j) next(h, i, j);",
    "a break before a parameter": "for (int j = 0; j < steps && h < 2; ++j) next(h, i, j);",
}


def operator_for(body):
    return mobula.from_kernel(KERNEL.format(body), "x[n, m] -> y[n]", publish=False)


def backward_of(op, shape, steps):
    """Its counts, once its result has been compared with a CPU's."""
    x = drawn(shape)[0].astype("f8")
    with mobula.config.TempConfig(USING_OPTIMIZATION=False):
        y, pullback = mobula.vjp(op, x, steps=steps)
        (expected,) = pullback(y)
    backward = passes(op, [x], {"steps": steps})[1]
    np.testing.assert_allclose(backward.results[0].get(), expected, 1e-9, 1e-12)
    return backward


@pytest.mark.parametrize("name", BOUNDED)
def test_a_loop_with_a_limit_needs_one_launch_and_no_wait(name, emulator, launch_log):
    op = operator_for(EACH.format(BOUNDED[name]))
    for shape, steps in (((70, 300), 200), ((70, 300), 1030), ((300, 1), 0), ((3, 64), -1)):
        assert len(backward_of(op, shape, steps).launches) == 1
    assert not [line for line in launch_log() if line.startswith("wait")]


@pytest.mark.parametrize("name", UNBOUNDED)
def test_any_other_runs_again_only_once_and_then_suits_other_shapes(name, emulator, monkeypatch):
    monkeypatch.setattr("mobula_ops._front_ends.declared.scratch._FIRST_GUESS", 0.001)
    op = operator_for(EACH.format(UNBOUNDED[name]))
    assert [len(backward_of(op, (n, 5), 300).launches) for n in (200, 330)] == [2, 1]


@pytest.mark.parametrize("body", [BOUNDED["a parameter"], UNBOUNDED["a break before a parameter"]])
def test_neighbouring_threads_have_neighbouring_elements_of_a_tape(body, emulator):
    backward = backward_of(operator_for(EACH.format(body)), (256, 1), 300)
    assert backward.total("sectors") <= 1.05 * backward.total("least_sectors")


def test_a_tape_of_the_first_threads_is_not_planned_for_all_the_others(emulator):
    serial = "T h = 0; for (int j = 0; j < steps; ++j) y[0] = (next(h, 0, j), h);"
    op = operator_for(f"parfor(n - 1, [&](int i) {{ y[i + 1] = x(i, 0); }}); {serial}")
    assert backward_of(op, (4000, 1), 10_000).scratch < 4 * 4000 * 8


def test_fewer_threads_work_if_their_tapes_would_take_too_much(emulator, monkeypatch):
    monkeypatch.setattr("mobula_ops._compiler.targets.scratch._BYTES_ALLOWED", 1 << 18)
    op = operator_for(
        EACH.format(BOUNDED["a parameter"] + "/* The cache must not know it. */ h += 0;")
    )
    backward = backward_of(op, (2000, 1), 64)
    assert backward.launches[0].threads == 512
    assert backward.scratch < 1.2 * (1 << 18)


def test_a_plan_has_the_same_segments_as_a_gpus_kernel(emulator):
    text = """#include <mobula/gradient.h>
    MOBULA_KERNEL all_kernel(int n, View<const int64_t, 2> x, View<int64_t, 2> y) {
      parfor(n, [&](int i) {
        y(i, 0) = gradient::shortest_segment(x(i, 0), x(i, 1));
        y(i, 1) = gradient::segment_length(x(i, 0), y(i, 0));
        y(i, 2) = gradient::segment_number(x(i, 0), y(i, 0));
      });
    }"""
    numbers = sorted({0, 5, 100, *((1 << k) + d for k in range(40) for d in (-1, 0))})
    pairs = [*itertools.product(numbers, repeat=2)]
    with mobula.config.TempConfig(REWRITE_KERNELS=False):
        op = mobula.from_kernel(text, "x[n, 2] -> y[n, 3]", publish=False)
        results = op(emulator.asarray(pairs)).get().tolist()
    for (a, b), (shortest, *found) in zip(pairs, results, strict=True):
        assert shortest == segments.shortest_segment(a, b)
        assert found == [segments.segment_length(a, shortest), segments.segment_number(a, shortest)]
