"""The base classes of ROIPool, ROIAlign and PSROIAlign."""

from __future__ import annotations

import math
from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import (
    Shape,
    flag,
    floating,
    integer,
    pair,
    positive,
    shaped,
)
from mobula_ops.op_library.common.sources import most_threads


class Pooling(mobula.OperatorBase):
    """The shapes and parameters of an operator that pools each box into a grid of bins.

    `data` is (N, C, H, W). A row of `rois` is (batch index, x1, y1, x2, y2).
    """

    saves_outputs = False
    unchecked_gradients = ("rois",)

    def __init__(self, pooled_size: int | tuple[int, int], spatial_scale: float) -> None:
        self.pooled_size = pair(self, "pooled_size", pooled_size)
        self.spatial_scale = positive(self, "spatial_scale", spatial_scale)

    def infer_shape(self, in_shape: list[Shape]) -> Any:
        data, rois = in_shape
        shaped(self, "data", data, "N", "C", "H", "W")
        shaped(self, "rois", rois, "K", 5)
        return in_shape, [(rois[0], self.pooled_channels(data[1]), *self.pooled_size)]

    def pooled_channels(self, channels: int) -> int:
        return channels

    def infer_type(self, in_type: list[Any]) -> Any:
        floating(self, ["data"], in_type)
        return in_type, in_type[:1]

    def threads(self, tasks: int, data: Any, pooled: Any) -> int:
        """Returns the most threads for a kernel. At worst, each box covers a whole image."""
        pixels = (data.shape[0] + pooled.shape[0]) * math.prod(data.shape[1:])
        return most_threads(self, tasks, 4 * pixels + 40 * mobula.size(pooled))


class Aligning(Pooling):
    """Adds the parameters of bilinear sampling, for ROIAlign and PSROIAlign."""

    saves = ("rois",)

    def __init__(
        self,
        pooled_size: int | tuple[int, int],
        spatial_scale: float,
        sampling_ratio: int,
        aligned: bool = False,
    ) -> None:
        super().__init__(pooled_size, spatial_scale)
        ratio = integer(self, "sampling_ratio", sampling_ratio)
        self.sampling = (self.spatial_scale, ratio, flag(self, "aligned", aligned))


def blocks(images: Any) -> tuple[int, int]:
    """Returns the number of tasks for a CPU kernel, and the number of channels in each.

    There is always at least one task, so that the kernel runs and checks `rois`.
    """
    batch, channels = images.shape[:2]
    # A block is padded to its full width, so a wide one serves only if it adds at most a half.
    lanes = next((n for n in (32, 16, 4) if math.ceil(channels / n) * n <= 1.5 * channels), 1)
    return max(1, batch * math.ceil(channels / lanes)), lanes
