from __future__ import annotations

from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import flag, floating, integer, pair, positive, require
from mobula_ops.op_library.common.sources import beside

align: Any = mobula.from_kernel(
    beside(__file__).align,
    """data[n, c, h, w], rois[k, 6] -> y[k, c, rows, columns]
    where count = k * rows * columns""",
    overwrites=["y"],
    batched_inputs=["rois"],
    unchecked_gradients=["rois"],
    publish=False,
)


@mobula.op.register
class ROIAlignRotated(align):
    """ROIAlign for boxes that are turned about their centres.

    A row of `rois` is (batch index, centre x, centre y, width, height, angle). The angle is in
    radians, and turns the box anticlockwise in a picture whose y points down.
    """

    exports_base = True

    def __init__(
        self,
        pooled_size: int | tuple[int, int],
        spatial_scale: float,
        sampling_ratio: int,
        aligned: bool = False,
    ) -> None:
        rows, columns = pair(self, "pooled_size", pooled_size)
        ratio = integer(self, "sampling_ratio", sampling_ratio)
        require(self, ratio <= 4096, "sampling_ratio", "be at most 4096", ratio)
        super().__init__(
            rows=rows,
            columns=columns,
            spatial_scale=positive(self, "spatial_scale", spatial_scale),
            sampling_ratio=ratio,
            aligned=flag(self, "aligned", aligned),
        )

    def check_inputs(self, data: Any, rois: Any) -> None:
        floating(self, ["data"], [data.dtype])
