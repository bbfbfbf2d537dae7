"""Sample inputs for Poisson, and what the generic tests must know about it."""

from __future__ import annotations

import numpy as np

from mobula_ops.op_library.common.traits import Sample, Traits

TRAITS = Traits(
    accepts_any_rank=True,
    is_random=True,
    skip_gradcheck={"extreme": "A step of 1e-8 is lost in a rate of 1e9."},
)


def samples() -> dict[str, Sample]:
    """Maps each sample's title to its inputs, in float64, and its parameters."""
    random = np.random.default_rng(0)
    return {
        "ordinary": ([random.uniform(0.1, 30, (3, 5, 7))], {"seed": 1}),
        "extreme": ([random.choice([1e-3, 1e9], (3, 5, 7))], {"seed": 1}),
    }
