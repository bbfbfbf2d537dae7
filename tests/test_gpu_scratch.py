"""A GPU's tapes: the plan sizes those that it can, and the others take one more run at most."""

import itertools
import uuid

import numpy as np
import pytest
from gpu_model import drawn, passes
from gpu_sources import BOUNDED, UNBOUNDED, chain_operator

import mobula
from mobula_ops._kernels import reports, segments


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
    op = chain_operator(BOUNDED[name])
    for shape, steps in (((70, 300), 200), ((70, 300), 1030), ((300, 1), 0), ((3, 64), -1)):
        assert len(backward_of(op, shape, steps).launches) == 1
    assert not [line for line in launch_log() if line.startswith("wait")]


@pytest.mark.parametrize("name", UNBOUNDED)
def test_any_other_runs_again_only_once_and_then_suits_other_shapes(name, emulator, monkeypatch):
    monkeypatch.setattr("mobula_ops._front_ends.declared.scratch._FIRST_GUESS", 0.001)
    op = chain_operator(UNBOUNDED[name])
    assert [len(backward_of(op, (n, 5), 300).launches) for n in (200, 330)] == [2, 1]


@pytest.mark.parametrize("body", [BOUNDED["a parameter"], UNBOUNDED["a break before a parameter"]])
def test_neighbouring_threads_have_neighbouring_elements_of_a_tape(body, emulator):
    backward = backward_of(chain_operator(body), (256, 1), 300)
    assert backward.total("sectors") <= 1.05 * backward.total("least_sectors")


def test_a_tape_of_the_first_threads_is_not_planned_for_all_the_others(emulator):
    serial = "T h = 0; for (int j = 0; j < steps; ++j) y[0] = (next(h, 0, j), h);"
    op = chain_operator("h = x(i, 0);", serial)
    assert backward_of(op, (4000, 1), 10_000).scratch < 4 * 4000 * 8


def test_fewer_threads_work_if_their_tapes_would_take_too_much(emulator, monkeypatch):
    monkeypatch.setattr("mobula_ops._compiler.targets.scratch._BYTES_ALLOWED", 0)
    op = chain_operator(BOUNDED["a parameter"], f"// The cache must not know it: {uuid.uuid4()}")
    backward = backward_of(op, (2000, 1), 64)
    assert 256 < backward.launches[0].threads < 1000
    # Each thread has a segment of 16 numbers, and 4 checkpoints.
    assert backward.scratch < 1000 * 20 * 8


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


@pytest.mark.parametrize("name", ["a parameter", "a count from the data"])
def test_a_captured_gradient_does_not_wait_and_reports_an_arena_that_is_too_small(
    name, emulator, monkeypatch
):
    op, x = chain_operator((BOUNDED | UNBOUNDED)[name]), drawn((33, 2))[0].astype("f8")
    pullback = mobula.vjp(op, emulator.asarray(x), steps=90)[1]

    def captured():
        with monkeypatch.context() as capture:
            capture.setattr(emulator.current, "is_capturing", True)
            result = pullback(1)
        reports.raise_pending()
        return result

    if name in UNBOUNDED:
        with pytest.raises(mobula.KernelError, match="more scratch memory than its CUDA graph"):
            captured()
        pullback(1)
    np.testing.assert_allclose(captured()[0].get(), mobula.vjp(op, x, steps=90)[1](1)[0], rtol=1e-9)


@pytest.mark.parametrize("length", ["m", "2 + int(9 * x(i, 0))"])
def test_working_memory_starts_as_zeros_in_each_iteration(length, emulator):
    op = chain_operator(
        f"""const int c = {length};
        T* row = new_array<T>(c);
        for (int j = 0; j < 2 * c; ++j) row[j % c] += sin(row[(j + 1) % c] + x(i, j % m));
        h = row[c - 1];
        del_array(row);"""
    )
    x = drawn((9000, 3))[0].astype("f8")
    (dx,) = mobula.vjp(op, emulator.asarray(x), steps=0)[1](1)
    np.testing.assert_allclose(dx.get(), mobula.vjp(op, x, steps=0)[1](1)[0], rtol=1e-9)
