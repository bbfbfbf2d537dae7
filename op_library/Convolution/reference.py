"""A NumPy reference for Conv2D, which sums over sliding windows."""

from __future__ import annotations

from typing import Any

import numpy as np


def reference(
    x: Any,
    weight: Any,
    bias: Any = None,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    stride, pad, gap = (np.broadcast_to(value, 2) for value in (strides, padding, dilation))
    padded = np.pad(x, [(0, 0), (0, 0), (pad[0], pad[0]), (pad[1], pad[1])])
    span = gap * (np.array(weight.shape[2:]) - 1) + 1
    windows = np.lib.stride_tricks.sliding_window_view(padded, tuple(span), axis=(2, 3))
    taps = windows[:, :, :: stride[0], :: stride[1], :: gap[0], :: gap[1]]
    parts = zip(np.split(taps, groups, axis=1), np.split(weight, groups), strict=True)
    out = np.concatenate(
        [np.einsum("ncyxij,ocij->noyx", *part, optimize=True) for part in parts], axis=1
    )
    return out if bias is None else out + bias[:, None, None]
