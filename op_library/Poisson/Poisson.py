from __future__ import annotations

from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import floating
from mobula_ops.op_library.common.sources import beside

poisson: Any = mobula.from_kernel(
    beside(__file__).poisson,
    "rate[*n] -> y[*n]",
    overwrites=["y"],
    publish=False,
    unchecked_gradients=True,
)


@mobula.op.register
class Poisson(poisson):
    """Draws a count for each rate. The counts have the dtype of the rates, and no gradient."""

    exports_base = True

    def check_inputs(self, rate: Any) -> None:
        floating(self, ["rate"], [rate.dtype])
