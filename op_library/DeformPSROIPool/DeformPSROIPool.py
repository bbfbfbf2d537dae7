from __future__ import annotations

from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import (
    flag,
    floating,
    integer,
    positive,
    real,
    require,
    shaped,
)
from mobula_ops.op_library.common.sources import beside

pool: Any = mobula.from_kernel(
    beside(__file__).pool,
    """data[n, output_dim * group_size * group_size, h, w], rois[k, 5],
    trans[k, planes, parts, parts] -> y[k, output_dim, pooled_size, pooled_size]
    where parts = part_size, count = k * pooled_size * pooled_size""",
    overwrites=["y"],
    unchecked_gradients=["rois"],
    publish=False,
)


@mobula.op.register
class DeformPSROIPool(pool):
    """Position-sensitive pooling whose bins are moved by `trans`, from Deformable ConvNets.

    `trans` is (len(rois), 2 * classes, part_size, part_size), with x before y. It is in units of a
    box's size, times `trans_std`. The output's channels are shared evenly among the classes.
    """

    exports_base = True

    def __init__(
        self,
        spatial_scale: float,
        output_dim: int,
        group_size: int,
        pooled_size: int,
        part_size: int = 0,
        sample_per_part: int = 1,
        trans_std: float = 0.0,
        no_trans: bool = False,
    ) -> None:
        self.output_dim = integer(self, "output_dim", output_dim, 1)
        super().__init__(
            spatial_scale=positive(self, "spatial_scale", spatial_scale),
            output_dim=self.output_dim,
            group_size=integer(self, "group_size", group_size, 1),
            pooled_size=integer(self, "pooled_size", pooled_size, 1),
            part_size=integer(self, "part_size", part_size, 0) or pooled_size,
            sample_per_part=integer(self, "sample_per_part", sample_per_part, 1),
            trans_std=real(self, "trans_std", trans_std, 0, 1),
            no_trans=flag(self, "no_trans", no_trans),
        )

    def check_inputs(self, data: Any, rois: Any, trans: Any = None) -> None:
        floating(self, ["data"], [data.dtype])
        if trans:
            shaped(self, "trans", trans.shape, "K", "2 * classes", "part_size", "part_size")
            planes = trans.shape[1]
            holds = planes > 0 and planes % 2 == 0 and self.output_dim % (planes // 2) == 0
            require(self, holds, "trans's channels", "be twice a divisor of output_dim", planes)
