"""Ported extensions with derived gradients, against the same work in PyTorch, on one thread."""

from __future__ import annotations

import contextlib
import functools
import statistics
from collections.abc import Callable, Iterator

import torch
from checking import agree, passes
from ported_kernels.cases import PORTS, Port
from timing import Row, against_best, median_seconds

import mobula

# These were written after the compiler had been tuned on the others.
LATER = ("wkv", "correlation", "soft_dtw")
MEAN = "Ported kernels with backward, geometric mean of the first nine"


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with mobula.config.TempConfig(HOST_NUM_THREADS=1):
        yield
    torch.set_num_threads(threads)


def runs_of(port: Port, dtype: torch.dtype, scale: int = 1) -> dict[str, Callable[[], object]]:
    torch.manual_seed(0)
    inputs = [
        x.to(dtype).requires_grad_() if x.is_floating_point() else x for x in port.draw(scale)
    ]
    functions = {"ours": port.operator(), "torch": port.in_torch}
    bound = {name: functools.partial(f, **port.parameters) for name, f in functions.items()}
    dy = torch.randn_like(bound["ours"](*inputs))
    return {name: passes(f, inputs, dy) for name, f in bound.items()}


def compared(title: str, port: Port) -> Row:
    with one_thread():
        exact = runs_of(port, torch.float64)
        agree(title, exact["ours"](), exact["torch"](), kinks=0)
        times = median_seconds(runs_of(port, torch.float32), rounds=15)
    return against_best(title, times, 0.2 if port.name == "attention" else 0.7)


def measure(is_chosen: Callable[[str], bool]) -> Iterator[Row]:
    rows = []
    for name, port in PORTS.items():
        title, is_in_mean = f"Ported `{name}` with backward", name not in LATER
        if is_chosen(title) or (is_in_mean and is_chosen(MEAN)):
            row = compared(title, port)
            rows += [row] * is_in_mean
            yield from [row] * is_chosen(title)
    if is_chosen(MEAN):
        seconds = statistics.geometric_mean(row.seconds for row in rows)
        yield Row(
            MEAN, seconds, "torch", statistics.geometric_mean(x.peer_seconds for x in rows), 2.5
        )
