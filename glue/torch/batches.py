"""Replaces a node under torch.vmap with one node for the whole batch, where its record allows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import torch

from mobula_ops._memory.protocol import Array
from mobula_ops._operators import batching, looped, stateless
from mobula_ops._operators.record import Arrays, Flags
from mobula_ops.glue.torch import planning
from mobula_ops.glue.torch.node import Node
from mobula_ops.glue.torch.symbolic import RECORDING

# For each tensor, the axis that holds the batch, or None if the items share that tensor.
Dims = Sequence[int | None]


def forward(
    apply: Callable[[Node, Arrays], Arrays], node: Node, size: int, dims: Dims, tensors: Arrays
) -> Arrays | None:
    """The node's results, each with the batch as its first axis. `apply` runs the new node."""
    flags = [dim is not None for dim in dims]
    if not (found := _whole(node, size, _batch_first(tensors, dims), flags, flags)):
        return None
    *outputs, digest = apply(*found)
    pairs = zip(outputs, node.shapes(), strict=True)
    results = [batching.separated(size, y, (*shape,)) for y, shape in pairs]
    return [*results, _unknown_unless_zero(digest).expand(size)] if node.has_digest else results


def backward(
    apply: Callable[[Node, Arrays], Arrays],
    node: Node,
    wanted: Flags,
    size: int,
    dims: Dims,
    tensors: Arrays,
) -> Arrays | None:
    """Each item's wanted gradients. `apply` runs the new node's backward."""
    inputs, outputs, digest, gradients = node.split(_batch_first(tensors, dims))
    flags: Any = node.split([dim is not None for dim in dims])
    is_batched, output_is_batched, _, gradient_is_batched = flags
    # Each item needs a gradient of its own, even for an input that they share.
    differs = [a or b for a, b in zip(is_batched, wanted, strict=True)]
    if not (found := _whole(node, size, inputs, is_batched, differs)):
        return None
    whole, merged = found
    shapes: list[Any] = whole.shapes()
    saved = batching.merged(torch, size, outputs, output_is_batched, shapes)
    merged += [y for y in saved if y is not None]
    merged.append(_unknown_unless_zero(merged[0].new_zeros(()) if digest is None else digest))
    merged += batching.merged(torch, size, gradients, gradient_is_batched, shapes)
    items = compress(map(_item_shape, inputs, is_batched), wanted)
    results = (dx for dx in apply(whole, merged) if dx is not None)
    return [batching.separated(size, *pair) for pair in zip(results, items, strict=True)]


def _whole(
    node: Node, size: int, tensors: Arrays, is_batched: Flags, differs: Flags
) -> tuple[Node, list[Array]] | None:
    """The node for the whole batch, and its tensors. `differs` flags those that it must split."""
    record = node.recipe.record
    # An exported program could not find the operator that loops, which is not published.
    may_loop = bool(record.plan_forward) and not torch.compiler.is_exporting()
    has_only_inputs = len(tensors) == sum(node.present)
    if not ((record.batch or may_loop) and has_only_inputs and any(differs)):
        return None
    pairs = zip(tensors, is_batched, strict=True)
    call = node.call([x.new_empty(x.shape[1:]) if flag else x for x, flag in pairs], RECORDING)
    flags = node.spread(differs, False)
    batch = looped.whole_batch(call, size, flags, may_loop)
    if batch is None:
        return None
    arrays, has_batch = node.spread(tensors), node.spread(is_batched, False)
    inputs = batching.merged(torch, size, arrays, has_batch, batch.shapes)
    return planning.plan_node(batch.record, inputs, batch.parameters, is_batch=True)


def _batch_first(tensors: Arrays, dims: Dims) -> list[Array]:
    return [x.movedim(dim, 0) if dim else x for x, dim in zip(tensors, dims, strict=True)]


def _item_shape(tensor: Array, is_batched: bool) -> Any:
    return tensor.shape[1:] if is_batched else tensor.shape


def _unknown_unless_zero(digests: Array) -> Array:
    """A batch's digest says nothing of an item's, nor an item's of the batch's, unless it is 0."""
    return digests.any() * stateless.UNKNOWN
