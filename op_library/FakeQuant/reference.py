"""A NumPy reference for FakeQuant, written straight from its definition."""

from __future__ import annotations

from typing import Any

import numpy as np


def reference(x: Any, scale: Any, zero_point: Any, qmin: int, qmax: int) -> Any:
    zero_point = np.clip(np.rint(zero_point), qmin, qmax)
    return (np.clip(np.rint(x / scale) + zero_point, qmin, qmax) - zero_point) * scale
