"""What the benchmarks share."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

ROUNDS = 15


def roi_align_inputs() -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """A 1088 x 800 picture at stride 16, and 512 boxes of 32 to 272 pixels inside it."""
    torch.manual_seed(0)
    sizes = 32 + 240 * torch.rand(512, 2)
    corners = torch.rand(512, 2) * (torch.tensor([1088, 800]) - sizes)
    rois = torch.cat([torch.randint(2, (512, 1)), corners, corners + sizes], dim=1)
    return torch.randn(2, 256, 50, 68, requires_grad=True), rois, torch.randn(512, 256, 7, 7)


def median_seconds(contenders: dict[Any, Callable[[], object]]) -> dict[Any, float]:
    """The contenders take turns, so that a busy moment slows them all."""
    times: dict[Any, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values) for name, values in times.items()}
