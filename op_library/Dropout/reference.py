"""A NumPy reference for Dropout. It has the same distribution, but not the same numbers."""

from __future__ import annotations

from typing import Any

import numpy as np


def reference(x: Any, p: float = 0.5, seed: int | None = None) -> Any:
    is_kept = np.random.default_rng(seed).random(x.shape) >= p
    return np.divide(x, 1 - p, out=np.zeros_like(x), where=is_kept)
