"""Inputs for DeformConv2D's tests."""

from __future__ import annotations

from typing import Any

import numpy as np


def samples() -> dict[str, tuple[list[Any], dict[str, Any]]]:
    """By name: the inputs, in float64, and the parameters."""
    random = np.random.default_rng(0)

    def case(x: Any, weight: Any, parts: int, size: Any, extras: str, **parameters: Any) -> Any:
        taps = parts * weight[2] * weight[3]
        inputs = [random.normal(size=shape) for shape in (x, (x[0], 2 * taps, *size), weight)]
        bias = random.normal(size=weight[0]) if "bias" in extras else None
        mask = random.random((x[0], taps, *size)) if "mask" in extras else None
        return [*inputs, bias, mask], parameters

    return {
        "modulated": case((2, 19, 5, 6), (3, 19, 3, 3), 1, (5, 6), "bias mask", padding=1),
        "groups that cross": case(
            (2, 12, 7, 8),
            (6, 4, 2, 3),
            2,
            (4, 3),
            "mask",
            strides=2,
            padding=(1, 0),
            dilation=(2, 1),
        ),
        "depthwise": case((1, 4, 4, 4), (4, 1, 1, 2), 4, (4, 3), "bias"),
        "several pieces": case((2, 60, 21, 19), (2, 60, 5, 5), 3, (21, 19), "", padding=2),
    }
