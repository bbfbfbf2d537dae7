from __future__ import annotations

from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import floating, require
from mobula_ops.op_library.common.sources import beside

attend: Any = mobula.from_kernel(
    beside(__file__).attend,
    """value[n, pixels, heads, c], spatial_shapes[levels, 2],
    sampling_locations[n, queries, heads, levels, points, 2],
    attention_weights[n, queries, heads, levels, points]
    -> y[n, queries, heads * c] where count = n * queries * heads""",
    overwrites=["y"],
    publish=False,
)


@mobula.op.register
class DeformAttention(attend):
    """Deformable DETR's attention: each query sums a few weighted samples of several images.

    `value` holds the pixels of all levels, one level after another, and `spatial_shapes` has each
    level's height and width. A location is (x, y), from 0 to 1 across its level.
    """

    exports_base = True

    def check_inputs(self, value: Any, spatial_shapes: Any, *others: Any) -> None:
        floating(self, ["value"], [value.dtype])
        dtype = spatial_shapes.dtype
        require(self, dtype.kind in "iu", "spatial_shapes", "hold integers", dtype.name)
