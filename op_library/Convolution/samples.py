"""Inputs for Conv2D's tests."""

from __future__ import annotations

from typing import Any

import numpy as np


def samples() -> dict[str, tuple[list[Any], dict[str, Any]]]:
    """By name: the inputs, in float64, and the parameters."""
    random = np.random.default_rng(0)

    def case(x: tuple[int, ...], weight: tuple[int, ...], has_bias: bool, **others: Any) -> Any:
        shapes = [x, weight, weight[:1]][: 2 + has_bias]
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
