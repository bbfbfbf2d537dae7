"""Operators that sum along a row, written with plain loops and no groups, against torch's own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from checking import agree
from timing import Row, against_best, median_seconds

import mobula

ROWS, COLUMNS = 4096, 1024


class Case(NamedTuple):
    kernel: str
    signature: str
    # How many inputs follow the matrix, each with a number for every column.
    vectors: int
    peer: Callable[..., torch.Tensor]


CASES = {
    "LayerNorm": Case(
        "layer_norm",
        "x[n, c], w[c], b[c] -> y[n, c]",
        2,
        lambda x, w, b: torch.layer_norm(x, [COLUMNS], w, b, eps=1e-5),
    ),
    "RMSNorm": Case(
        "rms_norm",
        "x[n, c], w[c] -> y[n, c]",
        1,
        lambda x, w: torch.rms_norm(x, [COLUMNS], w, eps=1e-5),
    ),
    "Softmax": Case("softmax", "x[n, c] -> y[n, c]", 0, lambda x: torch.softmax(x, dim=1)),
}


def compared(title: str, case: Case) -> Row:
    kernel = getattr(mobula.load_file(Path(__file__).with_suffix(".cpp")), case.kernel)
    op = mobula.from_kernel(kernel, case.signature, overwrites=["y"], publish=False)
    inputs = [torch.randn(ROWS, COLUMNS), *torch.randn(case.vectors, COLUMNS)]
    runs = {"ours": functools.partial(op, *inputs), "torch": functools.partial(case.peer, *inputs)}
    agree(title, [runs["ours"]()], [runs["torch"]()], kinks=0)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)  # Our calls on torch's tensors follow this too.
    times = median_seconds(runs, pause=0.02)
    torch.set_num_threads(threads)
    return against_best(title, times, 1)


def measure(is_chosen: Callable[[str], bool]) -> Iterator[Row]:
    for name, case in CASES.items():
        if is_chosen(title := f"{name} with plain loops"):
            torch.manual_seed(0)
            yield compared(title, case)
