"""Writes random kernels with all that SIMD lanes must handle, and runs them against their own text.

`python tests/random_lanes.py FIRST COUNT` checks that many seeds, and prints each that fails. The
choice of loops is random too, and each batch gets another width. All numbers are small integers,
so no order of a sum can change a result.
"""

import contextlib
import ctypes
import functools
import math
import mmap
import os
import random
import sys
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import numpy as np
from derivations import readings

import mobula
from mobula_ops._compiler.request import Opaque
from mobula_ops._compiler.targets.lanes.candidates import Candidates
from mobula_ops._prebuilt.targets import SERIAL, cpu_targets

WIDTHS = [x for x in cpu_targets(only_usable=True) if not x.endswith(SERIAL)]
DTYPES = {
    **{"float": np.float32, "double": np.float64, "int": np.int32, "int64_t": np.int64},
    **{"uint8_t": np.uint8, "int16_t": np.int16, "half": np.float16, "bool": np.bool_},
}
KERNEL = """
#line 1
static MOBULA_KERNEL seed{seed}_kernel(int64_t n, int c, int w, const {element}* x,
    View<const {number}, 2> m, const int* index, {element}* y, View<{number}, 2> z,
    {number}* bins, double* totals) {{
  using T = {number};
  {body}
}}
"""


