"""A NumPy reference for Softmax, written straight from its definition."""

from __future__ import annotations

from typing import Any

import numpy as np


def reference(x: Any, axis: int = -1) -> Any:
    powers = np.exp(x - np.max(x, axis, keepdims=True, initial=-np.inf))
    return powers / np.sum(powers, axis, keepdims=True)
