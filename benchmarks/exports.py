"""An export's operators beside the toolkit's own, and how long an export takes."""

from __future__ import annotations

import functools
import importlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from timing import Row, against_best, median_seconds

import mobula
from mobula_ops._prebuilt.targets import cpu_targets

SOURCES = {
    "Scale": '''mobula.from_kernel("""template <typename T>
        MOBULA_KERNEL scale_kernel(int64_t n, int64_t c, const T* x, const T* w, T* y) {
          parfor(n, [&](int64_t i) {
            for (int64_t j = 0; j < c; ++j) y[i * c + j] = x[i * c + j] * w[j];
          });
        }""", "x[*n, c], w[c] -> y[*n, c]")''',
    "Swish": '''mobula.elementwise("""template <typename T>
        MOBULA_DEVICE T swish(T x, T beta) { return x / (1 + exp(-beta * x)); }""")''',
}
ROWS, COLUMNS = 4096, 1024
# Each operator's second argument.
LARGE = {
    "scale": ("scale", (COLUMNS,)),
    "LayerNorm": ("LayerNorm", (COLUMNS,)),
    "a formula with a number": ("swish", 1.5),
    "a formula with two arrays": ("swish", (ROWS, COLUMNS)),
    "a formula that broadcasts": ("swish", (COLUMNS,)),
}
_FOLDER = tempfile.TemporaryDirectory()


def export(*words: str, **variables: str) -> None:
    for name, text in SOURCES.items():
        Path(_FOLDER.name, name).mkdir(exist_ok=True)
        Path(_FOLDER.name, name, f"{name}.py").write_text(f"import mobula\n{text}")
    options = "--dtypes=float32", f"--cpu={cpu_targets(only_usable=True)[0]}"
    command = [sys.executable, "-m", "mobula", "export", *words, *options]
    subprocess.check_output(command, cwd=_FOLDER.name, env=os.environ | variables)


@functools.cache
def package() -> Any:
    export(*SOURCES, "LayerNorm", "-o", "shipped")
    for name in SOURCES:
        mobula.op.load(name, _FOLDER.name)
    sys.path.append(_FOLDER.name)
    return importlib.import_module("shipped")


def large(operator: str, second: Any, with_backward: bool, name: str) -> Row:
    x, dy = torch.randn(2, ROWS, COLUMNS)
    inputs = [x, torch.randn(second) if isinstance(second, tuple) else second]
    leaves = [z.requires_grad_(with_backward) for z in inputs if torch.is_tensor(z)]

    def run(module: Any) -> Any:
        y = getattr(module, operator)(*inputs)
        return torch.autograd.grad(y, leaves, dy) if with_backward else y

    runs = {"ours": package(), "the toolkit": mobula.op}
    runs = {key: functools.partial(run, module) for key, module in runs.items()}
    torch.testing.assert_close(*(x() for x in runs.values()), rtol=1e-3, atol=1e-3)
    return against_best(name, median_seconds(runs, rounds=101), 1 / 1.05)


def small(choose: Callable[[Any], Any], target: float | None, name: str) -> Row:
    x, w = torch.randn(4, 8), torch.randn(8)
    functions = {"ours": choose(package()), "torch.mul": torch.mul}
    torch.testing.assert_close(*(function(x, w) for function in functions.values()))

    def repeat(function: Any) -> None:
        for _ in range(1000):
            function(x, w)

    times = median_seconds({key: functools.partial(repeat, x) for key, x in functions.items()})
    return against_best(name, {key: x / 1000 for key, x in times.items()}, target)


def cold(folder: str, name: str) -> Row:
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        export(folder, "-o", "cold", MOBULA_CACHE_DIR=cache)
        return Row(name, time.perf_counter() - start, "the limit", 10, 1)


CASES = {
    **{
        f"Exported: {title}{', with backward' * flag}": functools.partial(large, *case, flag)
        for title, case in LARGE.items()
        for flag in (False, True)
    },
    "Exported: a small call through torch.ops": functools.partial(
        small, lambda _: torch.ops.shipped.scale.default, 1 / 1.5
    ),
    "Exported: the same without autograd": functools.partial(
        small, lambda _: torch.ops.shipped.scale_no_grad.default, 1 / 1.5
    ),
    "Exported: the same through the package": functools.partial(small, lambda x: x.scale, None),
    "Exporting a kernel": functools.partial(cold, "Scale"),
    "Exporting a formula": functools.partial(cold, "Swish"),
}


def measure(is_chosen: Callable[[str], bool]) -> Iterator[Row]:
    for name in filter(is_chosen, CASES):
        yield CASES[name](name)
