"""Sample inputs for DeformConv2D, and what the generic tests must know about it."""

from __future__ import annotations

from typing import Any

import numpy as np

from mobula_ops.op_library.common.traits import Sample, Traits

TRAITS = Traits(inputs_kept_when_empty=(2, 3), bad_parameters={"groups": [2], "strides": [2]})


def samples() -> dict[str, Sample]:
    """Maps each sample's title to its inputs, in float64, and its parameters."""
    random = np.random.default_rng(0)

    def case(
        x: Any, weight: Any, offset_groups: int, size: Any, extras: str, **parameters: Any
    ) -> Sample:
        taps = offset_groups * weight[2] * weight[3]
        inputs = [random.normal(size=shape) for shape in (x, (x[0], 2 * taps, *size), weight)]
        bias = random.normal(size=weight[0]) if "bias" in extras else None
        mask = random.random((x[0], taps, *size)) if "mask" in extras else None
        return [*inputs, bias, mask], parameters

    return {
        "modulated": case((2, 19, 5, 6), (3, 19, 3, 3), 1, (5, 6), "bias mask", padding=1),
        "groups that cross": case(
            (2, 12, 7, 8),
            (6, 4, 2, 3),
            2,
            (4, 3),
            "mask",
            strides=2,
            padding=(1, 0),
            dilation=(2, 1),
        ),
        "depthwise": case((1, 4, 4, 4), (4, 1, 1, 2), 4, (4, 3), "bias"),
        "several pieces": case((2, 60, 21, 19), (2, 60, 5, 5), 3, (21, 19), "", padding=2),
    }
