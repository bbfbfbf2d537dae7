"""Sample inputs for DeformAttention, and what the generic tests must know about it."""

from __future__ import annotations

import numpy as np

from mobula_ops.op_library.common.traits import Sample, Traits

TRAITS = Traits(inputs_kept_when_empty=(1,), gradients_depend_on_threads=True)


def samples() -> dict[str, Sample]:
    """Maps each sample's title to its inputs, in float64, and its parameters."""
    random = np.random.default_rng(0)

    def case(levels: list[tuple[int, int]], heads: int, channels: int) -> Sample:
        value = random.normal(size=(2, sum(h * w for h, w in levels), heads, channels))
        weights = random.random((2, 5, heads, len(levels), 3))
        places = random.uniform(-0.2, 1.2, (*weights.shape, 2))
        return [value, np.array(levels, np.int32), places, weights], {}

    return {"three levels": case([(6, 7), (3, 4), (1, 2)], 2, 4), "wide": case([(3, 3)], 1, 70)}
