"""Inputs for Transpose2D's tests."""

from __future__ import annotations

from typing import Any

import numpy as np


def samples() -> dict[str, tuple[list[Any], dict[str, Any]]]:
    """By name: the inputs, in float64, and the parameters."""
    random = np.random.default_rng(0)
    return {
        "tiles and parts": ([random.normal(size=(70, 131))], {}),
        "small": ([random.normal(size=(2, 3))], {"continuous_input": False}),
        "one row": ([random.normal(size=(1, 200))], {}),
    }
