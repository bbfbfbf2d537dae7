"""Inputs for Remap's tests."""

from __future__ import annotations

from typing import Any

import numpy as np


def samples() -> dict[str, tuple[list[Any], dict[str, Any]]]:
    """By name: the inputs, in float64, and the parameters."""
    random = np.random.default_rng(0)

    def case(shape: tuple[int, ...], size: tuple[int, int], border: str) -> Any:
        map_xy = random.uniform(-1.5, 2.5, (shape[0], *size, 2)) * shape[:1:-1]
        return [random.normal(size=shape), map_xy], {"border": border}

    cases = {
        border: case((2, 3, 5, 6), (7, 9), border)
        for border in ("constant", "replicate", "reflect", "wrap")
    }
    return {
        **cases,
        "many pixels and channels": case((2, 19, 9, 8), (30, 23), "replicate"),
        "one pixel": case((1, 2, 1, 1), (3, 4), "constant"),
    }