class Writer:
    """`x` has 4 n + 4 elements, `m` and `z` have n rows of c, and `y` has 3 n."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick, self.count = self.random.choice, 0
        self.element = self.pick([*DTYPES, "float", "float"])
        self.number = self.pick(["float", "float", "double", "int", "int64_t"])
        # What is in scope. No integer is negative, and each column is below c.
        self.variables, self.integers, self.columns = [], [], []

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def chance(self, p):
        return self.random.random() < p

    def integer(self):
        own = [*self.integers, *self.columns, "index[i]", "(i / w)", "(i % w)", "(i / w % 3)", "2"]
        a, b = self.pick(own), self.pick(own)
        mixed = [f"({a} + {b})", f"({a} / ({b} + 1))", f"({a} >> ({b} & 3))", f"({a} / 3)"]
        wrapped = [f"((unsigned({a}) * 2654435761u) >> 28)", f"uint8_t({a} * 37)", f"int({a})"]
        return self.pick([a, a, self.pick(mixed), self.pick(wrapped)])

    def column(self):
        return self.pick([*self.columns * 3, "0", "c - 1", f"{self.integer()} % c"])

    def position(self):
        """An index of `x`. A few of these stray."""
        k, kind = self.pick("0123"), self.pick(["int", "unsigned", "int64_t"])
        regular = ["i", f"i + {k}", f"{self.pick('234')} * i + {k}", "n - 1 - i", f"{kind}(i + 1)"]
        flat = ["i / w * w + i % w", "i - i / w * w", "i / w", "i - i % w", "i / 2", "i * (c & 3)"]
        others = [f"std::max<int64_t>(i - {k}, 0)", f"index[i] + {k}", f"2 * index[i] + {k}"]
        others += [f"{self.integer()} % n", f"int(i * 0.7f) + {k}"]
        stray = f"i + 6 * {self.integer()} - 1"
        return stray if self.chance(0.01) else self.pick(self.pick([regular, flat, others]))

    def place(self):
        own = [f"v[{self.integer()} % 3]", "v[1]", f"wide[{self.integer()} % 20]"]
        return self.pick([*self.variables * 2, *own])

    def value(self, depth=2):
        if depth == 0 or self.chance(0.25):
            row = self.pick(["i", "i", "i / w", "index[i]"])
            loads = [f"T(x[{self.position()}])", f"m({row}, {self.column()})"]
            return self.pick([*loads * 2, self.place(), self.place(), f"T({self.integer()} % 9)"])
        a, b = self.value(depth - 1), self.value(depth - 1)
        pairs = f"T(x[2 * index[i]]) - T(x[2 * index[i] + 1]) + {a}"
        step, (j, k) = self.pick("234"), self.random.sample(range(5), 2)
        pairs = self.pick([pairs, f"T(x[{step} * i + {j}]) - T(x[{step} * i + {k}]) + {a}"])
        return self.pick(
            [
                *(f"({a} + {b})", f"({a} - {b})", f"({a} * {b})", f"math::abs({a})", f"({pairs})"),
                *(f"math::max({a}, {b})", f"std::min<T>({a}, {b})", f"T(std::floor({a} / 2.0))"),
                f"({self.condition()} ? {a} : {b})",
                f"(i > 0 ? T(x[i - 1]) : {a})",
            ]
        )

    def small(self):
        return f"T(int({self.value()}) % 8)"

    def condition(self):
        tests = [
            f"{self.value(0)} {self.pick(['<', '>', '>=', '==', '!='])} {self.value(0)}",
            f"{self.integer()} % 3 == 1",
            self.pick(["c > 9", "i + 2 < n", "w == 5", "index[i] == 7"]),
        ]
        a, b = self.pick(tests), self.pick(tests)
        return self.pick([a, a, f"({a} && {b})", f"({a} || !({b}))", f"(({a}) != ({b}))"])

    def block(self, depth, jumps):
        variables, count = [*self.variables], self.random.randint(1, 3)
        text = "\n".join(self.statement(depth, jumps) for _ in range(count))
        self.variables = variables
        return f"{{ {text} }}"

    def statement(self, depth, jumps):
        if depth and self.chance(0.5):
            return self.pick([self.loop, self.branch, self.row])(depth - 1, jumps)
        value, place = self.small(), self.place()
        if self.chance(0.1):
            self.variables.append(self.name("t"))
            return f"T {self.variables[-1]} = {value};"
        return self.pick(
            [
                *[f"{place} = {value};"] * 4,
                f"z(i, {self.column()}) {self.pick(['=', '+='])} {value};",
                f"y[{self.output}] = {self.element}(math::abs({value}));",
                self.pick([self.record(), "for (int j = 0; j < c; ++j) z(i, j) = 3;"]),
                f"bins[{self.pick([self.integer() + ' % 5', '1'])}] += {value};",
                self.pick([f"total += {value};", f"most = std::max(most, double({value}));"]),
                f"if ({self.condition()}) {self.pick(jumps)};",
                f"CHECK({self.value(0)} < 7 || i < 40) << i;" if self.chance(0.2) else ";",
            ]
        )

    def record(self):
        """Writes all the fields of an iteration's record, if it has one."""
        size = {"3 * i + 1": 3, "2 * i": 2}.get(self.output, 0)
        fields, sign = self.random.sample(range(size), size), self.pick(["=", "=", "+="])
        values = (f"{self.element}(math::abs({self.small()}))" for _ in fields)
        return "".join(f"y[{size} * i + {k}] {sign} {next(values)};" for k in fields)

    def branch(self, depth, jumps):
        otherwise = self.pick(["", f"else {self.block(depth, jumps)}"])
        return f"if ({self.condition()}) {self.block(depth, jumps)} {otherwise}"

    def loop(self, depth, jumps):
        k, kind = self.name("k"), self.pick(["int", "int64_t"])
        start = self.pick(["0", "0", "1", "i", f"{self.integer()} % 3"])
        stop = self.pick(["3", "w % 4", f"{start} + 2", f"{self.integer()} % 5"])
        test = self.condition()
        self.integers.append(k)
        body = self.block(depth, [*jumps, "break", "continue"] if self.chance(0.5) else jumps)
        self.integers.pop()
        return self.pick(
            [
                *[f"for ({kind} {k} = {start}; {k} < {kind}({stop}); ++{k}) {body}"] * 2,
                f"for ({kind} {k} = {kind}({stop}) - 1; {k} >= {kind}({start}); {k}--) {body}",
                f"{{ int {k} = 0; while ({k}++ < int({stop}) && ({test})) {body} }}",
                f"{{ int {k} = 0; do {body} while (++{k} < int({stop})); }}",
            ]
        )

    def row(self, depth, jumps):
        """A loop along a row, which can have the lanes itself."""
        j, result = self.name("j"), self.pick(self.variables)
        self.columns.append(j)
        term, test = self.small(), self.condition()
        self.columns.pop()
        steps = [
            *("s += {};", "s = math::max(s, {});", "s = s > {0} ? s : {0};", "z(i, J) = {};"),
            *("if ({0} > s) s = {0}, at = J;", "if ({0} <= s) s = {0}, at = J;", "s = {}, at = J;"),
            *("z(i, J) = {}, s += z(i, J);", "bins[J % 5] += {};", "at += {} > 1;"),
        ]
        step = self.pick(steps).format(term).replace("J", j)
        step = f"if ({test}) {{ {step} }}" if self.chance(0.3) else step
        header = f"for ({self.pick(['int', 'int64_t'])} {j} = {self.pick('001')}; {j} < c; ++{j})"
        end = f"{result} = T((int(s) + at) % 8);"
        return f"{{ T s = 1; int at = -1;\n {header} {{ {step} }} {end} }}"

    def kernel(self, seed):
        self.variables, self.integers = ["a", "b"], ["i"]
        self.output = self.pick(["i", "i", "3 * i + 1", "2 * i", "n - 1 - i", "i * (c % 3 + 1)"])
        body = "\n".join(self.statement(2, ["return"]) for _ in range(self.random.randint(1, 3)))
        end = self.pick(["z(i, 0) += a - b + v[1];", "if (a > best) best = a, winner = i;"])
        wide = self.pick(["[20] = {3}", "[20] = {3}", "[20 + c]", "[20 + index[i] % 3]"])
        text = f"""double total = 0, most = -9; T best = -9; int winner = -1;
            parfor(n, [&](ourIndex i) {{
              T a = T(x[i]), b = 1, v[3] = {{a, 2}}, wide{wide};
              {body} {end}
            }});
            totals[0] = total, totals[1] = most, totals[2] = best, totals[3] = winner;"""
        text = text.replace("ourIndex", self.pick(["int", "int64_t"]))
        return KERNEL.format(seed=seed, element=self.element, number=self.number, body=text)


