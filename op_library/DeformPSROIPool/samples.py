"""Sample inputs for DeformPSROIPool, and what the generic tests must know about it."""

from __future__ import annotations

import numpy as np

from mobula_ops.op_library.common.samples import pooling_case, with_integer_boxes
from mobula_ops.op_library.common.traits import Sample, Traits

TRAITS = Traits(
    inputs_kept_when_empty=(0,),
    gradients_depend_on_threads=True,
    prepare_gradcheck=with_integer_boxes,
    bad_parameters={"output_dim": [0], "sample_per_part": [0, 1.5], "trans_std": [-1]},
)


def samples() -> dict[str, Sample]:
    """Maps each sample's title to its inputs, in float64, and its parameters."""
    random = np.random.default_rng(0)
    inputs, _ = pooling_case((2, 16, 9, 11), 6, 0.8, 3, 0.5)
    moved = {"output_dim": 4, "group_size": 2, "pooled_size": 3, "spatial_scale": 0.5}
    moved |= {"part_size": 2, "sample_per_part": 3, "trans_std": 0.1}
    wide = {"output_dim": 40, "group_size": 1, "pooled_size": 2, "spatial_scale": 1.0}
    return {
        "two classes": ([*inputs, random.normal(size=(6, 4, 2, 2))], moved),
        "no offsets": (pooling_case((1, 40, 6, 5), 3, 0.8, 2, 1.0)[0], wide),
    }
