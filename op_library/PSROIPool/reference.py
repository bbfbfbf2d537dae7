"""A NumPy reference for PSROIPool."""

from __future__ import annotations

from typing import Any

import numpy as np


def reference(
    data: Any, rois: Any, pooled_size: int | tuple[int, int], spatial_scale: float
) -> Any:
    rows, columns = np.broadcast_to(pooled_size, 2)
    batch, channels, height, width = data.shape
    split = data.reshape(batch, channels // (rows * columns), rows, columns, height, width)
    y = np.zeros((len(rois), *split.shape[1:4]))
    for k, (image, *box) in enumerate(rois):
        x1, y1, x2, y2 = np.copysign(np.floor(np.abs(box) * spatial_scale + 0.5), box)
        for i, j in np.ndindex(rows, columns) if image >= 0 else ():
            down, across = _pixels(y1, y2, i, rows, height), _pixels(x1, x2, j, columns, width)
            pixels = split[int(image), :, i, j, down, across]
            y[k, :, i, j] = pixels.mean((1, 2)) if pixels.size else 0
    return y


def _pixels(low: float, high: float, k: int, count: int, length: int) -> slice:
    size = max(high - low, 1) / count
    ends = low + np.array([np.floor(k * size), np.ceil((k + 1) * size)])
    return slice(*ends.clip(0, length - 1).astype(int))
