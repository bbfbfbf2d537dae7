"""Sample inputs for FocalLoss, and what the generic tests must know about it."""

from __future__ import annotations

import numpy as np

from mobula_ops.op_library.common.traits import Sample, Traits

TRAITS = Traits(bad_parameters={"alpha": [-0.1, 2, np.nan, "a"], "gamma": [-1, np.inf, None]})


def samples() -> dict[str, Sample]:
    """Maps each sample's title to its inputs, in float64, and its parameters."""
    random = np.random.default_rng(0)
    logits = np.append(3 * random.normal(size=58), [0, 0]).reshape(4, 15)
    return {
        "labels": ([logits, np.arange(60.0).reshape(4, 15) % 2], {}),
        "soft labels": ([logits, random.uniform(-0.5, 1.5, (4, 15))], {"alpha": 0.6, "gamma": 0.5}),
        "cross-entropy": ([random.normal(size=5000), random.random(5000)], {"gamma": 0}),
    }
