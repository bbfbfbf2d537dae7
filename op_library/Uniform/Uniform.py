from __future__ import annotations

from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import floating
from mobula_ops.op_library.common.sources import beside

uniform: Any = mobula.from_kernel(
    beside(__file__).uniform, "low[*n], high[*n] -> y[*n]", overwrites=["y"], publish=False
)


@mobula.op.register
class Uniform(uniform):
    """Draws each element evenly from its `low` up to, but never, its `high`."""

    exports_base = True

    def check_inputs(self, low: Any, high: Any) -> None:
        floating(self, ["low", "high"], [low.dtype, high.dtype])
