from __future__ import annotations

from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import Shape, floating, real, shaped
from mobula_ops.op_library.common.sources import beside, most_threads

kernels = beside(__file__)


@mobula.op.register
class FocalLoss(mobula.OperatorBase):
    """The focal loss of each element. With p = sigmoid(logit) and t the target, it is

    -alpha t (1 - p)^gamma log(p) - (1 - alpha) (1 - t) p^gamma log(1 - p)
    """

    mutates = ()
    overwrites = True
    waits_for_gpu = False
    saves_outputs = False

    def __init__(self, alpha: float = 0.25, gamma: float = 2) -> None:
        self.alpha, self.gamma = real(self, "alpha", alpha, 0, 1), real(self, "gamma", gamma, 0)

    def infer_shape(self, in_shape: list[Shape]) -> Any:
        shaped(self, "targets", in_shape[1], *in_shape[0])
        return in_shape, in_shape[:1]

    def infer_type(self, in_type: list[Any]) -> Any:
        floating(self, ["logits"], in_type)
        return in_type, in_type[:1]

    def forward(self, logits: Any, targets: Any) -> None:
        n = mobula.size(logits)
        arguments = most_threads(self, n, 60 * n), n, logits, targets, self.alpha, self.gamma
        kernels.forward(*arguments, self.y, IsSquare=self.gamma == 2)

    def backward(self, dy: Any) -> None:
        n = mobula.size(dy)
        arguments = most_threads(self, n, 60 * n), n, *self.X, self.alpha, self.gamma, dy
        for k in (0, 1):
            if self.req[k] != "null":
                kernels.backward(*arguments, self.dX[k], IsSquare=self.gamma == 2, OfTargets=k)
