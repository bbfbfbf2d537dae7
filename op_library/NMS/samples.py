"""Sample inputs for NMS, and what the generic tests must know about it."""

from __future__ import annotations

from typing import Any

import numpy as np

from mobula_ops.op_library.common.traits import Sample, Traits

TRAITS = Traits(
    has_data_dependent_shape=True,
    bad_parameters={"iou_threshold": [-0.1, 1.5, np.nan], "max_output": [-1, 1.5]},
)


def samples() -> dict[str, Sample]:
    """Maps each sample's title to its inputs, in float64, and its parameters."""
    random = np.random.default_rng(0)

    def case(count: int, reach: float, **parameters: Any) -> Sample:
        corners = random.uniform(0, reach, (count, 2))
        boxes = np.hstack([corners, corners + random.uniform(5, 30, (count, 2))])
        return [boxes, random.integers(0, count // 2 + 1, count) / 8], parameters

    return {
        "three rounds, with ties": case(700, 100, iou_threshold=0.4),
        "the best few": case(300, 100, iou_threshold=0.5, max_output=7),
        "a crowd": case(4300, 30, iou_threshold=0.3),
        "any overlap": case(65, 80, iou_threshold=0),
        "one box": case(1, 10, iou_threshold=1),
    }
