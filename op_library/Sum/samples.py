"""Sample inputs for Sum, and what the generic tests must know about it."""

from __future__ import annotations

import numpy as np

from mobula_ops.op_library.common.traits import Sample, Traits

TRAITS = Traits(accepts_any_rank=True, accepts_integers=True, output_when_empty=[0])


def samples() -> dict[str, Sample]:
    """Maps each sample's title to its inputs, in float64, and its parameters."""
    random = np.random.default_rng(0)
    return {
        "a few": ([random.normal(size=(3, 5, 7))], {}),
        "several parts": ([random.normal(size=100_003)], {}),
        "one": ([np.array([2.5])], {}),
    }
