"""Sample inputs for Remap, and what the generic tests must know about it."""

from __future__ import annotations

import numpy as np

from mobula_ops.op_library.common.traits import Sample, Traits

TRAITS = Traits(bad_parameters={"border": ["mirror", None, 0]})


def samples() -> dict[str, Sample]:
    """Maps each sample's title to its inputs, in float64, and its parameters."""
    random = np.random.default_rng(0)

    def case(shape: tuple[int, ...], size: tuple[int, int], border: str) -> Sample:
        map_xy = random.uniform(-1.5, 2.5, (shape[0], *size, 2)) * shape[:1:-1]
        return [random.normal(size=shape), map_xy], {"border": border}

    cases = {
        border: case((2, 3, 5, 6), (7, 9), border)
        for border in ("constant", "replicate", "reflect", "wrap")
    }
    return {
        **cases,
        "many pixels and channels": case((2, 19, 9, 8), (30, 23), "replicate"),
        "one pixel": case((1, 2, 1, 1), (3, 4), "constant"),
    }
