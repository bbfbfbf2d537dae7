"""The exactly rounded sum."""

from __future__ import annotations

import math
from typing import Any

import numpy as np


def reference(x: Any) -> Any:
    return np.array([math.fsum(np.ravel(x))])
