"""Sample inputs for RMSNorm, and what the generic tests must know about it."""

from __future__ import annotations

import numpy as np

from mobula_ops.op_library.common.traits import Sample, Traits

TRAITS = Traits(
    inputs_of_any_rank=(0,),
    inputs_kept_when_empty=(1,),
    gradients_depend_on_threads=True,
    bad_parameters={"eps": [-1, np.nan]},
)


def samples() -> dict[str, Sample]:
    """Maps each sample's title to its inputs, in float64, and its parameters."""
    random = np.random.default_rng(0)
    x = random.normal(size=(3, 5, 37))
    return {"weight": ([x, random.normal(size=37)], {}), "no weight": ([x[0]], {"eps": 0.1})}
