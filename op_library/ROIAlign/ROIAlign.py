from __future__ import annotations

import math
from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import wide
from mobula_ops.op_library.common.pooling import Aligning, blocks
from mobula_ops.op_library.common.sources import beside

kernels = beside(__file__)
gpu_kernels = beside(__file__, "gpu_kernels.cpp")

# How many channels of a bin one GPU thread handles.
GPU_LANES = 4


@mobula.op.register
class ROIAlign(Aligning):
    """Averages bilinear samples of `data` (N, C, H, W) over a grid of bins in each box.

    A row of `rois` is (batch index, x1, y1, x2, y2), and a negative index marks padding, which
    gives zeros. The result is (len(rois), C, *pooled_size).
    """

    mutates = ()
    overwrites = True
    waits_for_gpu = False

    def forward(self, data: Any, rois: Any) -> None:
        if self.device.kind == "cpu":
            tasks, lanes = blocks(data)
            threads = self.threads(tasks, data, self.y)
            kernels.forward(threads, data, rois, self.y, *self.sampling, Lanes=lanes)
        else:
            gpu_kernels.forward(
                _gpu_tasks(self.y), data, rois, self.y, *self.sampling, Lanes=GPU_LANES
            )

    def backward(self, dy: Any) -> Any:
        if self.req[0] == "null":
            return None
        if self.device.kind == "cpu":
            tasks, lanes = blocks(self.dx)
            threads = self.threads(tasks, self.dx, dy)
            return kernels.backward(threads, dy, self.X[1], self.dx, *self.sampling, Lanes=lanes)
        sums = mobula.zeros(self.x.shape, like=dy, dtype=wide(dy))
        gpu_kernels.backward(_gpu_tasks(dy), dy, self.X[1], sums, *self.sampling, Lanes=GPU_LANES)
        return sums, None


def _gpu_tasks(pooled: Any) -> int:
    """Returns the iterations of a GPU kernel: one for each bin and each block of channels."""
    boxes, channels, height, width = pooled.shape
    return int(boxes * max(1, math.ceil(channels / GPU_LANES)) * height * width)
