"""A NumPy reference for PSROIAlign, which keeps each bin's own channels of ROIAlign's result."""

from __future__ import annotations

from typing import Any

import numpy as np

from mobula_ops.op_library.ROIAlign.reference import reference as roi_align


def reference(
    data: Any,
    rois: Any,
    pooled_size: int | tuple[int, int],
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool = True,
) -> Any:
    pooled = roi_align(data, rois, pooled_size, spatial_scale, sampling_ratio, aligned)
    boxes, channels, height, width = pooled.shape
    split = pooled.reshape(boxes, channels // (height * width), height, width, height, width)
    return np.einsum("kcijij->kcij", split)
