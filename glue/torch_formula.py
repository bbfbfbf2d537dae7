"""Derivatives of any order, forward mode and batching, for operators from mobula.elementwise.

Each partial derivative of a formula is an operator of the same kind, so torch can go on
differentiating whatever is made from those.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from mobula_ops._dtypes import FLOAT32
from mobula_ops._errors import OperatorError
from mobula_ops._operators.call import Call
from mobula_ops.glue import torch_adapter
from mobula_ops.glue.protocol import Array


class NoForwardMode(OperatorError, NotImplementedError):
    pass


def is_formula(call: Call) -> bool:
    partial = getattr(call.instance, "_mobula_partial", None)
    return partial is not None and partial(FLOAT32) is not None


def gradients(
    call: Call, inputs: Sequence[Any], dy: Array | None, wanted: Sequence[bool]
) -> list[Array]:
    return [
        torch.zeros_like(x) if dy is None else _term(call, inputs, k, dy).sum_to_size(x.shape).to(x)
        for k, x in enumerate(inputs)
        if wanted[k]
    ]


def tangent(call: Call, inputs: Sequence[Any], tangents: Sequence[Array | None]) -> Array:
    if not is_formula(call):
        raise NoForwardMode(
            f"{call.name} has no forward-mode derivative. Only mobula.elementwise derives one."
        )
    # Torch turns forward mode off here, which would make an outer jvp see a constant.
    inputs = primals(inputs)
    with torch.autograd.forward_ad._set_fwd_grad_enabled(True):
        terms = [
            _term(call, inputs, k, t)
            for k, t in enumerate(tangents)
            if t is not None and t.is_floating_point()
        ]
        dtype = torch_adapter.TORCH_DTYPES[call.outputs[0].dtype.name]
        return sum(terms[1:], terms[0]).to(dtype)


def primals(tensors: Sequence[Any]) -> list[Any]:
    return [x if x is None else torch.autograd.forward_ad.unpack_dual(x).primal for x in tensors]


def batched(call: Call, inputs: Sequence[Any], in_dims: Sequence[int | None]) -> Array:
    """One call for a whole batch, whose dimension comes first in the result."""
    rank = len(call.outputs[0].shape)

    def aligned(x: Array, dim: int) -> Array:
        return x.movedim(dim, 0)[(slice(None), *[None] * (rank + 1 - x.dim()))]

    pairs = zip(inputs, in_dims, strict=True)
    return _applied(call, [x if dim is None else aligned(x, dim) for x, dim in pairs])


def _term(call: Call, inputs: Sequence[Any], k: int, weight: Array) -> Array:
    """The derivative by input k times a weight. As in the kernel, a weight of zero gives zero."""
    slope = _applied(call, [_widened(x) for x in inputs], k)
    return torch.where(slope.isfinite() | (weight != 0), slope, 0) * weight


def _widened(x: Any) -> Any:
    return x.float() if x is not None and x.dtype in (torch.float16, torch.bfloat16) else x


def _applied(call: Call, inputs: Sequence[Any], *by: int) -> Array:
    dtype = call.outputs[0].dtype
    definition, parameters = call.instance._mobula_partial(dtype.accumulator if by else dtype, *by)
    return torch_adapter.ADAPTER.apply(definition, inputs, parameters)[0]
