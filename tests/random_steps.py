"""Random kernels with time steps, reductions and tapes, which a GPU cuts into launches.

Each one's values and gradients in the emulator are compared with those on a CPU.
`python tests/random_steps.py FIRST COUNT` tries many.
"""

import random

import numpy as np
from random_rows import differences, main

import mobula

SIGNATURE = "x[n, c], w[c] -> y[n, c], z[c]"
KERNEL = """
template <typename T>
MOBULA_KERNEL steps_kernel(int n, int c, int steps, View<const T, 2> x, const T* w,
                           View<T, 2> y, T* z) {{
  T a = w[0], b = 1, v[2] = {{a, 2}};
  int at = 0, t = 0;
  bool on = true;
  parfor(n * c, [&](int k) {{ y(k / c, k % c) = x(k / c, k % c); }});
  {}
  z[0] += a - b + v[1] * x(at, 0);
}}
"""
# Each has `n`, `c` and `steps`. The first fits one block.
CALLS = (40, 3, 5), (530, 3, 0), (530, 3, 11), (45, 20, 2)
_PARALLEL = (
    *(
        "y(i, 1) += sin(y((i + 31) % n, 0) * {0});",
        "y(i, 0) = sin(y(i, 0) + y(n - 1 - i, 1) * {0});",
    ),
    *(
        "s += sin(y(i, 0) * {0}) / n;",
        "s = std::max(s, y(i, 1) * {0});",
        "u[i % 2] += y(i, 0) / n;",
    ),
    *(
        "if (y(i, 0) * {0} > s) s = y(i, 0) * {0}, k = i;",
        "for (int j = 0; j < c; ++j) s += y(i, j) / n;",
    ),
    "for (int j = 0; j < c; ++j) y(i, j) = sin(y(i, j) * {0} + w[j]);",
    "T h = {0}; for (int j = 0; j < {1}; ++j) h = sin(h + x(i, j % c)); y(i, 2) *= h;",
    "T h = {0}; for (int j = 0; j < c; ++j) if ((h = sin(h + x(i, j))) < 0) break; s += h / n;",
    "for (int j = 0; j < {1}; ++j) for (int e = 0; e <= j % 3; ++e) y(i, e) = sin(y(i, 2) + {0});",
)
_COUNTS = "steps", "c * 9", "i % 7", "std::min(int(99 * x(i, 0)), steps)", "int(9 * x(i, 0))"
_SINGLES = (
    *("a = sin(a + y(n / 2, 0));", "y(at, 1) = b;", "z[t % c] += a * b;", "b = cos(z[1] + b);"),
    *("v[at % 2] = a * b;", "on = a > b;", "at = (at + t + 1) % n;", "if (a > T(1.9)) return;"),
)
_FRAMES = (
    *("for (int t = 0; t < steps; ++t)", "for (int t = steps; t > 1; --t)", "if (b > T(0.8))"),
    *("for (int t = 1; t < 3; ++t)", "for (int r = 0; r < t % 3; ++r)", "if (t % 2)", "if (on)"),
    *("for (int r = 0; r < std::min(at, 2); ++r)", "for (int r = 0; r < int(3 * w[1]); ++r)"),
)


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def parallel(self):
        term = self.pick(["a", "b", "w[t % c]", "v[i % 2]", "x(i, 2)", "x(at, 0)"])
        body = self.pick(_PARALLEL).format(term, self.pick(_COUNTS))
        start = "T s = b / 4, u[2] = {}; int k = at;"
        end = f"{self.pick(['a', 'b', 'v[0]'])} = sin(s + u[0] - u[1]) + 1, at = k, on = s < 1;"
        return f"{{ {start} parfor(n, [&](int i) {{ {body} }}); {end} }}"

    def statements(self, depth):
        def statement():
            kind = self.pick(["parallel", "parallel", "single", *["frame"] * depth])
            if kind == "frame":
                return f"{self.pick(_FRAMES)} {{ {self.statements(depth - 1)} }}"
            return self.parallel() if kind == "parallel" else self.pick(_SINGLES)

        return "\n".join(statement() for _ in range(self.random.randint(1, 2) + (depth == 2)))


def failures(seed):
    op = mobula.from_kernel(KERNEL.format(Writer(seed).statements(2)), SIGNATURE, publish=False)
    return [
        f"{name} differs for {n} rows of {c} and {steps} steps"
        for n, c, steps in CALLS
        for name in differences(
            op, [*map(np.random.default_rng(seed).random, [(n, c), c])], "y z dx dw", steps=steps
        )
    ]


if __name__ == "__main__":
    main(failures)
