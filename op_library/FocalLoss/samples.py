"""Inputs for FocalLoss's tests."""

from __future__ import annotations

from typing import Any

import numpy as np


def samples() -> dict[str, tuple[list[Any], dict[str, Any]]]:
    """By name: the inputs, in float64, and the parameters."""
    random = np.random.default_rng(0)
    logits = np.append(3 * random.normal(size=58), [0, 0]).reshape(4, 15)
    return {
        "labels": ([logits, np.arange(60.0).reshape(4, 15) % 2], {}),
        "soft labels": ([logits, random.uniform(-0.5, 1.5, (4, 15))], {"alpha": 0.6, "gamma": 0.5}),
        "cross-entropy": ([random.normal(size=5000), random.random(5000)], {"gamma": 0}),
    }
