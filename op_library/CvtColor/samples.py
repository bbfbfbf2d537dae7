"""Sample inputs for CvtColor, and what the generic tests must know about it."""

from __future__ import annotations

import numpy as np

from mobula_ops.op_library.common.traits import Sample, Traits

TRAITS = Traits(accepts_any_rank=True, bad_parameters={"mode": ["RGB2HSV", "GRAY2YUV", 7]})


def samples() -> dict[str, Sample]:
    """Maps each sample's title to its inputs, in float64, and its parameters."""
    random = np.random.default_rng(0)
    x = random.random((2, 3, 4, 9))
    return {
        "BGR2YUV": ([x], {"mode": "BGR2YUV"}),
        "one image": (
            [
                x[0],
            ],
            {"mode": "YUV2RGB"},
        ),
    }
