"""Sample inputs for Transpose2D, and what the generic tests must know about it."""

from __future__ import annotations

import numpy as np

from mobula_ops.op_library.common.traits import Sample, Traits

TRAITS = Traits(
    name="Transpose2D", accepts_integers=True, bad_parameters={"continuous_input": ["yes"]}
)


def samples() -> dict[str, Sample]:
    """Maps each sample's title to its inputs, in float64, and its parameters."""
    random = np.random.default_rng(0)
    return {
        "tiles and parts": ([random.normal(size=(70, 131))], {}),
        "small": ([random.normal(size=(2, 3))], {"continuous_input": False}),
        "one row": ([random.normal(size=(1, 200))], {}),
    }
