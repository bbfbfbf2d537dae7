"""Random `__global__` functions, with shared memory, barriers, shuffles and votes.

Each one's values on a CPU are compared with the emulator's, which runs the author's text in fibers,
and its gradient with central differences. `python tests/random_cuda.py FIRST COUNT` tries many.
"""

import os
import random
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from cuda_cases import Case, inputs
from derived_cases import mismatches
from emulation import emulating

import mobula

COLUMNS = 201
START = """
const int t = threadIdx.x + blockDim.x * threadIdx.y, size = blockDim.x * blockDim.y;
const int lane = t % 32;
x += blockIdx.x * c, y += blockIdx.x * c;
__shared__ T tile[96], one;
T a = x[t % c], b = w[(t + blockIdx.x) % c], v[2] = {a * b, T(0.5)};
tile[t] = b;
if (t == 0) one = a;
__syncthreads();
"""


class Writer:
    """No thread reads what another writes before the next barrier, so each result is definite."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.block = self.pick([32, 64, 96, (8, 8), (16, 2), (16, 3), (32, 3), 20])
        self.has_whole_warps = np.prod(self.block) % 32 == 0
        if self.random.random() < 0.3:  # Then only the call knows the block's width.
            width, *others = np.atleast_1d(self.block).tolist()
            self.block = (f"c - {COLUMNS - width}", *others)
        self.counters = []

    def integer(self):
        of_warp = self.pick(
            [
                "t / 32",
                "(t >> 5)",
                "33 * t / 32",
                "(t + size * blockIdx.x) / 32",
                "((t - 40) / 32 + 1)",
            ]
        )
        return self.pick(["t", "lane", "int(blockIdx.x)", "3", "t / 4", of_warp, *self.counters])

    def place(self):
        return self.pick(["a", "b", f"v[{self.integer()} % 2]"])

    def value(self, depth=1):
        index = f"({self.integer()} * {self.pick('1235')} + {self.integer()})"
        if not depth:
            reads = [f"x[{index} % c]", f"w[{index} % c]", f"tile[{index} % size]", "one"]
            return self.pick([*reads, self.place(), self.place()])
        form = self.pick(["sin({0})", "tanh({0} * {1})", "({0} + {1}) / 2", "max({0}, {1} / 3)"])
        return form.format(self.value(depth - 1), self.value(depth - 1))

    def test(self):
        return self.pick([f"{self.value(0)} > T(0.13)", f"{self.integer()} % 3 == 1", "t < 19"])

    def own(self, depth):
        """What a thread does without meeting another."""
        plain = f"{self.place()} = {self.value()};"
        if not depth:
            return self.pick([plain, f"atomicAdd(&y[{self.integer()} % c], {self.value()});"])
        first, second = self.own(depth - 1), self.own(depth - 1)
        forms = [
            f"if ({self.test()}) {{ {first} }} else {{ {second} }}",
            f"for (int j = t; j < c; j += size) {{ {first} a = sin(a + x[j]); }}",
            f"for (int j = 4 * t; j < c - 3; j += 4 * size) {{ {first} b *= cos(x[j + 3]); }}",
            f"for (int j = 0; j < 3; ++j) {{ if ({self.test()}) break; {first} }}",
        ]
        return self.pick([plain, *forms])

    def of_warp(self):
        kind, width = self.pick(["", "_up", "_down", "_xor"]), self.pick([32, 32, 8])
        source = f"{self.integer()} % {width}" if not kind else self.random.randrange(1, width)
        forms = [
            f"__shfl{kind}_sync(FULL, {self.value()}, {source}, {width})",
            f"warp_sum({self.value()}) / 16",
            f"{self.value()} * __popc(__ballot_sync(FULL, {self.test()})) / 32",
            f"__{self.pick(['any', 'all'])}_sync(FULL, {self.test()}) ? a : {self.value()}",
        ]
        return f"{{ const T e = {self.pick(forms)}; {self.place()} = e; }}"

    def of_block(self):
        stores = [
            f"tile[(t + {self.random.randrange(9)}) % size] = e;",
            "tile[size - 1 - t] += e;",
            f"if (t == {self.random.randrange(20)}) one = e;",
            f"atomicAdd(&tile[{self.integer()} % size], e / size);",
            "for (int s = 8; s; s /= 2) { if (t < s) tile[t] += tile[t + s]; __syncthreads(); }",
            "b = sin(b + __syncthreads_count(e > T(0.13)));",
        ]
        store = self.pick(stores)
        return f"{{ const T e = {self.value()}; __syncthreads(); {store} __syncthreads(); }}"

    def statements(self, depth):
        return "\n".join(self.statement(depth) for _ in range(self.random.randint(2, 3)))

    def statement(self, depth):
        kind = self.pick(["own", "block", "block", "warp", "warp", *["loop", "branch"] * depth])
        if kind == "loop":
            self.counters.append(k := f"k{len(self.counters)}")
            body = self.statements(depth - 1)
            self.counters.pop()
            count = self.pick(["2", "blockIdx.x % 3", "c / 30"])
            return f"for (int {k} = 0; {k} < {count}; ++{k}) {{ {body} }}"
        if kind == "branch":
            test = self.pick(["blockIdx.x % 2", "x[1] > 0", f"__syncthreads_or({self.test()})"])
            return f"if ({test}) {{ {self.statements(depth - 1)} }}"
        if kind == "warp" and self.has_whole_warps:
            mask = self.pick(["", "", "if (t < 32)", "if (t / 32 != blockIdx.x % 2)"])
            return f"{mask} {self.of_warp()}"
        return self.of_block() if kind == "block" else self.own(self.random.randrange(3))

    def case(self):
        leaving = self.pick(["", "", "if (t >= 32 && blockIdx.x % 2) return;"])
        parts = [START, self.statements(2), leaving, self.statements(1)]
        end = "atomicAdd(&y[t % c], a * b + v[0] - v[1] * tile[t] + one);"
        return Case("\n".join([*parts, end]), None, block=self.block)


def emulated(op, *arrays):
    """What the author's own text gives."""
    with emulating() as cupy, mobula.config.TempConfig(REWRITE_KERNELS=False):
        return op(*map(cupy.asarray, arrays)).get()


def failures(seed):
    op, arrays = Writer(seed).case().operator(), inputs(7 + seed % 2, COLUMNS)
    with mobula.config.TempConfig(MIN_PARALLEL_WORK=0):
        expected = emulated(op, *arrays)
        for dtype, tolerance in (("f8", 1e-9), ("f4", 1e-3 + 1e-4 * np.abs(expected).max())):
            found = op(*(x.astype(dtype) for x in arrays))
            if (error := np.abs(found - expected).max()) > tolerance:
                return [f"The values in {dtype} differ by {error}."]
        return mismatches(op, arrays)


def report(seed):
    try:
        return failures(seed)[:2]
    except Exception as error:
        return f"{type(error).__name__}: {str(error)[:600]}"


if __name__ == "__main__":
    os.environ["MOBULA_VERIFY_IR"] = "1"
    first, count = map(int, sys.argv[1:])
    seeds = range(first, first + count)
    with ProcessPoolExecutor() as pool:
        for seed, problem in zip(seeds, pool.map(report, seeds), strict=True):
            if problem or seed % 50 == 49:
                print(seed, problem or "reached", flush=True)
