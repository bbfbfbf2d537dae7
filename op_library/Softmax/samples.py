"""Sample inputs for Softmax, and what the generic tests must know about it."""

from __future__ import annotations

import numpy as np

from mobula_ops.op_library.common.traits import Sample, Traits

TRAITS = Traits(
    accepts_any_rank=True,
    bad_parameters={"axis": [2, -3, 0.5, None, "last"]},
    skip_gradcheck={"masked": "An input of -inf has no finite difference."},
)


def samples() -> dict[str, Sample]:
    """Maps each sample's title to its inputs, in float64, and its parameters."""
    random = np.random.default_rng(0)
    masked = np.where(random.random((4, 70)) < 0.7, -np.inf, random.normal(size=(4, 70)))
    masked[0] = [0] + [-np.inf] * 69
    return {
        "rows": ([3 * random.normal(size=(5, 37))], {}),
        "a middle axis": ([random.normal(size=(2, 5, 3, 91))], {"axis": 1}),
        "the first axis": ([random.normal(size=(1100, 2))], {"axis": -2}),
        "one long row": ([random.normal(size=4500)], {}),
        "masked": ([masked], {}),
        "one element": ([np.array([7.0])], {"axis": 0}),
    }
