"""A NumPy reference for RMSNorm."""

from __future__ import annotations

from typing import Any

import numpy as np


def reference(x: Any, weight: Any = None, eps: float | None = None) -> Any:
    square = np.mean(x * x, -1, keepdims=True)
    y = x / np.sqrt(square + (np.finfo(square.dtype).eps if eps is None else eps))
    return y if weight is None else y * weight
