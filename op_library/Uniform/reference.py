"""A NumPy reference for Uniform. It has the same distribution, but not the same numbers."""

from __future__ import annotations

from typing import Any

import numpy as np


def reference(low: Any, high: Any, seed: int | None = None) -> Any:
    return np.random.default_rng(seed).uniform(low, high)
