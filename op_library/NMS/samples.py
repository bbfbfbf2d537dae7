"""Inputs for NMS's tests."""

from __future__ import annotations

from typing import Any

import numpy as np


def samples() -> dict[str, tuple[list[Any], dict[str, Any]]]:
    """By name: the inputs, in float64, and the parameters."""
    random = np.random.default_rng(0)

    def case(count: int, reach: float, **parameters: Any) -> Any:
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
