"""Sample inputs for Conv2D, and what the generic tests must know about it."""

from __future__ import annotations

from typing import Any

import numpy as np

from mobula_ops.op_library.common.traits import Sample, Traits

TRAITS = Traits(
    name="Conv2D",
    inputs_kept_when_empty=(1, 2),
    bad_parameters={
        "strides": [0, (1, 1, 1)],
        "padding": [-1, "same"],
        "dilation": [0, 9],
        "groups": [0, 2],
        "channels": [0, 5],
        "kernel_size": [0, (3, 2)],
    },
)


def samples() -> dict[str, Sample]:
    """Maps each sample's title to its inputs, in float64, and its parameters."""
    random = np.random.default_rng(0)

    def case(x: tuple[int, ...], weight: tuple[int, ...], has_bias: bool, **others: Any) -> Sample:
        shapes = [x, weight, weight[:1]] if has_bias else [x, weight]
        parameters = {"channels": weight[0], "kernel_size": weight[2:], **others}
        return [random.normal(size=shape) for shape in shapes], parameters

    return {
        "padded": case((2, 3, 6, 7), (4, 3, 3, 3), True, padding=(1, 1)),
        "everything": case(
            (3, 4, 9, 11),
            (6, 2, 2, 3),
            True,
            strides=(2, 3),
            padding=(3, 4),
            dilation=(3, 2),
            groups=2,
        ),
        "depthwise": case((1, 5, 5, 5), (5, 1, 3, 1), False, groups=5),
        "several pieces": case((3, 40, 23, 21), (2, 40, 5, 5), True, padding=2),
        "mostly padding": case((1, 1, 1, 1), (1, 1, 3, 3), False, padding=5, strides=2),
    }
