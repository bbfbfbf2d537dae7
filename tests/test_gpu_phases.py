"""On a GPU, the stretches between a kernel's barriers become launches of their own."""

import numpy as np
import pytest
import random_steps
from gpu_model import drawn, passes
from gpu_sources import STEPS, steps_operator

import mobula


@pytest.mark.parametrize("name", STEPS)
def test_values_and_gradients_are_those_of_a_cpu_for_any_count_of_steps(name, emulator):
    op = steps_operator(name)
    for n, steps in ((700, 3), (700, 0), (700, -2), (40, 4)):
        arrays = [x.astype("f8") for x in drawn((n + 600 * ("00, 1)" in STEPS[name][0]), 6), 6)]
        with mobula.config.TempConfig(USING_OPTIMIZATION=False):
            expected, on_cpu = mobula.vjp(op, *arrays, steps=steps)
        y, pullback = mobula.vjp(op, *map(emulator.asarray, arrays), steps=steps)
        for a, b in zip([y, *pullback(y)], [expected, *on_cpu(expected)], strict=True):
            np.testing.assert_allclose(a.get(), b, 1e-9, 1e-9)


@pytest.mark.parametrize("name", STEPS)
def test_each_phase_fills_the_gpu_unless_the_data_decide_the_count_of_steps(
    name, emulator, launch_log
):
    steps_operator(name)(*map(emulator.asarray, drawn((700, 6), 6)), steps=3)
    blocks = [int(line.split()[1]) for line in launch_log() if line.startswith("launch")]
    assert [x >= 8 for x in blocks] == ([True] * STEPS[name][1] or [False])


def test_a_gradient_with_checkpoints_fills_the_gpu_in_a_few_launches_for_each_step(emulator):
    op, steps = steps_operator("a sum in each step"), 40
    arrays = [x.astype("f8") for x in drawn((600, 2), 2)]
    backward = passes(op, arrays, {"steps": steps})[1]
    assert min(x.blocks for x in backward.launches) > 1
    assert len(backward.launches) < 15 * steps
    y, pullback = mobula.vjp(op, *arrays, steps=steps)
    for found, expected in zip(backward.results, pullback(y), strict=True):
        np.testing.assert_allclose(found.get(), expected, 1e-9, 1e-9)
    # The output is its own gradient, so the results are those of half its square.
    high, low = (np.square(op(*(x + h for x in arrays), steps=steps)).sum() for h in (1e-6, -1e-6))
    np.testing.assert_allclose(
        sum(x.get().sum() for x in backward.results), (high - low) / 4e-6, 1e-6
    )


@pytest.mark.parametrize("seed", [1, 21])
def test_random_steps_give_what_a_cpu_gives(seed, emulator):
    assert random_steps.failures(seed) == []


def test_little_work_in_many_steps_is_one_launch(emulator, launch_log):
    steps_operator("time steps")(*map(emulator.asarray, drawn((80, 6), 6)), steps=5)
    assert launch_log() == ["launch 1 x 480 on device 0, stream 0", "with separate inputs"]


def test_a_stencil_and_its_gradient_share_the_rows_of_each_step(emulator):
    text = """MOBULA_KERNEL blur_kernel(int n, int c, int steps, View<const float, 2> x,
                                        View<float, 3> u) {
      parfor(n * c, [&](int k) { u(0, k / c, k % c) = x(k / c, k % c); });
      for (int t = 0; t < steps; ++t) {
        parfor(n - 1, [&](int i) {
          for (int j = 0; j < c; ++j) u(t + 1, i, j) = u(t, i, j) + 2 * u(t, i + 1, j);
        });
      }
    }"""
    blur = mobula.from_kernel(text, "x[n, c] -> u[steps + 1, n, c]", publish=False)
    (x,) = drawn((40, 64))
    forward, backward = passes(blur, [x], {"steps": 2})
    u = forward.results[0].get()
    np.testing.assert_allclose(u[2, :-2], x[:-2] + 4 * x[1:-1] + 4 * x[2:], 1e-5)
    # The output is its own gradient, and the kernel is linear.
    np.testing.assert_allclose((backward.results[0].get() * x).sum(), (u * u).sum(), 1e-4)
    for one in (forward, backward):
        assert min(x.blocks for x in one.launches) > 1
        assert one.total("sectors") == one.total("least_sectors")
