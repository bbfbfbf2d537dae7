from __future__ import annotations

from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import floating, require, shaped
from mobula_ops.op_library.common.sources import beside

# These are in the order of the kernel's `Space`.
SPACES = ("RGB", "BGR", "GRAY", "YUV")
MODES = [f"{a}2{b}" for a in SPACES for b in SPACES if a != b and {a, b} != {"GRAY", "YUV"}]

convert: Any = mobula.from_kernel(
    beside(__file__).convert,
    "x[*n, channels, h, w] -> y[*n, results, h, w] where rows = n * h",
    overwrites=["y"],
    publish=False,
)


@mobula.op.register
class CvtColor(convert):
    """Converts images (..., C, H, W) from one colour space to another, as `mode` says."""

    exports_base = True

    def __init__(self, mode: str) -> None:
        require(self, isinstance(mode, str) and mode in MODES, "mode", f"be one of {MODES}", mode)
        source, target = mode.split("2")
        self.channels, results = (1 if space == "GRAY" else 3 for space in (source, target))
        super().__init__(From=SPACES.index(source), To=SPACES.index(target), results=results)

    def check_inputs(self, x: Any) -> None:
        floating(self, ["x"], [x.dtype])
        shaped(self, "x's last axes", x.shape[-3:], self.channels, "H", "W")
