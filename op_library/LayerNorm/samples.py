"""Sample inputs for LayerNorm, and what the generic tests must know about it."""

from __future__ import annotations

import numpy as np

from mobula_ops.op_library.common.traits import Sample, Traits

TRAITS = Traits(
    inputs_of_any_rank=(0,),
    inputs_kept_when_empty=(1, 2),
    gradients_depend_on_threads=True,
    bad_parameters={"eps": [-1, np.nan]},
)


def samples() -> dict[str, Sample]:
    """Maps each sample's title to its inputs, in float64, and its parameters."""
    random = np.random.default_rng(0)
    x, (weight, bias) = random.normal(size=(3, 5, 37)), random.normal(size=(2, 37))
    return {
        "weight and bias": ([x, weight, bias], {}),
        "only a bias, far from zero": ([x + 10, None, bias], {"eps": 0.1}),
        "one row": ([x[0, 0]], {}),
    }
