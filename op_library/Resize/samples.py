"""Sample inputs for Resize, and what the generic tests must know about it."""

from __future__ import annotations

from typing import Any

import numpy as np

from mobula_ops.op_library.common.traits import Sample, Traits

TRAITS = Traits(
    bad_parameters={
        "size": [0, (2, -1), (1, 2, 3), 2.5, 2**40, None, np.nan, np.inf, True],
        "align_corners": [2],
    },
    optimise_with_clang=True,
)


def samples() -> dict[str, Sample]:
    """Maps each sample's title to its inputs, in float64, and its parameters."""
    random = np.random.default_rng(0)

    def case(shape: tuple[int, ...], size: Any, align_corners: bool = False) -> Sample:
        return [random.normal(size=shape)], {"size": size, "align_corners": align_corners}

    return {
        "larger": case((2, 3, 5, 7), (70, 18)),
        "smaller": case((1, 2, 31, 20), (4, 9)),
        "aligned": case((2, 1, 6, 9), (16, 5), True),
        "to one pixel": case((1, 2, 4, 4), 1, True),
        "from one pixel": case((1, 2, 1, 1), (3, 2)),
    }
