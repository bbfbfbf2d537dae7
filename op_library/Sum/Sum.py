from __future__ import annotations

from typing import Any

import numpy as np

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import Shape, require
from mobula_ops.op_library.common.sources import beside

kernels = beside(__file__)

# A round cuts the array into parts and sums each. These are (the fewest elements in a part, the
# most parts in a round).
CPU_PARTS, GPU_PARTS = (1 << 18, 1 << 12), (1 << 11, 1 << 13)


@mobula.op.register
class Sum(mobula.OperatorBase):
    """The sum of all elements, with the shape (1,). Integers and booleans give 64-bit integers."""

    mutates = ()
    overwrites = True
    waits_for_gpu = False
    saves, saves_outputs = (), False

    def infer_shape(self, in_shape: list[Shape]) -> Any:
        return in_shape, [(1,)]

    def infer_type(self, in_type: list[Any]) -> Any:
        (dtype,) = in_type
        require(self, dtype.kind != "c", "x", "be real", dtype.name)
        return in_type, [np.int64 if dtype.kind in "biu" and dtype != np.uint64 else dtype]

    def forward(self, x: Any) -> None:
        length, most = CPU_PARTS if self.device.kind == "cpu" else GPU_PARTS
        has_residuals = "int" not in str(self.y.dtype)
        while (parts := min(mobula.size(x) // length, most)) > 1:
            if has_residuals:  # Each part gives its sum and that sum's rounding error.
                sums = mobula.empty(2 * parts, like=self.y, dtype="float64")
            else:
                sums = mobula.empty(parts, like=self.y)
            kernels.parts(parts, mobula.size(x), x, sums)
            x = sums
        kernels.parts(1, mobula.size(x), x, self.y)

    def backward(self, dy: Any) -> Any:
        return dy
