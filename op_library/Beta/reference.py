"""A NumPy reference for Beta. It has the same distribution, but not the same numbers."""

from __future__ import annotations

from typing import Any

import numpy as np


def reference(alpha: Any, beta: Any, seed: int | None = None) -> Any:
    return np.random.default_rng(seed).beta(alpha, beta)
