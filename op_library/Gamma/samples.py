"""Sample inputs for Gamma, and what the generic tests must know about it."""

from __future__ import annotations

import numpy as np

from mobula_ops.op_library.common.samples import IMPLICIT
from mobula_ops.op_library.common.traits import Sample, Traits

TRAITS = Traits(
    accepts_any_rank=True,
    is_random=True,
    skip_gradcheck=dict.fromkeys(("ordinary", "extreme"), IMPLICIT),
)


def samples() -> dict[str, Sample]:
    """Maps each sample's title to its inputs, in float64, and its parameters."""
    random = np.random.default_rng(0)
    scale = random.uniform(0.5, 2, (3, 5, 7))
    return {
        "ordinary": ([random.uniform(0.3, 8, scale.shape), scale], {"seed": 1}),
        "extreme": ([random.choice([0.01, 1e6], scale.shape), scale], {"seed": 1}),
    }
