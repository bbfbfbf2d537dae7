from __future__ import annotations

from types import MappingProxyType
from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import floating, real
from mobula_ops.op_library.common.sources import beside

dropout: Any = mobula.from_kernel(
    beside(__file__).dropout, "x[*n] -> y[*n]", overwrites=["y"], publish=False, autocast=False
)


@mobula.op.register
class Dropout(dropout):
    """Sets each element to zero with the chance p, and divides the others by 1 - p."""

    exports_base = True
    # A fixed seed leaves the framework's generator alone.
    eval_parameters = MappingProxyType({"p": 0.0, "seed": 0})

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p=real(self, "p", p, 0, 1))

    def check_inputs(self, x: Any) -> None:
        floating(self, ["x"], [x.dtype])
