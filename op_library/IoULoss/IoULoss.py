from __future__ import annotations

from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import Shape, around, floating, integer, require, shaped
from mobula_ops.op_library.common.sources import beside, most_threads

kernels = beside(__file__)


@mobula.op.register
class IoULoss(mobula.OperatorBase):
    """-log(intersection / union) of a predicted and a target box around the same point.

    Along `axis` lie the point's distances to the left, top, right and bottom edges. `preds` holds
    their logarithms, and `targets` the distances themselves. The loss is zero where any of a
    target's distances is not positive. The result keeps `axis`, with length 1.
    """

    mutates = ()
    overwrites = True
    waits_for_gpu = False
    saves_outputs = False

    def __init__(self, axis: int = 1) -> None:
        self.axis = integer(self, "axis", axis)

    def infer_shape(self, in_shape: list[Shape]) -> Any:
        shape = list(in_shape[0])
        length = around(self, self.axis, in_shape[0])[1]
        require(self, length == 4, "preds", f"have length 4 along axis {self.axis}", in_shape[0])
        shaped(self, "targets", in_shape[1], *shape)
        shape[self.axis] = 1
        return in_shape, [shape]

    def infer_type(self, in_type: list[Any]) -> Any:
        floating(self, ["preds", "targets"], in_type)
        return in_type, in_type[:1]

    def forward(self, preds: Any, targets: Any) -> None:
        outer, _, inner = around(self, self.axis, preds.shape)
        threads = most_threads(self, outer * inner, 150 * outer * inner)
        kernels.forward(threads, outer * inner, inner, preds, targets, self.y, IsPacked=inner == 1)

    def backward(self, dy: Any) -> None:
        outer, _, inner = around(self, self.axis, dy.shape)
        threads = most_threads(self, outer * inner, 200 * outer * inner)
        for k in (0, 1):
            if self.req[k] != "null":
                arguments = threads, outer * inner, inner, *self.X, dy, self.dX[k]
                kernels.backward(*arguments, IsPacked=inner == 1, OfTargets=k)
