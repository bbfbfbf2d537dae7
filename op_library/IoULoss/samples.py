"""Sample inputs for IoULoss, and what the generic tests must know about it."""

from __future__ import annotations

from typing import Any

import numpy as np

from mobula_ops.op_library.common.traits import Sample, Traits

TRAITS = Traits(bad_parameters={"axis": [0, 2, None]})


def samples() -> dict[str, Sample]:
    """Maps each sample's title to its inputs, in float64, and its parameters."""
    random = np.random.default_rng(0)

    def case(shape: tuple[int, ...], spread: float = 1, **parameters: Any) -> Sample:
        targets = np.where(random.random(shape) < 0.05, -1, random.uniform(0.3, 4, shape))
        return [spread * random.normal(size=shape), targets], parameters

    return {
        "rows": case((45, 4)),
        "feature maps": case((2, 4, 5, 7)),
        "the last axis": case((3, 400, 4), axis=-1),
        "far from the targets": case((40, 4), 40),
    }
