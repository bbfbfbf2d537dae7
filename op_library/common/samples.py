"""Builds the sample inputs that several operators have in common."""

from __future__ import annotations

from typing import Any

import numpy as np

from mobula_ops.op_library.common.traits import Sample

BORDERS = ("constant", "replicate", "reflect", "wrap")

# The samples of `warping_cases` that finite differences cannot check. The tests compare their
# gradients with torch's instead.
LARGE_WARPS = {"many pixels": "Among so many pixels, a step always takes some across a kink."}
# Why finite differences cannot check a draw of the gamma or the beta distribution.
IMPLICIT = "The gradient keeps a draw's quantile, which a draw with the same seed does not."


def pooling_case(shape: tuple[int, ...], count: int, reach: float, *parameters: Any) -> Sample:
    """Returns a sample with `count` random boxes, some of which lie partly outside the image.

    A box's sides are up to `reach` times the image's. `parameters` are the operator's, in order.
    """
    random = np.random.default_rng(shape)
    names = ("pooled_size", "spatial_scale", "sampling_ratio", "aligned")
    extent = np.array(shape[:1:-1]) / parameters[1]
    corners = random.uniform(-0.3, 1.1, (count, 2)) * extent
    sizes = random.uniform(0, reach, (count, 2)) * extent
    rois = np.column_stack([random.integers(0, shape[0], count), corners, corners + sizes])
    return [random.normal(size=shape), rois], dict(zip(names, parameters, strict=False))


def with_integer_boxes(sample: Sample) -> Sample:
    """Gives the boxes as integers, in eighths of their unit, so that gradcheck holds them constant.

    Their gradient is zero by design, and is not the derivative.
    """
    (data, rois, *others), parameters = sample
    eighths = (rois * [1, 8, 8, 8, 8]).astype(int)
    scale = parameters["spatial_scale"] / 8
    return [data, eighths, *others], {**parameters, "spatial_scale": scale}


def warping_cases(rows: int) -> dict[str, Sample]:
    """Returns a small sample for each border, and a large one. The matrices have `rows` rows.

    The large one has enough pixels for the matrix's gradient to be summed in several parts.
    """
    random = np.random.default_rng(rows)

    def case(shape: tuple[int, ...], size: tuple[int, int], border: str) -> Sample:
        noise = random.normal(size=(shape[0], 3, 3)) * [
            [0.5, 0.5, 3],
            [0.5, 0.5, 3],
            [0.05 / max(size)] * 3,
        ]
        matrix = (np.eye(3) + noise)[:, :rows]
        return [random.normal(size=shape), matrix], {"size": size, "border": border}

    cases = {border: case((2, 3, 5, 6), (4, 7), border) for border in BORDERS}
    return {**cases, "many pixels": case((1, 1, 40, 50), (67, 71), "reflect")}
