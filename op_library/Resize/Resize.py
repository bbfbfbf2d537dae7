from __future__ import annotations

from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import Shape, flag, floating, pair, shaped, wide
from mobula_ops.op_library.common.sources import beside, most_threads

kernels = beside(__file__)
gpu_kernels = beside(__file__, "gpu_kernels.cpp")


@mobula.op.register
class Resize(mobula.OperatorBase):
    """Bilinear interpolation of x (N, C, H, W) to `size`, which is (height, width)."""

    mutates = ()
    overwrites = True
    waits_for_gpu = False
    saves, saves_outputs = (), False

    def __init__(self, size: int | tuple[int, int], align_corners: bool = False) -> None:
        self.size = pair(self, "size", size)
        self.align_corners = flag(self, "align_corners", align_corners)

    def infer_shape(self, in_shape: list[Shape]) -> Any:
        shaped(self, "x", in_shape[0], "N", "C", "H", "W")
        return in_shape, [(*in_shape[0][:2], *self.size)]

    def infer_type(self, in_type: list[Any]) -> Any:
        floating(self, ["x"], in_type)
        return in_type, in_type

    def forward(self, x: Any) -> Any:
        if mobula.size(x) == 0:
            return 0
        if self.device.kind == "cpu":
            return kernels.forward(self._threads(self.y, x), self.y, x, self.align_corners)
        return gpu_kernels.forward(self.y, x, self.align_corners)

    def backward(self, dy: Any) -> Any:
        if mobula.size(self.x) == 0:
            return None
        if self.device.kind == "cpu":
            return kernels.backward(self._threads(self.dx, dy), self.dx, dy, self.align_corners)
        sums = mobula.zeros(self.x.shape, like=dy, dtype=wide(dy))
        gpu_kernels.backward(dy, sums, self.align_corners)
        return sums

    def _threads(self, result: Any, given: Any) -> int:
        size = mobula.size(result)
        return most_threads(self, size, 10 * (size + mobula.size(given)))
