"""A NumPy reference for NMS, written straight from its definition."""

from __future__ import annotations

from typing import Any

import numpy as np


def reference(boxes: Any, scores: Any, iou_threshold: float, max_output: int | None = None) -> Any:
    areas, kept = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1), []
    waiting = np.argsort(-scores, kind="stable")
    while len(waiting):
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        low, high = (
            np.maximum(boxes[best, :2], boxes[waiting, :2]),
            np.minimum(boxes[best, 2:], boxes[waiting, 2:]),
        )
        both = np.prod(np.maximum(high - low, 0), axis=1)
        waiting = waiting[~(both / (areas[best] + areas[waiting] - both) > iou_threshold)]
    return np.array(kept[:max_output], np.int64)
