from __future__ import annotations

from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import floating
from mobula_ops.op_library.common.sources import beside

box_iou: Any = mobula.from_kernel(
    beside(__file__).box_iou,
    "boxes1[*b, n, 4], boxes2[*b, m, 4] -> y[*b, n, m] where count = b * n",
    overwrites=["y"],
    publish=False,
)


@mobula.op.register
class BoxIoU(box_iou):
    """The intersection over union of each pair of boxes. A box is (x1, y1, x2, y2)."""

    exports_base = True

    def check_inputs(self, boxes1: Any, boxes2: Any) -> None:
        floating(self, ["boxes1", "boxes2"], [boxes1.dtype, boxes2.dtype])
