from __future__ import annotations

from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import floating
from mobula_ops.op_library.common.sources import beside

beta: Any = mobula.from_kernel(
    beside(__file__).beta,
    "alpha[*n], beta[*n] -> y[*n]",
    overwrites=["y"],
    publish=False,
    unchecked_gradients=True,
)


@mobula.op.register
class Beta(beta):
    """Draws each element from the beta distribution with its two parameters."""

    exports_base = True

    def check_inputs(self, alpha: Any, beta: Any) -> None:
        floating(self, ["alpha", "beta"], [alpha.dtype, beta.dtype])
