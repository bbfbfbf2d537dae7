"""A NumPy reference for Gamma. It has the same distribution, but not the same numbers."""

from __future__ import annotations

from typing import Any

import numpy as np


def reference(shape: Any, scale: Any, seed: int | None = None) -> Any:
    return np.random.default_rng(seed).gamma(shape, scale)
