"""Inputs for Softmax's tests."""

from __future__ import annotations

from typing import Any

import numpy as np


def samples() -> dict[str, tuple[list[Any], dict[str, Any]]]:
    """By name: the inputs, in float64, and the parameters."""
    random = np.random.default_rng(0)
    masked = np.where(random.random((4, 70)) < 0.7, -np.inf, random.normal(size=(4, 70)))
    masked[0] = [0] + [-np.inf] * 69
    return {
        "rows": ([3 * random.normal(size=(5, 37))], {}),
        "a middle axis": ([random.normal(size=(2, 5, 3, 91))], {"axis": 1}),
        "the first axis": ([random.normal(size=(1100, 2))], {"axis": -2}),
        "one long row": ([random.normal(size=4500)], {}),
        "masked": ([masked], {}),
        "one element": ([np.array([7.0])], {"axis": 0}),
    }
