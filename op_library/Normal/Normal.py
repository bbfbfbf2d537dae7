from __future__ import annotations

from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import floating
from mobula_ops.op_library.common.sources import beside

normal: Any = mobula.from_kernel(
    beside(__file__).normal, "mean[*n], std[*n] -> y[*n]", overwrites=["y"], publish=False
)


@mobula.op.register
class Normal(normal):
    """Draws each element from the normal distribution with its mean and standard deviation."""

    exports_base = True

    def check_inputs(self, mean: Any, std: Any) -> None:
        floating(self, ["mean", "std"], [mean.dtype, std.dtype])
