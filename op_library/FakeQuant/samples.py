"""Sample inputs for FakeQuant, and what the generic tests must know about it."""

from __future__ import annotations

import numpy as np

from mobula_ops.op_library.common.traits import Sample, Traits

TRAITS = Traits(
    accepts_any_rank=True,
    bad_parameters={"scale": [0, -1, np.nan, 1e-310], "zero_point": [16, 0.5], "qmax": [-1, 7.5]},
    skip_gradcheck=dict.fromkeys(
        ["per tensor", "per channel"], "A straight-through gradient is not the derivative."
    ),
)


def samples() -> dict[str, Sample]:
    """Maps each sample's title to its inputs, in float64, and its parameters."""
    random = np.random.default_rng(0)
    scales, zeros = np.array([[0.1], [0.5], [0.25]]), np.array([[0.0], [2.4], [-30]])
    return {
        "per tensor": (
            [random.normal(size=(6, 11))],
            {"scale": 0.125, "zero_point": 3, "qmin": 0, "qmax": 15},
        ),
        "per channel": ([2 * random.normal(size=(3, 40)), scales, zeros], {"qmin": -8, "qmax": 7}),
    }
