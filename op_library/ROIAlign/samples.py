"""Inputs for ROIAlign's tests."""

from __future__ import annotations

from typing import Any

from mobula_ops.op_library.common.samples import pooling_case as case


def samples() -> dict[str, tuple[list[Any], dict[str, Any]]]:
    """By name: the inputs, in float64, and the parameters."""
    return {
        "few channels": case((2, 3, 9, 11), 12, 0.8, (3, 2), 0.5, 2),
        "a block and a part": case((3, 37, 7, 6), 9, 0.8, (2, 3), 0.25, 3),
        "adaptive sampling": case((2, 5, 13, 10), 8, 1.2, (2, 2), 1.0, 0),
        "aligned": case((2, 9, 8, 8), 10, 0.5, (3, 3), 0.5, 2, True),
        "aligned and adaptive": case((1, 2, 12, 15), 8, 1.0, (4, 1), 0.75, -1, True),
        "small boxes far apart": case((1, 10, 60, 70), 5, 0.03, (2, 2), 1.0, 1),
        "one pixel": case((2, 1, 1, 1), 6, 1.0, (2, 2), 1.0, 2),
    }
