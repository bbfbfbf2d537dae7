"""Random kernels that go along rows, whose iterations a GPU's threads can share.

Each one's values and gradients in the emulator are compared with those on a CPU. The choice of
columns is random too. `python tests/random_rows.py FIRST COUNT` tries many.
"""

import os
import random
import sys
from unittest import mock

import numpy as np
from emulation import emulating

import mobula
from mobula_ops._compiler.targets.warps import choosing, spreading

SIGNATURE = "x[n, c], w[c], s[n] -> y[n, c], z[n], h[n, 3, c], g[c]"
KERNEL = """
template <typename T>
MOBULA_KERNEL rows_kernel(int n, int c, View<const T, 2> x, const T* w, const T* s,
                          View<T, 2> y, T* z, View<T, 3> h, T* g) {{
  parfor(n, [&](int i) {{
    T a = s[i], b = 1, v[2] = {{a, 2}};
    int at = 0, r = 1, m = 0;
    {}
    z[i] += a - b + v[1] * x(i, at);
  }});
}}
"""
# One thread for each row, parts of a warp, a warp, a block, and several blocks.
SHAPES = (3, 1), (70, 3), (19, 20), (9, 100), (6, 600), (2, 2101)
_LAYERS = "3", "3", "2 + i % 2"
_RANGES = (
    *["int j = 0; j < c; ++j"] * 4,
    *("int j = 1; j < c; ++j", "int j = c - 1; j >= 0; --j", "int j = at; j < c; ++j"),
    *("int j = 0; j < c; j += 2", "int j = 0; j < c / 2; ++j", "int j = 0; j < m; ++j"),
)
_STEPS = (
    *("y(i, j) = {0};", "y(i, j) += {0};", "y(i, c - 1 - j) = {0};", "y(i, j / 2) += {0};"),
    *("y(i, j) = {0}, t += y(i, j) / c;", "t += {0} / c;", "t += {0} / c;", "z[i] += {0} / c;"),
    *("t = std::max(t, {0});", "if ({0} > t) t = {0}, k = j;", "t = t / 2 + {0};", "t = {0};"),
    *("v[j % 2] += {0} / c;", "if ({0} > T(1.4)) break; t += w[j] / c;"),
    "T u[2] = {{{0}, b}}; for (int e = 0; e < 2; ++e) u[e] *= w[j]; y(i, j) = u[j % 2];",
    *(
        "g[j] += {0} / n;",
        "g[j / 2] += {0} / n;",
        "h(i, r, j) = {0}, h(i, 0, (j + 1) % c) += w[j];",
    ),
    *["h(i, r, j) = {0};"] * 4,
)
_SINGLES = (
    *("a = sin(a + y(i, c / 2));", "y(i, at) = b;", "y(i, 0) *= a;", "z[i] = b * w[0];"),
    *("v[at % 2] = a * b;", "b = cos(z[i]);", "g[at] += a;", "if (a > T(0.9)) return;"),
)


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def term(self):
        own = ["x(i, j)", "x(i, j)", "y(i, j)", "x(i, c - 1 - j)", "x(n - 1 - i, j)", "w[j]"]
        own += ["h(i, r - 1, j)", "h(i, r - 1, (j + 1) % c)", "h(i, r - 1, c - 1 - j)"]
        others = [*own, "w[j]", "w[j / 2]", "a", "b", "s[i]", "v[j % 2]", "y(i, 0)"]
        return f"sin({self.pick(own)} * {self.pick(others)} + x(i, j))"

    def loop(self):
        step = self.pick(_STEPS).format(self.term())
        step = self.pick([step, step, f"if (x(i, j) > T(0.3)) {{ {step} }}"])
        loop = f"for ({self.pick(_RANGES)}) {{ {step} }}"
        total = self.pick(["a", "b", "h(i, r, m)", "y(i, m)"])
        return f"{{ T t = 0; int k = at; {loop} {total} += sin(t), at = k; }}"

    def statement(self):
        inner = self.pick([self.loop(), self.loop(), self.pick(_SINGLES)])
        outer = ["", "", "if (s[i] > T(0.5))", *(f"for (int r = 1; r < {x}; ++r)" for x in _LAYERS)]
        middle = self.pick(["", "", "for (int m = 0; m < std::min(c, 4); ++m)"])
        return f"{self.pick(outer)} {middle} {{ {inner} }}"

    def kernel(self):
        parts = [self.loop(), *(self.statement() for _ in range(self.random.randint(1, 4)))]
        return KERNEL.format("\n".join(self.random.sample(parts, len(parts))))


def differences(op, arrays, names, **parameters):
    """The names of the outputs and the gradients that a GPU gives otherwise than a CPU."""

    def results(given):
        outputs, pullback = mobula.vjp(op, *given, **parameters)
        return [*outputs, *pullback(outputs)]

    with mobula.config.TempConfig(USING_OPTIMIZATION=False):
        expected = results(arrays)
    with emulating() as cupy:
        triples = zip(names.split(), results(map(cupy.asarray, arrays)), expected, strict=True)
    return [name for name, a, b in triples if not np.allclose(a.get(), b, 1e-7, 1e-9)]


def failures(seed):
    op = mobula.from_kernel(Writer(seed).kernel(), SIGNATURE, publish=False)
    rng, found = random.Random(seed), []
    costs = {"_CLEARLY": 0, "_cost_as_columns": lambda _: rng.choice([0, 0, 0, 1e30])}
    with (
        mock.patch.multiple(choosing, **costs),
        mock.patch.object(spreading, "_SHORTEST_ROW", 2000),
    ):
        for n, c in SHAPES:
            arrays = [*map(np.random.default_rng(seed).random, [(n, c), c, n])]
            names = differences(op, arrays, "y z h g dx dw ds")
            found += [f"{name} differs for {n} rows of {c}" for name in names]
    return found


def main(failures):
    os.environ["MOBULA_VERIFY_IR"] = "1"
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        try:
            print(seed, failures(seed)[:3] or "passed", flush=True)
        except Exception as error:
            print(seed, f"{type(error).__name__}: {str(error)[:600]}", flush=True)


if __name__ == "__main__":
    main(failures)
