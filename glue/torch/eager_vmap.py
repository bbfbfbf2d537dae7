"""A short way through torch.vmap, for a call that is not being traced.

The general way makes a graph's node, and takes a millisecond. This one takes the batch out of the
tensors, calls one operator on all of it, and puts the batch back into the results.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from mobula_ops._kernels.remembered import remembered
from mobula_ops._memory.protocol import Description, Shape
from mobula_ops._operators import batching, looped
from mobula_ops._operators.arguments import describe_inputs
from mobula_ops._operators.call import Call
from mobula_ops._operators.nested import is_plain
from mobula_ops._operators.record import NO_PARAMETERS, Arrays, Batch, Parameters, Record
from mobula_ops.glue.torch import internals, transforms
from mobula_ops.glue.torch.symbolic import RECORDING
from mobula_ops.glue.torch.tensors import PLAIN_CLASSES

Apply = Callable[[Record, Arrays, Parameters], Arrays]


def apply(record: Record, inputs: Arrays, parameters: Parameters, run: Apply) -> Arrays | None:
    """Gives None unless the innermost transform is vmap, and the record can take a whole batch."""
    vmap = internals.innermost_vmap()
    values = *parameters.args, *parameters.kwargs.values()
    if vmap is None or record.is_in_place or not all(map(is_plain, values)):
        return None
    if not all(x is None or type(x) in PLAIN_CLASSES for x in inputs):
        return None
    level, size, randomness = vmap.level(), vmap.batch_size(), vmap.randomness()
    parts: list[Any] = [
        (x, None) if x is None else internals.unwrap_batch(x, level) for x in inputs
    ]
    flags = tuple(dim is not None for _, dim in parts)
    if not (any(flags) and transforms.may_merge(record, randomness)):
        return None
    items = describe_inputs(record, RECORDING, inputs)
    with vmap.lower():
        if record.is_repeatable and not values:
            batch, shapes = remembered(_plan, record, items, size, flags)
        else:
            batch, shapes = _plan(record, items, size, flags, parameters)
        if batch is None:
            return None
        arrays = [x.movedim(dim, 0) if dim else x for x, dim in parts]
        merged = batching.merged(torch, size, arrays, flags, batch.shapes)
        checked = transforms.following_randomness(record, randomness, run)
        outputs = checked(batch.record, merged, batch.parameters)
        results = [batching.separated(size, *pair) for pair in zip(outputs, shapes, strict=False)]
    return [internals.wrap_batch(y, 0, level) for y in results]


def _plan(
    record: Record,
    items: tuple[Description | None, ...],
    size: int,
    is_batched: tuple[bool, ...],
    parameters: Parameters = NO_PARAMETERS,
) -> tuple[Batch | None, list[Shape]]:
    """The call for the whole batch, and the shapes of one item's outputs."""
    if not (record.batch or record.plan_forward):
        return None, []
    call = Call(record, RECORDING, parameters)
    model: Any = next(filter(None, items))
    call.infer(items, model.device)
    return looped.whole_batch(call, size, is_batched), [y.shape for y in call.outputs]
