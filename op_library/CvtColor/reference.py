"""A NumPy reference for CvtColor, which goes through RGB by two matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

_LUMA = np.array([0.299, 0.587, 0.114])
_SAME = np.eye(3)
_TO_RGB = {
    "RGB": _SAME,
    "BGR": _SAME[::-1],
    "GRAY": np.ones((3, 1)),
    "YUV": np.array([[1, 0, 1.140], [1, -0.395, -0.581], [1, 2.032, 0]]),
}
_FROM_RGB = {
    "RGB": _SAME,
    "BGR": _SAME[::-1],
    "GRAY": _LUMA[None],
    "YUV": np.array([_LUMA, 0.492 * (_SAME[2] - _LUMA), 0.877 * (_SAME[0] - _LUMA)]),
}
_OFFSETS = {"YUV": np.array([0, 0.5, 0.5])[:, None, None]}


def reference(x: Any, mode: str) -> Any:
    source, target = mode.split("2")
    matrix = _FROM_RGB[target] @ _TO_RGB[source]
    y = np.einsum("ij,...jhw->...ihw", matrix, x - _OFFSETS.get(source, 0))
    return y + _OFFSETS.get(target, 0)