def fenced(array, at_end):
    """A copy with a page that may not be touched just after it, or just before it."""
    page, pages = mmap.PAGESIZE, math.ceil(array.nbytes / mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * page), np.uint8)
    for k in (0, pages + 1):
        assert (
            ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + k * page), page, 0) == 0
        )
    start = (pages + 1) * page - array.nbytes if at_end else page
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def outcome(kernel, writer, n, c, w, has_fences=True):
    """The kernel's results, or None if it raises."""
    rng, element, number = np.random.default_rng(n), DTYPES[writer.element], DTYPES[writer.number]
    arrays = [
        rng.integers(0, 8, 4 * n + 4).astype(element),
        rng.integers(-7, 8, (n, c)).astype(number),
        rng.integers(0, n, n).astype(np.int32),
        *(np.ones(3 * n, element), np.ones((n, c), number), np.ones(5, number), np.ones(4)),
    ]
    if has_fences:
        arrays = [fenced(x, at_end=n % 3) for x in arrays]
    else:  # The author's text also makes the stray loads whose values are never used.
        arrays[0] = np.pad(arrays[0], 1 << 14)[1 << 14 :]
    try:
        kernel(n, c, w, *arrays)
    except mobula.KernelError:
        return None
    return [x.tolist() for x in arrays[3:]]


@contextlib.contextmanager
def random_choices(seed):
    """Each way to put a loop in lanes seems either free or very dear."""
    rng = random.Random(seed)
    draw = functools.cache(lambda loop, is_in_runs: rng.choice([1e-9, 1e-9, 1e30]))
    with mock.patch.object(Candidates, "cost", lambda _, x, counts: draw(x.loop, bool(x.runs))):
        yield


def failures(seeds, width):
    """What is wrong with each seed's kernel. Also gives how many have lanes."""
    writers = {seed: Writer(seed) for seed in seeds}
    source = "".join(writer.kernel(seed) for seed, writer in writers.items())
    kernels = mobula.load_source(source, flags=[f"-march={width}"])
    with readings() as read, random_choices(seeds[0]):
        getattr(kernels, f"seed{seeds[0]}").build("cpu")
    pairs = [*zip(seeds, read, strict=True)]
    found = {seed: f"opaque: {x.reason}" for seed, x in pairs if isinstance(x, Opaque)}
    for seed, writer in writers.items():
        kernel, rng = getattr(kernels, f"seed{seed}"), random.Random(seed)
        for n in [*range(2, 18), *rng.sample(range(18, 150), 8)]:
            lengths = (
                n,
                rng.choice([1, 2 + n % 3, 16 + n % 16, 64 + n]),
                rng.choice([1, 5, 16, 19, 70]),
            )
            # A scalar build checks raw pointers, which the author's text does not.
            with mobula.config.TempConfig(USING_OPTIMIZATION=False):
                expected = outcome(kernel, writer, *lengths)
                with mobula.config.TempConfig(REWRITE_KERNELS=False):
                    text = expected and outcome(kernel, writer, *lengths, has_fences=False)
            with mobula.config.TempConfig(HOST_NUM_THREADS=1 + n % 2, MIN_PARALLEL_WORK=0):
                if outcome(kernel, writer, *lengths) != text:
                    found[seed] = f"n, c, w = {lengths}, for {width}"
    return found, sum("lanes::" in getattr(x, "text", "") for _, x in pairs)


def check(seeds, size=20):
    batches = [seeds[k : k + size] for k in range(0, len(seeds), size)]
    widths = [WIDTHS[max(batch[0] // size % 4 - 1, 0) % len(WIDTHS)] for batch in batches]
    with ProcessPoolExecutor(int(os.environ.get("WORKERS", 2))) as pool:
        for batch, (found, count) in zip(batches, pool.map(failures, batches, widths), strict=True):
            for seed, problem in [*found.items(), (batch[-1], f"reached, {count} with lanes")]:
                print(seed, problem, flush=True)


if __name__ == "__main__":
    os.environ["MOBULA_VERIFY_IR"] = "1"
    first, count = map(int, sys.argv[1:])
    check(range(first, first + count))
