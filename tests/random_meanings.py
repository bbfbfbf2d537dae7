"""Writes random kernels that stray, race or lack barriers, and tests that they mean what they say.

The reference shares no code with the toolkit. It is the kernel's text on one thread, in a program
that is built with AddressSanitizer and UBSan. Each call must give the same values, or raise an
error just where that program reports one. `python tests/random_meanings.py FIRST COUNT` prints each
seed that fails. With `gpu` before the numbers, the kernels run in the emulator.
"""

import functools
import os
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from derivations import readings
from emulation import emulating

import mobula
from mobula_ops._compiler.request import Opaque
from mobula_ops._kernels import reports

THREADS = (1, 2, 5, 32)
CALLS = 6
KERNEL = """
static MOBULA_KERNEL seed{seed}_kernel({I} n, {I} c, {I} shift, const double* x,
    View<const double, 2> v, const int* ids, double* y, View<double, 2> z, double* totals) {{
  using I = {I};
  {body}
}}
"""
# Each call runs in a child process, and prints its results or "error".
REFERENCE = """
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#define MOBULA_KERNEL void
template <typename T, int N>
struct View {
  T* start;
  int64_t lengths[2];
  int64_t shape(int axis) const { return lengths[axis]; }
  T& operator()(int64_t i, int64_t j) const {
    if (i < 0 || i >= lengths[0] || j < 0 || j >= lengths[1]) _exit(1);
    return start[i * lengths[1] + j];
  }
};
template <typename Body>
void parfor(int64_t n, Body body) { for (int64_t i = 0; i < n; ++i) body(i); }
void atomic_add(double value, double* address) { *address += value; }
KERNELS
long next() { long x; if (scanf("%ld", &x) != 1) _exit(0); return x; }
template <typename T>
T* array(long size) {
  T* const made = new T[size + (size == 0)];
  for (long k = 0; k < size; ++k) made[k] = next();
  if (size == 0) delete[] made;  // The sanitiser then reports any access.
  return made;
}
int main() {
  while (true) {
    const long seed = next(), n = next(), c = next(), shift = next();
    long s[8];
    for (long& length : s) length = next();
    const double *x = array<double>(s[0]), *v = array<double>(s[1] * s[2]);
    const int* ids = array<int>(s[3]);
    double *y = array<double>(s[4]), *z = array<double>(s[5] * s[6]), *t = array<double>(s[7]);
    if (fork() == 0) {
      const View<const double, 2> v_view{v, {s[1], s[2]}};
      const View<double, 2> z_view{z, {s[5], s[6]}};
      CALLS
      for (long k = 0; k < s[4]; ++k) printf("%.17g ", y[k]);
      for (long k = 0; k < s[5] * s[6]; ++k) printf("%.17g ", z[k]);
      for (long k = 0; k < s[7]; ++k) printf("%.17g ", t[k]);
      fflush(stdout), _exit(0);
    }
    int status;
    wait(&status), puts(status ? "error" : ""), fflush(stdout);
  }
}
"""
CALL = "if (seed == {0}) seed{0}_kernel(n, c, shift, x, v_view, ids, y, z_view, t);"


