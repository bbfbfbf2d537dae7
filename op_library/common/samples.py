"""Sample inputs that several operators' tests are made from."""

from __future__ import annotations

from typing import Any

import numpy as np

BORDERS = ("constant", "replicate", "reflect", "wrap")


def pooling_case(shape: tuple[int, ...], count: int, reach: float, *parameters: Any) -> Any:
    """Boxes of up to `reach` times the image's size, some of them partly outside it."""
    random = np.random.default_rng(shape)
    names = ("pooled_size", "spatial_scale", "sampling_ratio", "aligned")
    extent = np.array(shape[:1:-1]) / parameters[1]
    corners = random.uniform(-0.3, 1.1, (count, 2)) * extent
    sizes = random.uniform(0, reach, (count, 2)) * extent
    rois = np.column_stack([random.integers(0, shape[0], count), corners, corners + sizes])
    return [random.normal(size=shape), rois], dict(zip(names, parameters, strict=False))


def warping_cases(rows: int) -> dict[str, tuple[list[Any], dict[str, Any]]]:
    """One for each border, with a matrix of that many rows, and one with several parts."""
    random = np.random.default_rng(rows)

    def case(shape: tuple[int, ...], size: tuple[int, int], border: str) -> Any:
        noise = random.normal(size=(shape[0], 3, 3)) * [
            [0.5, 0.5, 3],
            [0.5, 0.5, 3],
            [0.05 / max(size)] * 3,
        ]
        matrix = (np.eye(3) + noise)[:, :rows]
        return [random.normal(size=shape), matrix], {"size": size, "border": border}

    cases = {border: case((2, 3, 5, 6), (4, 7), border) for border in BORDERS}
    return {**cases, "many pixels": case((1, 1, 40, 50), (67, 71), "reflect")}
