from __future__ import annotations

from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import Shape, flag, shaped
from mobula_ops.op_library.common.sources import transpose


@mobula.op.register
class Transpose2D(mobula.OperatorBase):
    """The transpose of a matrix of any dtype. `continuous_input` is accepted and has no effect."""

    mutates = ()
    overwrites = True
    waits_for_gpu = False
    saves, saves_outputs = (), False

    def __init__(self, continuous_input: bool = True) -> None:
        flag(self, "continuous_input", continuous_input)

    def infer_shape(self, in_shape: list[Shape]) -> Any:
        shaped(self, "x", in_shape[0], "rows", "columns")
        return in_shape, [in_shape[0][::-1]]

    def forward(self, x: Any) -> None:
        transpose(self, x, x.shape[0], x.shape[1], self.y)

    def backward(self, dy: Any) -> None:
        transpose(self, dy, dy.shape[0], dy.shape[1], self.dx)
