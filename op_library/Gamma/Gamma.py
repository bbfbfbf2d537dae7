from __future__ import annotations

from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import floating
from mobula_ops.op_library.common.sources import beside

gamma: Any = mobula.from_kernel(
    beside(__file__).gamma,
    "shape[*n], scale[*n] -> y[*n]",
    overwrites=["y"],
    publish=False,
    unchecked_gradients=["shape"],
)


@mobula.op.register
class Gamma(gamma):
    """Draws each element from the gamma distribution with its shape and scale."""

    exports_base = True

    def check_inputs(self, shape: Any, scale: Any) -> None:
        floating(self, ["shape", "scale"], [shape.dtype, scale.dtype])
