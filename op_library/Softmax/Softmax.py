from __future__ import annotations

from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import Shape, around, floating, integer
from mobula_ops.op_library.common.sources import beside

kernels = beside(__file__)


@mobula.op.register
class Softmax(mobula.OperatorBase):
    """exp(x) / sum(exp(x)) along an axis. An element of -inf gets 0."""

    mutates = ()
    overwrites = True
    waits_for_gpu = False
    saves = ()

    def __init__(self, axis: int = -1) -> None:
        self.axis = integer(self, "axis", axis)

    def infer_shape(self, in_shape: list[Shape]) -> Any:
        around(self, self.axis, in_shape[0])
        return in_shape, in_shape

    def infer_type(self, in_type: list[Any]) -> Any:
        floating(self, ["x"], in_type)
        return in_type, in_type

    def forward(self, x: Any) -> None:
        outer, length, inner = around(self, self.axis, x.shape)
        kernels.forward(outer * inner, length, inner, x, self.y, IsLast=inner == 1)

    def backward(self, dy: Any) -> None:
        outer, length, inner = around(self, self.axis, dy.shape)
        kernels.backward(outer * inner, length, inner, self.y, dy, self.dx, IsLast=inner == 1)
