from __future__ import annotations

from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import require, wide
from mobula_ops.op_library.common.pooling import Aligning
from mobula_ops.op_library.common.sources import beside

KERNELS = {"cpu": beside(__file__), "cuda": beside(__file__, "gpu_kernels.cpp")}


@mobula.op.register
class PSROIAlign(Aligning):
    """Position-sensitive ROIAlign, in which each bin reads its own channels of `data`.

    The result has C / bins channels, where `bins` is the product of the two pooled sizes.
    """

    mutates = ()
    overwrites = True
    waits_for_gpu = False

    def __init__(
        self,
        pooled_size: int | tuple[int, int],
        spatial_scale: float,
        sampling_ratio: int,
        aligned: bool = True,
    ) -> None:
        super().__init__(pooled_size, spatial_scale, sampling_ratio, aligned)

    def pooled_channels(self, channels: int) -> int:
        bins = self.pooled_size[0] * self.pooled_size[1]
        require(
            self,
            channels % bins == 0,
            "data's channels",
            f"be a multiple of the {bins} bins",
            channels,
        )
        return channels // bins

    def forward(self, data: Any, rois: Any) -> None:
        tasks = self.threads(max(mobula.size(self.y), rois.shape[0]), data, self.y)
        KERNELS[self.device.kind].forward(tasks, data, rois, self.y, *self.sampling)

    def backward(self, dy: Any) -> Any:
        if self.req[0] == "null":
            return None
        sums = mobula.zeros(self.x.shape, like=dy, dtype=wide(dy))
        tasks = self.threads(mobula.size(dy), sums, dy)
        KERNELS[self.device.kind].backward(tasks, dy, self.X[1], sums, *self.sampling)
        return sums, None
