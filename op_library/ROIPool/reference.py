"""A NumPy reference for ROIPool, written straight from its definition."""

from __future__ import annotations

from typing import Any

import numpy as np


def reference(
    data: Any, rois: Any, pooled_size: int | tuple[int, int], spatial_scale: float
) -> Any:
    bins = np.broadcast_to(pooled_size, 2)
    out = np.zeros((len(rois), data.shape[1], *bins))
    for row, (index, *corners) in enumerate(rois):
        scaled = np.array(corners) * spatial_scale
        x1, y1, x2, y2 = np.copysign(np.floor(np.abs(scaled) + 0.5), scaled)
        size = np.maximum([y2 - y1 + 1, x2 - x1 + 1], 1) / bins
        for place in np.ndindex(*bins) if index >= 0 else ():
            edges = np.array([np.floor(size * place), np.ceil(size * np.add(place, 1))]) + np.array(
                [y1, x1]
            )
            (top, left), (bottom, right) = np.maximum(edges, 0).astype(int)
            cells = data[int(index), :, top:bottom, left:right]
            out[row, :, place[0], place[1]] = cells.max((1, 2)) if cells.size else 0
    return out
