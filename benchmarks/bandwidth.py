"""The operators that memory limits, each against a plain copy that moves as many bytes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from timing import Row, against_best, median_seconds

import mobula

product = mobula.elementwise(
    "template <typename T> MOBULA_DEVICE T times(T a, T b) { return a * b; }"
)
# The operator's name, the shapes of its inputs, and its parameters.
CASES: dict[str, tuple[list[tuple[int, ...]], dict[str, Any]]] = {
    "times": ([(1 << 24,)] * 2, {}),
    "Sum": ([(1 << 24,)], {}),
    "Softmax": ([(16384, 1000)], {}),
    "LayerNorm": ([(16384, 1024), (1024,), (1024,)], {}),
    "RMSNorm": ([(16384, 1024), (1024,)], {}),
    "Transpose2D": ([(4096, 4096)], {}),
    "Resize": ([(8, 64, 128, 128)], {"size": 256}),
    "CvtColor": ([(16, 3, 512, 512)], {"mode": "RGB2YUV"}),
}


def measure(is_chosen: Callable[[str], bool]) -> Iterator[Row]:
    """Other suites check these operators' results."""
    for name, (shapes, parameters) in CASES.items():
        if is_chosen(title := f"Share of a copy's speed, {'`a * b`' if name == 'times' else name}"):
            inputs = [*map(torch.rand, shapes)]
            run = functools.partial(getattr(mobula.op, name), *inputs, **parameters)
            # A copy reads and writes each element, so it needs half as many.
            source = torch.rand(sum(x.numel() for x in (*inputs, run())) // 2)
            copy = functools.partial(source.clone().copy_, source)
            yield against_best(title, median_seconds({"ours": run, "`copy_`": copy}), None)
