"""Inputs for PSROIAlign's tests."""

from __future__ import annotations

from typing import Any

from mobula_ops.op_library.common.samples import pooling_case as case


def samples() -> dict[str, tuple[list[Any], dict[str, Any]]]:
    """By name: the inputs, in float64, and the parameters."""
    return {
        "five channels a bin": case((2, 30, 9, 11), 12, 0.8, (3, 2), 0.5, 2),
        "adaptive sampling": case((2, 4, 13, 10), 8, 1.2, (2, 2), 1.0, 0),
        "not aligned": case((1, 18, 8, 8), 10, 0.5, (3, 3), 0.5, 2, False),
    }
