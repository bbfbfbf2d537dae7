"""A reference for Sum: the exact sum, rounded once to float64."""

from __future__ import annotations

import math
from typing import Any

import numpy as np


def reference(x: Any) -> Any:
    return np.array([math.fsum(np.ravel(x))])
