"""Gets results from torch functions, and compares them before anything is timed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch


def passes(function: Callable[..., Any], inputs: Sequence[torch.Tensor], dy: torch.Tensor) -> Any:
    def run() -> list[torch.Tensor]:
        y = function(*inputs)
        return [y, *torch.autograd.grad(y, [x for x in inputs if x.requires_grad], dy)]

    return run


def agree(name: str, ours: Sequence[Any], theirs: Sequence[Any], kinks: int) -> None:
    for k, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        # A sum over all pixels has all their kinks in it.
        tolerance = 2e-2 if kinks and b.numel() < 1000 else 1e-3
        bound = tolerance * (b.abs() + b.abs().mean()) if b.is_floating_point() else 0
        wrong = int((~((a - b).abs() <= bound)).sum()) if a.shape == b.shape else b.numel()
        if wrong > kinks * b.numel() // 1_000_000:
            raise SystemExit(f"{name}: result {k} differs from the peer's in {wrong} places.")


def check_gradient(name: str, function: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> None:
    """Against a central difference in float64, along one random direction."""
    torch.manual_seed(0)
    inputs = [x.double().requires_grad_() if x.is_floating_point() else x for x in inputs]
    steps = [1e-8 * torch.randn_like(x) if x.requires_grad else 0 for x in inputs]
    with torch.no_grad():
        above, below = (
            function(*(x + sign * step for x, step in zip(inputs, steps, strict=True)))
            for sign in (1, -1)
        )
    y = function(*inputs)
    # Where the function has a kink or a jump, the two sides of the difference disagree.
    is_smooth = (above + below - 2 * y.detach()).abs() <= 1e-3 * (above - below).abs()
    dy = torch.randn_like(y) * is_smooth
    y.backward(dy)
    found = sum((x.grad * z).sum() for x, z in zip(inputs, steps, strict=True) if x.requires_grad)
    terms = ((above - below) / 2 * dy).nan_to_num()
    if not abs(found - terms.sum()) <= 1e-3 * terms.norm():
        raise SystemExit(f"{name}: the gradient differs from a central difference.")
