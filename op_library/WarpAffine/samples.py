"""Inputs for WarpAffine's tests."""

from __future__ import annotations

from typing import Any

from mobula_ops.op_library.common.samples import warping_cases


def samples() -> dict[str, tuple[list[Any], dict[str, Any]]]:
    """By name: the inputs, in float64, and the parameters."""
    return warping_cases(rows=2)
