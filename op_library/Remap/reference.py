"""A NumPy reference for Remap, which gathers the four pixels around each coordinate."""

from __future__ import annotations

from typing import Any

import numpy as np


def reference(x: Any, map_xy: Any, border: str = "constant") -> Any:
    batch, _, height, width = x.shape
    images = np.arange(batch)[:, None, None]
    out: Any = 0
    for shift in np.ndindex(2, 2):
        corner = np.floor(map_xy) + shift
        weight = np.prod(1 - np.abs(map_xy - corner), axis=-1)
        if border == "constant":
            weight = weight * np.all((corner >= 0) & (corner < (width, height)), axis=-1)
        rows, columns = (
            _inside(corner[..., 1], height, border),
            _inside(corner[..., 0], width, border),
        )
        out = out + weight[..., None] * x[images, :, rows, columns]
    return np.moveaxis(out, -1, 1)


def _inside(index: Any, length: int, border: str) -> Any:
    if border == "reflect":
        index = length - 0.5 - np.abs(index % (2 * length) - (length - 0.5))
    return np.clip(index % length if border == "wrap" else index, 0, length - 1).astype(int)
