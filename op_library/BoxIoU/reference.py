"""A NumPy reference for BoxIoU."""

from __future__ import annotations

from typing import Any

import numpy as np


def reference(boxes1: Any, boxes2: Any) -> Any:
    first, second = boxes1[..., None, :], boxes2[..., None, :, :]
    sides = np.minimum(first, second)[..., 2:] - np.maximum(first, second)[..., :2]
    both = sides.clip(min=0).prod(-1)
    areas = sum((boxes[..., 2:] - boxes[..., :2]).prod(-1) for boxes in (first, second))
    return both / (areas - both)
