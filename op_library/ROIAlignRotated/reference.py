"""A NumPy reference for ROIAlignRotated."""

from __future__ import annotations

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
    rows, columns = np.broadcast_to(pooled_size, 2)
    y = np.zeros((len(rois), data.shape[1], rows, columns))
    for k, (image, *box, angle) in enumerate(rois):
        if image < 0:
            continue
        centre_x, centre_y, *sides = np.array(box) * spatial_scale
        width, height = sides if aligned else np.maximum(sides, 1)
        across, down = _steps(width, columns, sampling_ratio), _steps(height, rows, sampling_ratio)
        turned = (across + 1j * down[:, :, None, None]) * np.exp(-1j * angle)
        places = turned + centre_x + 1j * centre_y - (0.5 + 0.5j) * aligned
        weights = _tents(places.imag, data.shape[2]), _tents(places.real, data.shape[3])
        sums = np.einsum("isjth,isjtw,chw->cij", *weights, data[int(image)], optimize=True)
        y[k] = sums / max(across.shape[1] * down.shape[1], 1)
    return y


def _steps(side: float, bins: int, ratio: int) -> Any:
    """The samples' distances from the box's centre, with a row for each bin."""
    count = bins * (ratio if ratio > 0 else max(int(np.ceil(side / bins)), 0))
    return ((np.arange(count) + 0.5) / count * side - side / 2).reshape(bins, count // bins)


def _tents(places: Any, length: int) -> Any:
    is_near = (places >= -1) & (places <= length)
    tents = (1 - abs(places.clip(0, length - 1)[..., None] - np.arange(length))).clip(min=0)
    return tents * is_near[..., None]
