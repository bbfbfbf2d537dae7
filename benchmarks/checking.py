"""Gets results from torch functions, and compares them before anything is timed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch


def passes(function: Callable[..., Any], inputs: Sequence[torch.Tensor], dy: torch.Tensor) -> Any:
    def run() -> list[torch.Tensor]:
        y = function(*inputs)
        return [y, *torch.autograd.grad(y, inputs, dy)]

    return run


def agree(name: str, ours: Sequence[Any], theirs: Sequence[Any], kinks: int) -> None:
    for k, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        # A sum over all pixels has all their kinks in it.
        tolerance = 2e-2 if kinks and b.numel() < 1000 else 1e-3
        bound = tolerance * (b.abs() + b.abs().mean()) if b.is_floating_point() else 0
        wrong = int((~((a - b).abs() <= bound)).sum()) if a.shape == b.shape else b.numel()
        if wrong > kinks * b.numel() // 1_000_000:
            raise SystemExit(f"{name}: result {k} differs from the peer's in {wrong} places.")
