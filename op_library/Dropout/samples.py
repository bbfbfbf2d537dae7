"""Sample inputs for Dropout, and what the generic tests must know about it."""

from __future__ import annotations

import numpy as np

from mobula_ops.op_library.common.traits import Sample, Traits

TRAITS = Traits(accepts_any_rank=True, is_random=True, bad_parameters={"p": [-0.1, 1.5, np.nan]})


def samples() -> dict[str, Sample]:
    """Maps each sample's title to its inputs, in float64, and its parameters."""
    random = np.random.default_rng(0)
    x = random.normal(size=(3, 5, 7))
    return {f"p = {p}": ([x], {"p": p, "seed": 1}) for p in (0.25, 0, 1)}
