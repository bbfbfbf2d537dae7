"""Inputs for Resize's tests."""

from __future__ import annotations

from typing import Any

import numpy as np


def samples() -> dict[str, tuple[list[Any], dict[str, Any]]]:
    """By name: the inputs, in float64, and the parameters."""
    random = np.random.default_rng(0)

    def case(shape: tuple[int, ...], size: Any, align_corners: bool = False) -> Any:
        return [random.normal(size=shape)], {"size": size, "align_corners": align_corners}

    return {
        "larger": case((2, 3, 5, 7), (70, 18)),
        "smaller": case((1, 2, 31, 20), (4, 9)),
        "aligned": case((2, 1, 6, 9), (16, 5), True),
        "to one pixel": case((1, 2, 4, 4), 1, True),
        "from one pixel": case((1, 2, 1, 1), (3, 2)),
    }
