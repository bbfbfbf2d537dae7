"""A NumPy reference for DeformConv2D, which samples each tap with Remap's reference."""

from __future__ import annotations

from typing import Any

import numpy as np

from mobula_ops.op_library.Remap.reference import reference as remap


def reference(
    x: Any,
    offset: Any,
    weight: Any,
    bias: Any = None,
    mask: Any = None,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
) -> Any:
    stride, pad, gap = (np.broadcast_to(value, 2) for value in (strides, padding, dilation))
    batch, size, kernel = len(x), offset.shape[2:], weight.shape[2:]
    shifts = np.moveaxis(offset.reshape(batch, -1, *kernel, 2, *size), 4, -1)
    scales = np.ones(shifts.shape[:-1]) if mask is None else mask.reshape(shifts.shape[:-1])
    corners = np.moveaxis(np.indices(size), 0, -1) * stride - pad
    groups, out = x.shape[1] // weight.shape[1], 0
    for i, j in np.ndindex(*kernel):
        sampled = [
            remap(part, (corners + gap * (i, j) + shifts[:, k, i, j])[..., ::-1])
            * scales[:, k, None, i, j]
            for k, part in enumerate(np.split(x, shifts.shape[1], axis=1))
        ]
        taps = np.concatenate(sampled, axis=1).reshape(batch, groups, -1, *size)
        weights = weight[..., i, j].reshape(groups, -1, weight.shape[1])
        out = out + np.einsum("ngcyx,goc->ngoyx", taps, weights).reshape(batch, -1, *size)
    return out if bias is None else out + bias[:, None, None]
