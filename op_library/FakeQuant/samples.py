"""Inputs for FakeQuant's tests."""

from __future__ import annotations

from typing import Any

import numpy as np


def samples() -> dict[str, tuple[list[Any], dict[str, Any]]]:
    """By name: the inputs, in float64, and the parameters."""
    random = np.random.default_rng(0)
    scales, zeros = np.array([[0.1], [0.5], [0.25]]), np.array([[0.0], [2.4], [-30]])
    return {
        "per tensor": (
            [random.normal(size=(6, 11))],
            {"scale": 0.125, "zero_point": 3, "qmin": 0, "qmax": 15},
        ),
        "per channel": ([2 * random.normal(size=(3, 40)), scales, zeros], {"qmin": -8, "qmax": 7}),
    }
