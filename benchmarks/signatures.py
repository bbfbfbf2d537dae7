"""Operators that are one plain kernel and a signature, beside torch's hand-tuned ones."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import sources
import torch
import torch.nn.functional as F
from timing import Row, against_best, median_seconds

import mobula


def compared(name: str, ours: Callable[[], torch.Tensor], peer: Callable[[], torch.Tensor]) -> Row:
    torch.testing.assert_close(ours(), peer())
    return against_best(name, median_seconds({"ours": ours, "torch": peer}, rounds=101), 1)


def layer_norm(name: str) -> Row:
    op = mobula.from_kernel(sources.LAYER_NORM, "x[*n, c], w[c] -> y[*n, c]", overwrites=("y",))
    x, w = torch.randn(4096, 1024), torch.randn(1024)
    return compared(name, lambda: op(x, w), lambda: F.layer_norm(x, (1024,), w))


def softmax(text: str, name: str) -> Row:
    op = mobula.from_kernel(text, "x[*n, c] -> y[*n, c]", overwrites=("y",), publish=False)
    x = torch.randn(4096, 1000)
    return compared(name, lambda: op(x), lambda: torch.softmax(x, -1))


def adamw(name: str) -> Row:
    op = mobula.op.load(Path(__file__).parents[1] / "examples/AdamW").op.adamw
    p, g = torch.randn(1 << 24), torch.randn(1 << 24)
    m, v, theirs = torch.zeros_like(p), torch.zeros_like(p), torch.nn.Parameter(p.clone())
    theirs.grad, optimiser = g.clone(), torch.optim.AdamW([theirs], fused=True)
    steps = iter(range(1, 1000))

    def peer() -> torch.Tensor:
        optimiser.step()
        return theirs.detach()

    return compared(name, lambda: op(p, g, m, v, step=next(steps))[0], peer)


CASES = {
    "LayerNorm with groups": layer_norm,
    "Softmax with groups, three calls": functools.partial(softmax, sources.SOFTMAX_IN_THREE_CALLS),
    "Softmax with groups, four calls": functools.partial(softmax, sources.SOFTMAX_IN_FOUR_CALLS),
    "Fused AdamW": adamw,
}


def measure(is_chosen: Callable[[str], bool]) -> Iterator[Row]:
    for name in filter(is_chosen, CASES):
        yield CASES[name](name)
