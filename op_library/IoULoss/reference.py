"""A NumPy reference for IoULoss, written straight from its definition."""

from __future__ import annotations

from typing import Any

import numpy as np


def reference(preds: Any, targets: Any, axis: int = 1) -> Any:
    def area(distances: Any) -> Any:
        left, top, right, bottom = np.split(distances, 4, axis)
        return (left + right) * (top + bottom)

    is_foreground = np.all(targets > 0, axis, keepdims=True)
    ours, theirs = np.exp(preds), np.where(is_foreground, targets, 1)
    both = area(np.minimum(ours, theirs))
    return np.where(is_foreground, -np.log(both / (area(ours) + area(theirs) - both)), 0)
