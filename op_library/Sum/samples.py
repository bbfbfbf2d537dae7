"""Inputs for Sum's tests."""

from __future__ import annotations

from typing import Any

import numpy as np


def samples() -> dict[str, tuple[list[Any], dict[str, Any]]]:
    """By name: the inputs, in float64, and the parameters."""
    random = np.random.default_rng(0)
    return {
        "a few": ([random.normal(size=(3, 5, 7))], {}),
        "several parts": ([random.normal(size=100_003)], {}),
        "one": ([np.array([2.5])], {}),
    }
