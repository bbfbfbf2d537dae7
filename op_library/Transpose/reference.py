"""A NumPy reference for Transpose2D, written straight from its definition."""

from __future__ import annotations

from typing import Any

import numpy as np


def reference(x: Any, continuous_input: bool = True) -> Any:
    return np.transpose(x)
