"""What is done to a call's tensors first, whether the call then runs or is traced."""

from __future__ import annotations

import sys
from collections.abc import Callable

import torch

from mobula_ops._errors import ArgumentValueError
from mobula_ops._memory.protocol import Array
from mobula_ops._operators.record import Arrays, Parameters, Record
from mobula_ops.glue.torch import autocast, internals
from mobula_ops.glue.torch.tensors import is_making_fx

Run = Callable[[Arrays], Arrays]


def apply(record: Record, inputs: Arrays, parameters: Parameters, run: Run) -> Arrays:
    """Calls `run` with tensors that need no more than the record's own rules."""
    inputs = autocast.cast_inputs(record, inputs)

    def run_locally(tensors: Arrays) -> Arrays:
        return _in_own_layout(tensors, run) if record.keeps_layout else run(tensors)

    # Importing this takes a second, and without it there can be no DTensor.
    dtensor = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ())
    if any(isinstance(x, dtensor) for x in inputs):
        from mobula_ops.glue.torch import distributed

        return distributed.apply(record, inputs, parameters, run_locally)
    return run_locally(inputs)


def _in_own_layout(inputs: Arrays, run: Run) -> Arrays:
    """Puts the axes in the order in which the largest input has them in memory, and then back."""
    tensors = [x for x in inputs if x is not None]
    are_dense = all(isinstance(x, torch.Tensor) and x.layout is torch.strided for x in tensors)
    if not are_dense or all(x.dim() < 2 or x.is_contiguous() for x in tensors):
        return run(inputs)
    rank = max((x.dim() for x in tensors), default=0)
    # A tensor that is broadcast, or that will be, says nothing of the order.
    whole = [x for x in tensors if x.dim() == rank and 0 not in x.stride()]
    model = max(whole, key=torch.Tensor.numel, default=None)
    if model is None or model.is_contiguous():
        return run(inputs)
    strides = model.stride()
    order = sorted(range(rank), key=lambda axis: -strides[axis])
    try:
        (output,) = run([x if x is None else _with_rank(x, rank).permute(order) for x in inputs])
    except ArgumentValueError:  # The error must show the shapes that the caller gave.
        return run(inputs)
    restored = output.permute([order.index(axis) for axis in range(rank)])
    # Autograd forbids some in-place changes to a view. Nothing else holds this one's base.
    is_eager = type(output) is torch.Tensor and not (
        torch.compiler.is_compiling() or is_making_fx()
    )
    return [internals.as_own_tensor(restored) if is_eager else restored]


def _with_rank(tensor: Array, rank: int) -> Array:
    return tensor if tensor.dim() == rank else tensor[(None,) * (rank - tensor.dim())]
