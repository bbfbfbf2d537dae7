"""A reference for Sum: the exact sum, which for floats is rounded once to float64."""

from __future__ import annotations

import math
from typing import Any

import numpy as np


def reference(x: Any) -> Any:
    if x.dtype.kind == "i":
        return np.array([sum(x.ravel().tolist())], np.int64)
    return np.array([math.fsum(np.ravel(x))])