class Writer:
    """Every value that a kernel loads reaches a result, so no compiler may leave the load out."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.is_risky = self.random.random() < 0.5
        self.count = 0

    def row(self):
        """An index that is usually below n."""
        safe = [*"ii", "ids[i]", "(i + 1) % n", "n - 1 - i", "i / 2", "std::min<I>(i + 2, n - 1)"]
        safe += ["((i - shift) % n + n) % n", "(i == 0 ? n - 1 : i - 1)", "(i & 6)"]
        risky = ["i + shift", "i - 1", "ids[i] + 1", "i * shift", "i % shift", "ids[ids[i]]"]
        return self.pick(safe + risky * (self.is_risky and self.random.random() < 0.4))

    def term(self, others=()):
        j = self.pick(["0", "c - 1", "i % c", "c / 2"])
        return self.pick(
            [f"x[{self.row()}]", f"v({self.row()}, {j})", f"x[({self.row()}) / c]", *others]
        )

    def value(self, others=()):
        """Statements that leave a small whole number in `t`."""
        text = f"double t = {self.term(others)};"
        for _ in range(self.random.randint(0, 2)):
            step = self.pick(["i + j - shift", "i * 2 - j", "ids[i] + j", "i + j * shift"])
            end = self.pick(["c", "3", "v.shape(1)"])
            text += self.pick(
                [
                    f"t += {self.term(others)};",
                    f"if (i % 3 == 1) t -= {self.term(others)};",
                    f"for (I j = 0; j < c; ++j) t += v({self.row()}, j);",
                    f"for (I j = c - 1; j >= 0; j -= 2) t += (&v(i, 0))[j + {self.is_risky:d}];",
                    f"for (I j = 0; j < {end}; ++j) {{ const I m = {step}; "
                    "if (m < 0 || m >= n) continue; t += x[m]; }",
                    "for (I j = 0; j < c; ++j) { t += v(i, j); if (t > 4) break; }",
                    f"{{ double a[4] = {{t, 1, 2, 3}};"
                    f"t += a[({self.row()}) % {4 + self.is_risky}]; }}",
                ]
            )
        return text

    def loop(self, body, others=()):
        start = self.pick(["", "", "if (i % 4 == 3) return;"])
        return f"parfor(n, [&](I i) {{ {start} {self.value(others)} {body} }});"

    def phase(self):
        self.count += 1
        name, total = f"kept{self.count}", f"totals[{self.random.randrange(3)}]"
        of_y, of_z = [f"y[{self.row()}]"] * 3, [f"z({self.row()}, 0)"] * 3
        extreme = self.pick(["std::max", "std::min"])
        return self.pick(
            [
                lambda: self.loop("y[i] += t;", of_z),
                lambda: self.loop("for (I j = 0; j < c; ++j) z(i, j) += t + j;", of_y),
                lambda: (
                    "parfor(n * c, [&](I k) { const I i = k / c, j = k % c; "
                    f"{self.value(of_y)} z(i, j) -= t; }});"
                ),
                # Captured reductions.
                lambda: f"double {name} = 1; {self.loop(f'{name} += t;', of_y)} {total} += {name};",
                lambda: (
                    f"double {name} = 0; {self.loop(f'{name} = {extreme}({name}, t);', of_z)}"
                    + self.loop(f"y[i] += t - {name};")
                ),
                lambda: (
                    f"double {name} = -99; I at{name} = -1;"
                    + self.loop(f"if (t > {name}) {name} = t, at{name} = i;")
                    + f"{total} += {name} + at{name};"
                ),
                lambda: (
                    f"double {name}[3] = {{}}; {self.loop(f'{name}[i % 3] += t;')}"
                    f"{total} += {name}[0] - {name}[1] + 2 * {name}[2];"
                ),
                # Updates that meet.
                lambda: self.loop(f"y[{self.row()}] += t;", of_z),
                lambda: self.loop(f"const I k = {self.row()}; y[k] = y[k] + t;"),
                lambda: self.loop(f"atomic_add(t, &z({self.row()}, 0));", of_y),
                lambda: self.loop(f"{total} += t;", of_y),
                lambda: self.loop(
                    f"const I k = {self.row()}; y[k] = {extreme}(y[k], t); z(i, 0) += t;"
                ),
                # Hoisted scratch.
                lambda: (
                    f"double {name}[2];"
                    + self.loop(f"{name}[0] = t; {name}[1] = x[i]; y[i] += {name}[i % 2] + t;")
                ),
                # Dependences, and effects outside any parfor.
                lambda: self.loop("y[i] += t + (i > 0 ? y[i - 1] / 2 : 0);"),
                lambda: f"for (I i = 0; i < n; ++i) {{ {self.value(of_z)} y[i] += t; }}",
                lambda: (
                    "for (int step = 0; step < 2; ++step) {"
                    + self.loop("z(i, 0) += t;", of_y)
                    + self.loop("y[i] -= t;", of_z)
                    + "}"
                ),
            ]
        )()

    def kernel(self, seed):
        body = "\n  ".join(self.phase() for _ in range(self.random.randint(1, 3)))
        return KERNEL.format(seed=seed, I=self.pick(["int", "int64_t"]), body=body)


def arguments(seed, call):
    """In half of the calls, some array is too short or some number is bad."""
    rng = np.random.default_rng([seed, call])
    n, c = int(rng.choice([1, 7, 40, 67, 600])), int(rng.integers(1, 7))
    shift = int(rng.choice([0, 1, 1, 2, -1, 2**30] if call % 2 else [0, 1, 2]))

    def array(*shape):
        changes = rng.choice([0] * 10 + [1, 2] + [-1] * (call % 2), len(shape))
        return rng.integers(-3, 4, shape + changes).astype(float)

    ids = rng.integers(0, n, len(array(n)), np.int32)
    if call % 2 and len(ids) and rng.random() < 0.3:
        ids[rng.integers(len(ids))] = rng.choice([-1, n, n + 3])
    return n, c, shift, array(n), array(n, c), ids, array(n), array(n, c), array(3)


def expected_results(texts):
    """For each call of each kernel, all that it writes, or None if a sanitizer reports it."""
    calls = [(seed, call) for seed in texts for call in range(CALLS)]
    numbers = []
    for seed, call in calls:
        n, c, shift, *arrays = arguments(seed, call)
        numbers += [seed, n, c, shift, *(length for x in arrays for length in x.shape)]
        numbers += [int(element) for x in arrays for element in x.flat]
    source = REFERENCE.replace("KERNELS", "".join(texts.values()))
    source = source.replace("CALLS", "\n".join(map(CALL.format, texts)))
    flags = ["-std=c++17", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-w"]
    options = "symbolize=0:detect_leaks=0:redzone=2048:fast_unwind_on_fatal=1:print_legend=0"
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "reference")
        command = ["g++", *flags, "-x", "c++", "-", "-o", program]
        subprocess.run(command, input=source, text=True, check=True)
        lines = subprocess.run(
            [program],
            input=" ".join(map(str, numbers)),
            env={"ASAN_OPTIONS": options},
            text=True,
            capture_output=True,
            check=True,
        ).stdout.splitlines()
    results = (None if "error" in x else np.array(x.split(), float) for x in lines)
    return dict(zip(calls, results, strict=True))


def result(kernel, given, threads):
    try:
        with mobula.config.TempConfig(HOST_NUM_THREADS=threads, MIN_PARALLEL_WORK=0):
            kernel(*given)
    except mobula.KernelError as error:
        return str(error)
    return np.concatenate([x.ravel() for x in given[-3:]])


def emulated_result(kernel, given, threads):
    with emulating() as cupy:
        arrays = [*map(cupy.asarray, given[3:])]
        try:
            kernel(*given[:3], *arrays)
            reports.raise_pending()
        except mobula.KernelError as error:
            return str(error)
    return np.concatenate([x.get().ravel() for x in arrays[-3:]])


def failures(seeds, is_emulated=False):
    """What is wrong with each seed's kernel, and how many calls had and had not an error."""
    texts = {seed: Writer(seed).kernel(seed) for seed in seeds}
    kernels = mobula.load_source("#include <algorithm>\n" + "".join(texts.values()))
    with readings() as read:
        getattr(kernels, f"seed{seeds[0]}").build("cpu")
    pairs = zip(seeds, read, strict=True)
    found = {seed: f"opaque: {x.reason}" for seed, x in pairs if isinstance(x, Opaque)}
    expectations = expected_results(texts)
    for (seed, call), expected in expectations.items():
        for threads in THREADS[:1] if is_emulated else THREADS:
            run = emulated_result if is_emulated else result
            given = run(getattr(kernels, f"seed{seed}"), arguments(seed, call), threads)
            if isinstance(given, str) or expected is None:
                agree = isinstance(given, str) and expected is None
            else:
                agree = np.allclose(given, expected, rtol=1e-12, atol=1e-9)
            if not agree:
                found.setdefault(seed, f"{call=}, {threads=}: {given}, and not {expected}")
    errors = sum(x is None for x in expectations.values())
    return found, errors, len(expectations) - errors


if __name__ == "__main__":
    os.environ["MOBULA_VERIFY_IR"] = "1"
    first, count = map(int, sys.argv[-2:])
    check = functools.partial(failures, is_emulated="gpu" in sys.argv)
    batches = [range(k, min(k + 25, first + count)) for k in range(first, first + count, 25)]
    with ProcessPoolExecutor() as pool:
        for batch, (found, *counts) in zip(batches, pool.map(check, batches), strict=True):
            for seed, problem in found.items():
                print(seed, problem[:400])
            print(
                "Reached {}: {} calls failed as they should, and {} ran.".format(
                    batch[-1], *counts
                ),
                flush=True,
            )
