from __future__ import annotations

import math
import numbers
from pathlib import Path
from typing import Any

import numpy as np

import mobula_ops as mobula

kernels = mobula.load_file(Path(__file__).with_name("kernels.cpp"))
gpu_kernels = mobula.load_file(Path(__file__).with_name("gpu_kernels.cpp"))

GPU_LANES = 4


@mobula.op.register
class ROIAlign:
    """ROIAlign(data, rois, pooled_size, spatial_scale, sampling_ratio, aligned=False)

    Averages bilinear samples of `data` (N, C, H, W) over a grid of bins in each box. A row of
    `rois` is (batch index, x1, y1, x2, y2), and a negative index marks padding, which gives zeros.
    The result is (len(rois), C, *pooled_size).
    """

    saves = ("rois",)
    saves_outputs = False
    unchecked_gradients = ("rois",)

    def __init__(
        self: Any,
        pooled_size: int | tuple[int, int],
        spatial_scale: float,
        sampling_ratio: int,
        aligned: bool = False,
    ) -> None:
        sides = np.ravel(pooled_size).tolist() * (2 if np.ndim(pooled_size) == 0 else 1)
        if len(sides) != 2 or not all(_is_whole(side) and side > 0 for side in sides):
            raise mobula.ArgumentValueError(
                f"ROIAlign: pooled_size must be one or two positive integers, not {pooled_size!r}."
            )
        if not (isinstance(spatial_scale, numbers.Real) and 0 < float(spatial_scale) < math.inf):
            raise mobula.ArgumentValueError(
                f"ROIAlign: spatial_scale must be a positive finite number, not {spatial_scale!r}."
            )
        if not _is_whole(sampling_ratio):
            raise mobula.ArgumentValueError(
                f"ROIAlign: sampling_ratio must be an integer, not {sampling_ratio!r}."
            )
        if aligned not in (False, True):
            raise mobula.ArgumentValueError(
                f"ROIAlign: aligned must be True or False, not {aligned!r}."
            )
        self.pooled_size = tuple(sides)
        self.sampling = (spatial_scale, sampling_ratio, aligned)

    def infer_shape(self: Any, in_shape: list[tuple[int, ...]]) -> Any:
        data, rois = in_shape
        if len(data) != 4:
            raise mobula.ArgumentValueError(
                f"ROIAlign: data must have the shape (N, C, H, W), not {data}."
            )
        if len(rois) != 2 or rois[1] != 5:
            raise mobula.ArgumentValueError(
                f"ROIAlign: rois must have the shape (K, 5), not {rois}."
            )
        return in_shape, [(rois[0], data[1], *self.pooled_size)]

    def infer_type(self, in_type: list[Any]) -> Any:
        if in_type[0].kind != "f" and in_type[0] != mobula.bfloat16:
            raise mobula.ArgumentTypeError(
                f"ROIAlign: data must be floating-point, not {in_type[0]}."
            )
        return in_type, [in_type[0]]

    def forward(self: Any, data: Any, rois: Any) -> None:
        if self.device.kind == "cpu":
            tasks, lanes = _blocks(data)
            kernels.forward(tasks, data, rois, self.y, *self.sampling, Lanes=lanes)
        else:
            gpu_kernels.forward(_bins(self.y), data, rois, self.y, *self.sampling, Lanes=GPU_LANES)

    def backward(self: Any, dy: Any) -> Any:
        if self.req[0] == "null":
            return None
        if self.device.kind == "cpu":
            tasks, lanes = _blocks(self.dx)
            return kernels.backward(tasks, dy, self.X[1], self.dx, *self.sampling, Lanes=lanes)
        wide = "float64" if "float64" in str(dy.dtype) else "float32"
        sums = mobula.zeros(self.x.shape, like=dy, dtype=wide)
        gpu_kernels.backward(_bins(dy), dy, self.X[1], sums, *self.sampling, Lanes=GPU_LANES)
        return sums


def _is_whole(value: Any) -> bool:
    return isinstance(value, numbers.Real) and value % 1 == 0


def _blocks(images: Any) -> tuple[int, int]:
    """The number of tasks, and the channels in each. One task at least, to check the rois."""
    batch, channels = images.shape[:2]
    lanes = 32 if channels > 8 else 4
    return max(1, batch * math.ceil(channels / lanes)), lanes


def _bins(pooled: Any) -> int:
    """The GPU kernels' iterations."""
    boxes, channels, height, width = pooled.shape
    return int(boxes * max(1, math.ceil(channels / GPU_LANES)) * height * width)
