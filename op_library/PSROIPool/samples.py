"""Sample inputs for PSROIPool, and what the generic tests must know about it."""

from __future__ import annotations

import numpy as np

from mobula_ops.op_library.common.samples import pooling_case, with_integer_boxes
from mobula_ops.op_library.common.traits import Sample, Traits

TRAITS = Traits(
    inputs_kept_when_empty=(0,),
    gradients_depend_on_threads=True,
    prepare_gradcheck=with_integer_boxes,
    bad_parameters={"pooled_size": [0, 4], "spatial_scale": [0, np.inf]},
)


def samples() -> dict[str, Sample]:
    """Maps each sample's title to its inputs, in float64, and its parameters."""
    return {
        "five channels a bin": pooling_case((2, 30, 9, 11), 12, 0.8, (3, 2), 0.5),
        "large boxes": pooling_case((1, 4, 13, 10), 8, 1.2, 2, 1.0),
    }
