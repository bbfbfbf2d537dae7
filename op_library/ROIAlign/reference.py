"""A NumPy reference for ROIAlign, which takes one sample at a time in float64."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np


def reference(
    data: Any,
    rois: Any,
    pooled_size: int | tuple[int, int],
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool = False,
) -> Any:
    bins = np.broadcast_to(pooled_size, 2)
    out = np.zeros((len(rois), data.shape[1], *bins))
    for row, (index, x1, y1, x2, y2) in enumerate(np.asarray(rois, np.float64)):
        if index < 0:
            continue
        corner = np.array([y1, x1]) * spatial_scale - (0.5 if aligned else 0)
        size = np.array([y2 - y1, x2 - x1]) * spatial_scale
        bin_size = (size if aligned else np.maximum(size, 1)) / bins
        grid = [sampling_ratio if sampling_ratio > 0 else math.ceil(side) for side in bin_size]
        for i, j, a, b in itertools.product(*map(range, (*bins, *grid))):
            y, x = corner + bin_size * [i + (a + 0.5) / grid[0], j + (b + 0.5) / grid[1]]
            out[row, :, i, j] += _bilinear(data[int(index)], y, x) / (grid[0] * grid[1])
    return out


def _bilinear(image: Any, y: float, x: float) -> Any:
    """Samples each channel. Up to one pixel outside the image gives the edge, and further 0."""
    height, width = image.shape[1:]
    if not (-1 <= y <= height and -1 <= x <= width):
        return 0
    row_weights = np.maximum(0, 1 - np.abs(np.arange(height) - np.clip(y, 0, height - 1)))
    column_weights = np.maximum(0, 1 - np.abs(np.arange(width) - np.clip(x, 0, width - 1)))
    return row_weights @ image.astype(np.float64) @ column_weights
