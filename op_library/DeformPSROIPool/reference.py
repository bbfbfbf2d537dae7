"""A NumPy reference for DeformPSROIPool."""

from __future__ import annotations

from typing import Any

import numpy as np


def reference(
    data: Any,
    rois: Any,
    trans: Any = None,
    *,
    spatial_scale: float,
    output_dim: int,
    group_size: int,
    pooled_size: int,
    part_size: int = 0,
    sample_per_part: int = 1,
    trans_std: float = 0.0,
    no_trans: bool = False,
) -> Any:
    part_size = part_size or pooled_size
    if no_trans or trans is None:
        trans = np.zeros((len(rois), 2, part_size, part_size))
    split = data.reshape(len(data), output_dim, group_size, group_size, *data.shape[2:])
    y = np.zeros((len(rois), output_dim, pooled_size, pooled_size))
    for k, c, i, j in np.ndindex(y.shape):
        image, *box = rois[k]
        if image < 0:
            continue
        corners = np.copysign(np.floor(np.abs(box) + 0.5), box)
        low = corners[:2] * spatial_scale - 0.5
        size = np.maximum((corners[2:] + 1) * spatial_scale - 0.5 - low, 0.1)
        kind = c * (trans.shape[1] // 2) // output_dim
        part = i * part_size // pooled_size, j * part_size // pooled_size
        start = low + size * trans_std * trans[k, 2 * kind : 2 * kind + 2, part[0], part[1]]
        steps = np.arange(sample_per_part) / sample_per_part
        across = _mean_weights(start[0] + (j + steps) * size[0] / pooled_size, data.shape[3])
        down = _mean_weights(start[1] + (i + steps) * size[1] / pooled_size, data.shape[2])
        plane = split[int(image), c, i * group_size // pooled_size, j * group_size // pooled_size]
        y[k, c, i, j] = down @ plane @ across
    return y


def _mean_weights(places: Any, length: int) -> Any:
    """Each pixel's weight along one axis, averaged over the samples that lie in the image."""
    inside = places[(places >= -0.5) & (places <= length - 0.5)].clip(0, length - 1)
    tents = (1 - abs(inside[:, None] - np.arange(length))).clip(min=0)
    return tents.sum(0) / max(len(inside), 1)
