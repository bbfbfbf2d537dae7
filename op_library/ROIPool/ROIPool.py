from __future__ import annotations

from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import wide
from mobula_ops.op_library.common.pooling import Pooling, blocks
from mobula_ops.op_library.common.sources import beside

kernels = beside(__file__)
gpu_kernels = beside(__file__, "gpu_kernels.cpp")


@mobula.op.register
class ROIPool(Pooling):
    """The maximum of `data` (N, C, H, W) in each bin of each box, or 0 if a bin has no pixels.

    A row of `rois` is (batch index, x1, y1, x2, y2). The result is (len(rois), C, *pooled_size).
    """

    mutates = ()
    overwrites = True
    waits_for_gpu = False

    def forward(self, data: Any, rois: Any) -> None:
        if self.device.kind == "cpu":
            tasks, lanes = blocks(data)
            threads = self.threads(tasks, data, self.y)
            kernels.forward(threads, data, rois, self.y, self.spatial_scale, Lanes=lanes)
        else:
            tasks = max(mobula.size(self.y), rois.shape[0])
            gpu_kernels.forward(tasks, data, rois, self.y, self.spatial_scale)

    def backward(self, dy: Any) -> Any:
        if self.req[0] == "null":
            return None
        if self.device.kind == "cpu":
            tasks, lanes = blocks(self.x)
            threads = self.threads(tasks, self.x, dy)
            return kernels.backward(threads, *self.X, dy, self.dx, self.spatial_scale, Lanes=lanes)
        sums = mobula.zeros(self.x.shape, like=dy, dtype=wide(dy))
        gpu_kernels.backward(mobula.size(dy), *self.X, dy, sums, self.spatial_scale)
        return sums, None
