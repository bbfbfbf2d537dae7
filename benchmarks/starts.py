"""How long a new process takes to its first result. Each times itself, from before its imports."""

from __future__ import annotations

import functools
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from timing import Row

SCRIPT = """
import sys, time
start = time.perf_counter()
import {imports}
imported = time.perf_counter()
{work}
end = time.perf_counter()
print(end - start, end - imported)
"""
CALL = """
import sources
a, out = {0}.arange(16, dtype={0}.float32), {0}.zeros(16, dtype={0}.float32)
{1}a, a, out)
assert out[5] == 25
"""


def script(imports: str, array_module: str, call: str) -> str:
    return SCRIPT.format(imports=imports, work=CALL.format(array_module, call))


# Each is given a folder, and a text that makes a source new.
OURS = script("numpy, mobula", "numpy", "mobula.load_source(sources.MUL + sys.argv[2]).mul(16, ")
NUMBA = script("numpy, numba", "numpy", "numba.njit(sources.python_mul(range))(")
TVM = script("numpy, tvm_ffi.cpp", "numpy", "sources.tvm_mul(sys.argv[1])(")
TORCH = script("torch.utils.cpp_extension", "torch", "sources.torch_mul(sys.argv[1])(")
GRADIENT = """
import sources
x, w, b = (torch.randn(shape, requires_grad=True) for shape in ((64, 1024), 1024, 1024))
{}(x, w, b).sum().backward()
assert b.grad[5] == 64
"""
DERIVED = SCRIPT.format(
    imports="torch, mobula",
    work=GRADIENT.format(
        'mobula.from_kernel(sources.FULL_LAYER_NORM, "x[n, c], w[c], b[c] -> y[n, c]")'
    ),
)
COMPILED = SCRIPT.format(imports="torch", work=GRADIENT.format("torch.compile(sources.layer_norm)"))
NUMPY = SCRIPT.format(imports="numpy", work="")

_numbers = itertools.count()


def seconds(text: str, cache: str | None, is_new: bool = True) -> list[float]:
    """With the imports, and without. None is for an empty cache."""
    with tempfile.TemporaryDirectory() as folder:
        variables = {**os.environ, "XDG_CACHE_HOME": cache or folder}
        variables |= {"MOBULA_CACHE_DIR": "", "PYTHONDONTWRITEBYTECODE": ""}
        variables["TMPDIR"] = folder  # torch.compile keeps its caches there.
        command = [sys.executable, "-c", text, folder, f"// {next(_numbers) * is_new}"]
        printed = subprocess.check_output(command, env=variables, cwd=Path(__file__).parent)
    return [*map(float, printed.split()[-2:])]


@functools.cache
def once(text: str) -> float:
    return seconds(text, None)[1]


def medians(runs: Mapping[str, Callable[[], list[float]]], rounds: int) -> dict[str, list[float]]:
    found = [{name: run() for name, run in runs.items()} for _ in range(rounds)]
    return {name: [statistics.median(r[name][k] for r in found) for k in (0, 1)] for name in runs}


def measure(is_chosen: Callable[[str], bool]) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as cache:
        seconds(OURS, cache, is_new=False)
        if is_chosen(name := "First call of a new kernel"):
            for _ in range(5):  # A cache that is in regular use has precompiled headers.
                seconds(OURS, cache)
            runs = {
                "ours": lambda: seconds(OURS, cache),
                "empty": lambda: seconds(OURS, None),
                "Numba": lambda: seconds(NUMBA, cache),
            }
            times = medians(runs, 11)
            for k, title in enumerate((f"{name}, with imports", f"{name}, after imports")):
                yield Row(title, times["ours"][k], "Numba", times["Numba"][k], 1.5)
            yield Row(f"{title}, empty cache", times["empty"][1], "Numba", times["Numba"][1], None)
            for peer, text in (("tvm-ffi", TVM), ("torch `load_inline`", TORCH)):
                yield Row(title, times["ours"][1], peer, once(text), None)
        if is_chosen(name := "Derived LayerNorm, from source to first gradient, empty caches"):
            runs = {"ours": lambda: seconds(DERIVED, None), "peer": lambda: seconds(COMPILED, None)}
            times = medians(runs, 1)
            yield Row(name, times["ours"][1], "`torch.compile`", times["peer"][1], 3)
        if is_chosen(name := "Import, load and call, warm cache"):
            runs = {
                "ours": lambda: seconds(OURS, cache, is_new=False),
                "numpy": lambda: seconds(NUMPY, cache),
            }
            times = medians(runs, 31)
            yield Row(name, times["ours"][0], "`import numpy`", times["numpy"][0], 1 / 1.5)
