"""On a GPU, the stretches between a kernel's barriers become launches of their own."""

import numpy as np
import pytest
from gpu_model import drawn, passes

import mobula

KERNEL = """
template <typename T>
MOBULA_KERNEL steps_kernel(int n, int c, int steps, View<const T, 2> x, const T* w, View<T, 2> y) {{
  const auto mix = [&](int to, int from) {{
    parfor(n, [&](int i) {{ y(i, to) += sin(y((i + 301) % n, from)) * w[to]; }});
  }};
  parfor(n * c, [&](int k) {{ y(k / c, k % c) = x(k / c, k % c); }});
  {}
}}
"""
# Each has its launches on the whole GPU for 3 steps. With none, it runs as one block.
CASES = {
    "two loops": ("mix(1, 0);", 2),
    "time steps": ("for (int t = 1; t <= steps; ++t) mix(t, t - 1);", 4),
    "backwards": ("for (int t = steps; t > 0; --t) mix(t - 1, t);", 4),
    "a View's length": ("const int m = x.shape(1); for (int t = 1; t < m; ++t) mix(t, t - 1);", 6),
    "nested": (
        "for (int r = 0; r < 2; ++r) { mix(0, 5); for (int t = 0; t < steps; ++t) mix(t + 1, t); }",
        9,
    ),
    "a branch": (
        "for (int t = 0; t < steps; ++t) if (t % 2) { mix(1, 0), mix(0, 1); } else { mix(2, 1); }",
        7,
    ),
    "one thread's write": ("y(7, 0) = y(500, 1) * w[0]; mix(1, 0);", 3),
    "a loaded value that is kept": ("const T a = y(9, 0); mix(1, 0), mix(0, 1); y(0, 0) *= a;", 0),
    "a count from the data": ("for (int t = 0; t < int(w[0] * 4); ++t) mix(t + 1, t);", 0),
    "a count that is cut": ("for (int t = 0; t < uint8_t(steps + 255) % 4; ++t) mix(t + 1, t);", 0),
}


def operator_for(name):
    text = KERNEL.format(CASES[name][0])
    return mobula.from_kernel(text, "x[n, c], w[c] -> y[n, c]", publish=False)


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_those_of_a_cpu_for_any_count_of_steps(name, emulator):
    op = operator_for(name)
    for n, steps in ((700, 3), (700, 0), (700, -2), (40, 4)):
        arrays = [x.astype("f8") for x in drawn((n + 500 * ("write" in name), 6), 6)]
        with mobula.config.TempConfig(USING_OPTIMIZATION=False):
            expected, on_cpu = mobula.vjp(op, *arrays, steps=steps)
        y, pullback = mobula.vjp(op, *map(emulator.asarray, arrays), steps=steps)
        for a, b in zip([y, *pullback(y)], [expected, *on_cpu(expected)], strict=True):
            np.testing.assert_allclose(a.get(), b, 1e-9, 1e-9)


@pytest.mark.parametrize("name", CASES)
def test_each_phase_fills_the_gpu_unless_a_value_must_pass_between_them(name, emulator, launch_log):
    operator_for(name)(*map(emulator.asarray, drawn((700, 6), 6)), steps=3)
    blocks = [int(line.split()[1]) for line in launch_log() if line.startswith("launch")]
    assert blocks == ([17] * CASES[name][1] or [1])


def test_little_work_in_many_steps_is_one_launch(emulator, launch_log):
    operator_for("time steps")(*map(emulator.asarray, drawn((80, 6), 6)), steps=5)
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
