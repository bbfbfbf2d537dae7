from __future__ import annotations

from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import floating, real
from mobula_ops.op_library.common.sources import beside

rms_norm: Any = mobula.from_kernel(
    beside(__file__).rms_norm,
    "x[*n, c], weight[c] -> y[*n, c]",
    overwrites=["y"],
    batched_inputs=["x"],
    publish=False,
)


@mobula.op.register
class RMSNorm(rms_norm):
    """Divides the last axis by its root mean square, and then applies the weight."""

    exports_base = True

    def __init__(self, eps: float | None = None) -> None:
        super().__init__(eps=None if eps is None else real(self, "eps", eps, 0))

    def check_inputs(self, x: Any, *others: Any) -> None:
        floating(self, ["x"], [x.dtype])
