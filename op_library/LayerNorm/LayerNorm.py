from __future__ import annotations

from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import floating, real
from mobula_ops.op_library.common.sources import beside

layer_norm: Any = mobula.from_kernel(
    beside(__file__).layer_norm,
    "x[*n, c], weight[c], bias[c] -> y[*n, c]",
    overwrites=["y"],
    batched_inputs=["x"],
    publish=False,
)


@mobula.op.register
class LayerNorm(layer_norm):
    """Gives the last axis a mean of 0 and a variance of 1, and then applies weight and bias."""

    exports_base = True

    def __init__(self, eps: float = 1e-5) -> None:
        super().__init__(eps=real(self, "eps", eps, 0))

    def check_inputs(self, x: Any, *others: Any) -> None:
        floating(self, ["x"], [x.dtype])
