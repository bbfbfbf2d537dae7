from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import Shape, floating, integer, positive, require

formula: Any = mobula.elementwise(Path(__file__).with_name("formula.h").read_text())


@mobula.op.register
class FakeQuant(formula):
    """Rounds x to a quantised grid, and returns it as floating-point numbers again.

    The result is `(clamp(round(x / scale) + zero_point, qmin, qmax) - zero_point) * scale`.

    The gradient passes straight through the rounding. `scale` and `zero_point` are numbers, or
    arrays that broadcast against x and get gradients too.
    """

    exports_base = True

    def __init__(self, **numbers: Any) -> None:
        for name, value in numbers.items():
            if name in ("zero_point", "qmin", "qmax"):
                integer(self, name, value)
        self.scale = positive(self, "scale", numbers.get("scale", 1))
        if "qmin" in numbers and "qmax" in numbers:
            low, high = numbers["qmin"], numbers["qmax"]
            require(self, low <= high, "qmax", "be qmin or more", high)
            zero = numbers.get("zero_point", low)
            require(self, low <= zero <= high, "zero_point", "be from qmin to qmax", zero)
        super().__init__(**numbers)

    def infer_shape(self, in_shape: list[Shape | None]) -> Any:
        bounds = [shape for shape in in_shape[3:] if shape is not None]
        require(self, not bounds, "qmin and qmax", "be numbers", "arrays")
        return super().infer_shape(in_shape)

    def infer_type(self, in_type: list[Any]) -> Any:
        for name, dtype in zip(("x", "scale"), in_type, strict=False):
            floating(self, [name], [dtype])
        require(self, in_type and in_type[0] is not None, "x", "be an array", "a number")
        # The formula multiplies by 1 / scale, which can overflow for a subnormal scale.
        least = float(np.finfo("float64" if in_type[0] == np.float64 else "float32").tiny)
        require(self, self.scale >= least, "scale", f"be {least:g} or more", self.scale)
        return in_type, in_type[:1]
