"""Runs an operator on DTensors: each process calls it on its own pieces.

On each axis of the mesh, an input stays sharded if the operator's record says that its pieces are
independent. Whatever else is sharded gets replicated first.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from mobula_ops._errors import ArgumentTypeError, ArgumentValueError
from mobula_ops._memory.protocol import Array, Description
from mobula_ops._operators import in_place
from mobula_ops._operators.call import Call
from mobula_ops._operators.record import Arrays, Parameters, Record
from mobula_ops.glue.torch.symbolic import MetaAdapter


class _Split(NamedTuple):
    """The placements on one axis of the mesh."""

    inputs: Sequence[Any]
    outputs: Any


def apply(
    record: Record, inputs: Arrays, parameters: Parameters, run: Callable[[Arrays], Arrays]
) -> Arrays:
    """`run` calls the operator on plain tensors."""
    call = Call(record, MetaAdapter(), parameters)
    call.prepare(inputs)
    mesh = next(x.device_mesh for x in inputs if isinstance(x, DTensor))
    given = [_on_mesh(record, k, x, mesh) for k, x in enumerate(inputs)]
    columns = ([x if x is None else x.placements[d] for x in given] for d in range(mesh.ndim))
    splits = [_split(call, placements) for placements in columns]
    results = run([x if x is None else _piece(record, k, x, splits) for k, x in enumerate(given)])
    placements = [split.outputs for split in splits]
    pairs = zip(results, call.outputs, strict=False)
    outputs = [_whole(piece, output, mesh, placements) for piece, output in pairs]
    return in_place.with_aliases(record, inputs, outputs)


def _on_mesh(record: Record, k: int, x: Array, mesh: Any) -> Array:
    """As in torch's own functions, only a tensor without axes counts as replicated unasked."""
    subject = f"{record.name}(): input '{record.input(k).name}'"
    if isinstance(x, DTensor) and x.device_mesh != mesh:
        raise ArgumentValueError(f"{subject} is on another device mesh than an earlier input.")
    if x is None or isinstance(x, DTensor):
        return x
    if torch.func.debug_unwrap(x) is not x:
        raise ArgumentTypeError(
            f"{subject} is being transformed by torch.func, but another input is a DTensor. "
            "Transform a function of the local tensors instead."
        )
    if x.dim():
        raise ArgumentTypeError(
            f"{subject} is a plain tensor, but another input is a DTensor. Make it one too, as "
            "with DTensor.from_local."
        )
    return DTensor.from_local(x, mesh, [Replicate()] * mesh.ndim, run_check=False)


def _split(call: Call, placements: Sequence[Any]) -> _Split:
    """Follows the first input whose sharding can be kept. Only a written one counts, if any is."""
    candidates = call.record.written(placements) or range(len(placements))
    for k in candidates:
        placement = placements[k]
        axes = _independent_axes(call, k, placement.dim) if hasattr(placement, "dim") else None
        # Only the plainest kind of sharding can be moved to another axis.
        if axes and (type(placement) is Shard or {*axes} <= {placement.dim, None}):
            *inputs, output = (_moved(placement, axis) for axis in axes)
            return _Split(inputs, output)
    return _Split([Replicate()] * len(placements), Replicate())


def _independent_axes(call: Call, k: int, axis: int) -> list[int | None] | None:
    """If input k may be cut along this axis: the matching axis of each input, then the outputs'."""
    record = call.record
    if record.is_pointwise:
        shapes = [x.shape if x else () for x in (*call.inputs, *call.outputs)]
        from_end = axis - len(shapes[k])
        length = shapes[-1][from_end]
        is_full = [len(shape) >= -from_end and shape[from_end] == length for shape in shapes]
        axes = [
            len(s) + from_end if flag else None for s, flag in zip(shapes, is_full, strict=True)
        ]
        return axes if is_full[k] else None
    has_rows = [record.input(j).has_rows for j in range(len(call.inputs))]
    if axis == 0 and has_rows[k] and record.count_rows and record.count_rows(call) is not None:
        return [0 if flag else None for flag in (*has_rows, True)]
    return None


def _moved(placement: Any, axis: int | None) -> Any:
    if axis is None:
        return Replicate()
    return placement if axis == placement.dim else Shard(axis)


def _piece(record: Record, k: int, x: Array, splits: Sequence[_Split]) -> Array:
    placements = tuple(split.inputs[k] for split in splits)
    # A replicated input that meets sharded ones gets only a part of its gradient in each process.
    is_shared = [
        split.inputs[k].is_replicate() and not split.outputs.is_replicate() for split in splits
    ]
    if record.input(k).is_written and (placements != x.placements or any(is_shared)):
        raise in_place.refusal(
            record,
            f"so '{record.input(k).name}' cannot be redistributed from {x.placements}",
            "Replicate all inputs, or shard them by rows and declare `batched_inputs`.",
        )
    if placements != x.placements:
        x = x.redistribute(placements=placements)
    of_gradient = [Partial() if flag else p for p, flag in zip(placements, is_shared, strict=True)]
    return x.to_local(grad_placements=of_gradient)


def _whole(piece: Array, output: Description, mesh: Any, placements: Sequence[Any]) -> Array:
    shape = piece.shape if None in output.shape else output.shape
    order = range(len(shape)) if piece.is_contiguous() else piece.dim_order()
    strides = torch.empty_permuted(shape, [*order], device="meta").stride()
    return DTensor.from_local(
        piece, mesh, placements, run_check=False, shape=torch.Size(shape), stride=strides
    )
