"""Sample inputs for ROIAlign, and what the generic tests must know about it."""

from __future__ import annotations

from mobula_ops.op_library.common.samples import pooling_case, with_integer_boxes
from mobula_ops.op_library.common.traits import Sample, Traits

TRAITS = Traits(inputs_kept_when_empty=(0,), prepare_gradcheck=with_integer_boxes)


def samples() -> dict[str, Sample]:
    """Maps each sample's title to its inputs, in float64, and its parameters."""
    return {
        "few channels": pooling_case((2, 3, 9, 11), 12, 0.8, (3, 2), 0.5, 2),
        "a block and a part": pooling_case((3, 37, 7, 6), 9, 0.8, (2, 3), 0.25, 3),
        "adaptive sampling": pooling_case((2, 5, 13, 10), 8, 1.2, (2, 2), 1.0, 0),
        "aligned": pooling_case((2, 9, 8, 8), 10, 0.5, (3, 3), 0.5, 2, True),
        "aligned and adaptive": pooling_case((1, 2, 12, 15), 8, 1.0, (4, 1), 0.75, -1, True),
        "small boxes far apart": pooling_case((1, 10, 60, 70), 5, 0.03, (2, 2), 1.0, 1),
        "one pixel": pooling_case((2, 1, 1, 1), 6, 1.0, (2, 2), 1.0, 2),
    }
