"""Inputs for IoULoss's tests."""

from __future__ import annotations

from typing import Any

import numpy as np


def samples() -> dict[str, tuple[list[Any], dict[str, Any]]]:
    """By name: the inputs, in float64, and the parameters."""
    random = np.random.default_rng(0)

    def case(shape: tuple[int, ...], spread: float = 1, **parameters: Any) -> Any:
        targets = np.where(random.random(shape) < 0.05, -1, random.uniform(0.3, 4, shape))
        return [spread * random.normal(size=shape), targets], parameters

    return {
        "rows": case((45, 4)),
        "feature maps": case((2, 4, 5, 7)),
        "the last axis": case((3, 400, 4), axis=-1),
        "far from the targets": case((40, 4), 40),
    }
