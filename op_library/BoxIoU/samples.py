"""Sample inputs for BoxIoU, and what the generic tests must know about it."""

from __future__ import annotations

import numpy as np

from mobula_ops.op_library.common.traits import Sample, Traits

TRAITS = Traits(accepts_any_rank=True, gradients_depend_on_threads=True)


def samples() -> dict[str, Sample]:
    """Maps each sample's title to its inputs, in float64, and its parameters."""
    random = np.random.default_rng(0)
    corners = random.uniform(0, 10, (40, 2))
    boxes = np.hstack([corners, corners + random.uniform(2, 8, corners.shape)])
    return {"overlapping": ([boxes[:13], boxes[13:]], {})}
