from __future__ import annotations

from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import floating, pair, positive, require, shaped
from mobula_ops.op_library.common.sources import beside

pool: Any = mobula.from_kernel(
    beside(__file__).pool,
    """data[n, c, h, w], rois[k, 5] -> y[k, channels, rows, columns]
    where channels = c // (rows * columns), count = k * rows""",
    overwrites=["y"],
    batched_inputs=["rois"],
    unchecked_gradients=["rois"],
    publish=False,
)


@mobula.op.register
class PSROIPool(pool):
    """Averages the pixels of each bin of each box. Each bin reads its own channels of `data`.

    The result has C / bins channels, where `bins` is the product of the two pooled sizes.
    """

    exports_base = True

    def __init__(self, pooled_size: int | tuple[int, int], spatial_scale: float) -> None:
        rows, columns = pair(self, "pooled_size", pooled_size)
        self.bins, scale = rows * columns, positive(self, "spatial_scale", spatial_scale)
        super().__init__(rows=rows, columns=columns, spatial_scale=scale)

    def check_inputs(self, data: Any, rois: Any) -> None:
        floating(self, ["data"], [data.dtype])
        shaped(self, "data", data.shape, "N", "C", "H", "W")
        channels, expected = data.shape[1], "be a multiple of the number of bins"
        require(self, channels % self.bins == 0, "data's channels", expected, channels)
