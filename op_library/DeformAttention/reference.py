"""A NumPy reference for DeformAttention. It weighs every pixel by a tent around each location."""

from __future__ import annotations

from typing import Any

import numpy as np


def reference(
    value: Any, spatial_shapes: Any, sampling_locations: Any, attention_weights: Any
) -> Any:
    batch, _, heads, channels = value.shape
    y, start = np.zeros((*attention_weights.shape[:3], channels)), 0
    for level, (height, width) in enumerate(spatial_shapes):
        image = value[:, start : start + height * width]
        start += height * width
        places = sampling_locations[:, :, :, level]
        across, down = _tent(places[..., 0], width), _tent(places[..., 1], height)
        image = image.reshape(batch, height, width, heads, channels)
        weights = attention_weights[:, :, :, level]
        y += np.einsum("nqhp,nqhpi,nqhpj,nijhc->nqhc", weights, down, across, image, optimize=True)
    return y.reshape(*y.shape[:2], heads * channels)


def _tent(places: Any, length: int) -> Any:
    return (1 - abs(places[..., None] * length - 0.5 - np.arange(length))).clip(min=0)
