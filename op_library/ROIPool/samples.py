"""Inputs for ROIPool's tests."""

from __future__ import annotations

from typing import Any

from mobula_ops.op_library.common.samples import pooling_case as case


def samples() -> dict[str, tuple[list[Any], dict[str, Any]]]:
    """By name: the inputs, in float64, and the parameters."""
    return {
        "a block and a part": case((2, 37, 7, 6), 9, 0.8, (2, 4), 0.25),
        "few channels": case((2, 3, 19, 21), 12, 0.8, (3, 2), 0.5),
        "more bins than cells": case((1, 9, 8, 8), 10, 0.3, (5, 5), 1.0),
    }
