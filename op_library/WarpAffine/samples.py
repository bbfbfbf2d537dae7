"""Sample inputs for WarpAffine, and what the generic tests must know about it."""

from __future__ import annotations

from mobula_ops.op_library.common.samples import LARGE_WARPS, warping_cases
from mobula_ops.op_library.common.traits import Sample, Traits

TRAITS = Traits(bad_parameters={"size": [(0, 3)]}, skip_gradcheck=LARGE_WARPS)


def samples() -> dict[str, Sample]:
    """Maps each sample's title to its inputs, in float64, and its parameters."""
    return warping_cases(rows=2)
