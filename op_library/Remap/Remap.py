from __future__ import annotations

from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import Shape, shaped
from mobula_ops.op_library.common.warping import Remapping


@mobula.op.register
class Remap(Remapping):
    """Samples x (N, C, H, W) at the pixel coordinates (x, y) in map_xy (N, height, width, 2).

    `border` is "constant" (zero), "replicate", "reflect" or "wrap".
    """

    mutates = ()
    overwrites = True
    waits_for_gpu = False

    def infer_shape(self, in_shape: list[Shape]) -> Any:
        x, map_xy = in_shape
        shaped(self, "x", x, "N", "C", "H", "W")
        shaped(self, "map_xy", map_xy, x[0], "height", "width", 2)
        return in_shape, [(*x[:2], *map_xy[1:3])]

    def forward(self, x: Any, map_xy: Any) -> Any:
        return self.sample(x, map_xy)
