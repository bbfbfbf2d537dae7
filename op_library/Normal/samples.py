"""Sample inputs for Normal, and what the generic tests must know about it."""

from __future__ import annotations

import numpy as np

from mobula_ops.op_library.common.traits import Sample, Traits

TRAITS = Traits(accepts_any_rank=True, is_random=True)


def samples() -> dict[str, Sample]:
    """Maps each sample's title to its inputs, in float64, and its parameters."""
    random = np.random.default_rng(0)
    mean = random.normal(size=(3, 5, 7))
    return {"ordinary": ([mean, random.uniform(0.1, 3, mean.shape)], {"seed": 1})}
