"""Turns a batch of calls into one call, for a transform such as `vmap`."""

from __future__ import annotations

from types import ModuleType

from .._memory.protocol import Array, Shape
from .record import Arrays, Batch, Context, Flags


def count_rows(call: Context) -> int | None:
    """The first length of the inputs that have rows and of all outputs, if they agree on one."""
    arrays = [x for k, x in enumerate(call.inputs) if x and call.record.input(k).has_rows]
    lengths = [x.shape[0] if x.shape else None for x in (*arrays, *call.outputs)]
    return lengths[0] if arrays and all(n == lengths[0] for n in lengths) else None


def by_rows(call: Context, size: int, is_batched: Flags) -> Batch | None:
    """The batch rule of an operator with independent rows: it puts all items' rows together."""
    record = call.record
    rows = record.count_rows(call) if record.count_rows else None
    has_rows = [record.input(k).has_rows for k in range(len(call.inputs))]
    if rows is None or any(flag and not has_rows[k] for k, flag in enumerate(is_batched)):
        return None
    shapes = [
        (size * rows, *x.shape[1:]) if x and has_rows[k] else None
        for k, x in enumerate(call.inputs)
    ]
    return Batch(record, call.parameters, shapes)


def merged(
    module: ModuleType, size: int, arrays: Arrays, is_batched: Flags, shapes: list[Shape | None]
) -> list[Array]:
    """The arrays as the one call takes them. A flagged array has the batch as its first axis."""

    def merge(array: Array, has_batch: bool, shape: Shape | None) -> Array:
        if array is None or shape is None:
            return array
        whole = array if has_batch else module.broadcast_to(array, (size, *array.shape))
        return whole if tuple(whole.shape) == tuple(shape) else whole.reshape(shape)

    return [*map(merge, arrays, is_batched, shapes)]


def separated(size: int, array: Array, item_shape: Shape) -> Array:
    """A result of the one call, with the batch as its first axis."""
    shape = (size, *item_shape)
    return array if tuple(array.shape) == shape else array.reshape(shape)
