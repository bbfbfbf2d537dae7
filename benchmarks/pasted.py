"""`__global__` functions on one CPU thread, against `parfor` and against fibers."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from timing import Row, against_best, median_seconds

import mobula

HERE = Path(__file__)
EMULATOR = HERE.parents[1] / "tests/emulator"


class Case(NamedTuple):
    numbers: tuple[int, ...]
    # Of the inputs, and last of the output.
    shapes: tuple[Any, ...]
    grid: Any
    block: Any
    reference: Callable[..., Any] | None = None


INDEPENDENT = {
    "swish": Case((10**6,), (10**6, 10**6), 3907, 256),
    "biased": Case((1000, 1000), ((1000, 1000), 1000, (1000, 1000)), 128, 256),
    "laplace": Case((1000, 1000), ((1000, 1000),) * 2, (32, 125), (32, 8)),
    "nearest": Case((4000, 1000), ((4000, 3), (1000, 3), 4000), 32, 128),
}
TOGETHER = {
    "product": Case((250,), ((250, 250),) * 3, (16, 16), (16, 16), np.matmul),
    "normalise": Case(
        *((2000, 500), ((2000, 500),) * 2, 500, 128),
        lambda x: x / np.sqrt((x * x).mean(1, keepdims=True)),
    ),
}


def arrays_for(case: Case) -> list[Any]:
    random = np.random.default_rng(0)
    inputs = [random.uniform(-1, 1, x).astype("f4") for x in case.shapes[:-1]]
    return [*inputs, np.zeros(case.shapes[-1], "f4")]


def launch(name: str, case: Case, arrays: list[Any]) -> Callable[[], None]:
    kernel = getattr(mobula.load_file(HERE.with_suffix(".cu")), name)
    return functools.partial(kernel[case.grid, case.block], *case.numbers, *arrays)


def against_parfor(title: str, name: str, case: Case) -> Row:
    arrays, twin = arrays_for(case), getattr(mobula.load_file(HERE.with_suffix(".cpp")), name)
    twin(*case.numbers, *arrays[:-1], expected := np.zeros_like(arrays[-1]))
    ours = launch(name, case, arrays)
    ours()
    np.testing.assert_allclose(arrays[-1], expected, atol=1e-5)
    runs = {"ours": ours, "parfor": functools.partial(twin, *case.numbers, *arrays)}
    return against_best(title, median_seconds(runs, rounds=101), 1 / 1.2)


@contextlib.contextmanager
def emulator() -> Iterator[Any]:
    """The tests' stand-in for CuPy, which then runs the author's text, fully optimised."""
    with mock.patch("sys.path", [str(EMULATOR), *sys.path]):
        cupy = importlib.import_module("cupy")
    with (
        mock.patch("mobula_ops._memory.driver.architecture", return_value="sm_90"),
        mock.patch.object(cupy.current, "is_available", True),
        mock.patch.dict("os.environ", EMULATOR_OPTIMISATION="-O3 -march=native"),
        mobula.config.TempConfig(NVCC=EMULATOR / "nvcc", REWRITE_KERNELS=False),
    ):
        yield cupy


def against_fibers(title: str, name: str, case: Case) -> Row:
    arrays = arrays_for(case)
    ours = launch(name, case, arrays)
    ours()
    times = median_seconds({"ours": ours})
    with emulator() as cupy:
        copies = [*map(cupy.asarray, arrays_for(case))]
        fibers = launch(name, case, copies)
        fibers()
        times |= median_seconds({"fibers": fibers}, rounds=3)
    for result in (arrays[-1], copies[-1].get()):
        np.testing.assert_allclose(result, case.reference(*arrays[:-1]), atol=1e-4)
    return against_best(title, times, 20)


def measure(is_chosen: Callable[[str], bool]) -> Iterator[Row]:
    for cases, compare in ((INDEPENDENT, against_parfor), (TOGETHER, against_fibers)):
        for name, case in cases.items():
            if is_chosen(title := f"Pasted CUDA, {name}"):
                with mobula.config.TempConfig(HOST_NUM_THREADS=1):
                    yield compare(title, name, case)
