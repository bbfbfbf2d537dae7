"""A NumPy reference for Resize, which multiplies by one matrix of weights for each axis."""

from __future__ import annotations

from typing import Any

import numpy as np


def reference(x: Any, size: int | tuple[int, int], align_corners: bool = False) -> Any:
    def weights(before: int, after: int) -> Any:
        centres = (np.arange(after) + 0.5) * before / after - 0.5
        places = (
            np.linspace(0, before - 1, after) if align_corners else np.clip(centres, 0, before - 1)
        )
        return np.maximum(0, 1 - np.abs(places[:, None] - np.arange(before)))

    height, width = np.broadcast_to(size, 2)
    return weights(x.shape[2], height) @ x @ weights(x.shape[3], width).T
