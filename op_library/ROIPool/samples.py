"""Sample inputs for ROIPool, and what the generic tests must know about it."""

from __future__ import annotations

import math

from mobula_ops.op_library.common.samples import pooling_case, with_integer_boxes
from mobula_ops.op_library.common.traits import Sample, Traits

TRAITS = Traits(
    inputs_kept_when_empty=(0,),
    prepare_gradcheck=with_integer_boxes,
    bad_parameters={"spatial_scale": [0, -1, math.inf]},
)


def samples() -> dict[str, Sample]:
    """Maps each sample's title to its inputs, in float64, and its parameters."""
    return {
        "a block and a part": pooling_case((2, 37, 7, 6), 9, 0.8, (2, 4), 0.25),
        "few channels": pooling_case((2, 3, 19, 21), 12, 0.8, (3, 2), 0.5),
        "more bins than cells": pooling_case((1, 9, 8, 8), 10, 0.3, (5, 5), 1.0),
    }
