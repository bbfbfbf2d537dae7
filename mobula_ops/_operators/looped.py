"""An operator that calls another for each item of a batch, in a native loop.

The items run one after another, each with all the threads, which is right for any kernel. Only if
the kernels plainly keep no state do the threads divide the items instead.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

from .._errors import NoCompilerError
from .._kernels.schedule import helpers
from .._kernels.threads import thread_count
from .._memory.protocol import CPU, Array, Description
from . import batching
from .arrays import ArrayAdapter
from .call import Call
from .nested import spread
from .record import Arrays, Batch, Context, Flags, Operations, Record, Saved
from .staging import NeedsValues, Rule, Staged, conditions, stage

_FEWEST_ITEMS_FOR_A_THREAD = 4


def whole_batch(call: Context, size: int, is_batched: Flags, may_loop: bool = True) -> Batch | None:
    """One call for a batch: by the record's own rule, or else a loop if it `only_calls_kernels`."""
    batch = call.record.batch(call, size, is_batched) if call.record.batch else None
    if batch or not (may_loop and call.record.only_calls_kernels):
        return batch
    pairs = [*zip(call.inputs, is_batched, strict=True)]
    shapes = [(size, *x.shape) if x and flag else None for x, flag in pairs]
    return Batch(_record(call.record, tuple(is_batched)), call.parameters, shapes)


@functools.cache
def _record(inner: Record, is_batched: tuple[bool, ...]) -> Record:
    loop = _Loop(inner, is_batched)
    flags = [*is_batched, *[False] * len(inner.inputs)]
    return Record(
        name=inner.name,
        inputs=tuple(x._replace(has_rows=flags[k]) for k, x in enumerate(inner.inputs)),
        parameter_names=inner.parameter_names,
        hidden_outputs=inner.hidden_outputs,
        start=lambda call: _State(Call(inner, call.adapter, call.parameters), {}),
        infer_shapes=loop.infer_shapes,
        infer_dtypes=lambda call, *others: inner.infer_dtypes(call.state.inner, *others),
        forward=loop.forward,
        backward=inner.backward and loop.backward,
        differentiable_backward=inner.differentiable_backward and loop.differentiable_backward,
        tangents=inner.tangents and loop.tangents,
        reads_inputs=lambda call, wanted: loop.item(call, call.adapter).kept_inputs(wanted),
        # A batch of batches is one longer batch.
        batch=batching.by_rows,
        count_rows=batching.count_rows,
        saves_outputs=inner.saves_outputs,
        may_write_inputs=False,
        may_be_random=False,
        is_repeatable=inner.is_repeatable,
        follows_autocast=inner.follows_autocast,
    )


class _State(NamedTuple):
    inner: Call
    # What has been staged, for a call that is repeated.
    staged: dict[object, Staged]


@dataclasses.dataclass(frozen=True)
class _Loop:
    """The rules of that operator. All its outputs have the batch as their first axis."""

    inner: Record
    is_batched: tuple[bool, ...]

    def infer_shapes(self, call: Context, shapes: Sequence[Any]) -> list[Any]:
        size = next(compress(shapes, self.is_batched))[0]
        items = [s[1:] if flag else s for s, flag in zip(shapes, self.is_batched, strict=True)]
        return [(size, *shape) for shape in self.inner.infer_shapes(call.state.inner, items)]

    def item(self, call: Context, adapter: ArrayAdapter) -> Call:
        """The inner operator's call for one item."""
        item = Call(self.inner, adapter, call.parameters)
        item.infer(tuple(map(_of_item, call.inputs, self.is_batched)), call.device)
        return item

    def forward(self, call: Context, inputs: Arrays) -> list[Array]:
        def rule(adapter: ArrayAdapter, arrays: Arrays) -> Arrays:
            return self.item(call, adapter).forward(arrays)

        outputs = [*map(call.adapter.buffer, call.outputs)]
        _for_each(call, "forward", rule, inputs, self.is_batched, outputs)
        return outputs

    def backward(
        self, call: Context, dy: Arrays, wanted: Flags, saved: Callable[[], Saved]
    ) -> list[Array]:
        adapter, (inputs, outputs) = call.adapter, saved()
        pairs = [*zip(wanted, self.is_batched, strict=True)]
        # An input that the items share gets the sum of their gradients.
        is_own, is_summed = [w and b for w, b in pairs], [w and not b for w, b in pairs]
        own = [adapter.buffer(x) for x in compress(call.inputs, is_own) if x]
        summed = [x for x in compress(call.inputs, is_summed) if x]
        totals = [adapter.zeros(x._replace(dtype=x.dtype.accumulator)) for x in summed]

        def rule(adapter: ArrayAdapter, arrays: Arrays) -> Arrays:
            pending = iter(arrays)
            xs, ys, dys, sums = ([next(pending) for _ in group] for group in groups)
            gradients = self.item(call, adapter).backward(dys, wanted, lambda: (xs, ys))
            for dx, total in zip(compress(gradients, is_summed), sums, strict=True):
                helpers("moves").add(math.prod(dx.shape), dx, total)
            return [*compress(gradients, is_own)]

        groups = inputs, outputs, dy, totals
        flags = [*self.is_batched, *[True] * (len(outputs) + len(dy)), *[False] * len(totals)]
        _for_each(call, (*wanted,), rule, [x for group in groups for x in group], flags, own)
        sums = spread(map(adapter.converted, totals, summed), is_summed)
        return [a if b is None else b for a, b in zip(spread(own, is_own), sums, strict=True)]

    def differentiable_backward(
        self, call: Context, operations: Operations, dy: Arrays, wanted: Flags, saved: Saved
    ) -> list[Array]:
        item, count = self.item(call, call.adapter), len(wanted)
        rule: Any = self.inner.differentiable_backward

        def of_item(arrays: Arrays) -> Arrays:
            return rule(item, operations, arrays[count:], wanted, (arrays[:count], ()))  # type: ignore[no-any-return]

        flags = [*self.is_batched, *[True] * len(dy)]
        gradients = operations.map(of_item, [*saved[0], *dy], flags)
        pairs = zip(gradients, self.is_batched, strict=True)
        return [dx if flag or dx is None else dx.sum(0) for dx, flag in pairs]

    def tangents(
        self, call: Context, operations: Operations, inputs: Arrays, given: Arrays
    ) -> list[Array]:
        item, count = self.item(call, call.adapter), len(inputs)

        def of_item(arrays: Arrays) -> Arrays:
            return item.tangents(operations, arrays[:count], arrays[count:])

        return [*operations.map(of_item, [*inputs, *given], self.is_batched * 2)]


def _of_item(description: Description | None, is_batched: bool) -> Any:
    if description and is_batched:
        return description._replace(shape=description.shape[1:])
    return description


def _for_each(
    call: Context,
    purpose: object,
    rule: Rule,
    arguments: Arrays,
    is_batched: Flags,
    results: Arrays,
) -> None:
    """Fills the results with what the rule gives for each item. An argument may be None.

    `purpose` tells this rule from the call's others.
    """
    adapter, size = call.adapter, call.outputs[0].shape[0]
    if size == 0:
        return
    is_present = [x is not None for x in arguments]
    arrays, flags = [*compress(arguments, is_present)], [*compress(is_batched, is_present)]
    for k, array in enumerate(arrays):
        # An array that has been broadcast along the batch need not be copied for each item.
        if flags[k] and (adapter.strides(array) or [1])[0] == 0:
            arrays[k], flags[k] = array[0], False
        arrays[k] = adapter.contiguous(arrays[k])

    def on_present(adapter: ArrayAdapter, given: Arrays) -> Arrays:
        return rule(adapter, spread(given, is_present))

    try:
        items = tuple(map(_of_item, map(adapter.describe, arrays), flags))
        key = purpose, *is_present, items, conditions(adapter, call.device)
        if (staged := call.state.staged.get(key)) is None:
            staged = call.state.staged[key] = stage(on_present, items, adapter)
        strides = [x.byte_count if flag else 0 for x, flag in zip(items, flags, strict=True)]
        _run_natively(call, size, staged, arrays, strides, results)
    except (NeedsValues, NoCompilerError):
        for j in range(size):
            given = [x[j] if flag else x for x, flag in zip(arrays, flags, strict=True)]
            for result, value in zip(results, on_present(adapter, given), strict=True):
                adapter.assign(result[j], value)


def _run_natively(
    call: Context, size: int, staged: Staged, arrays: Arrays, strides: list[int], results: Arrays
) -> None:
    adapter, threads = call.adapter, thread_count([call.adapter])
    # Scratch arrays, and the sums among the arguments, serve one item at a time.
    are_apart = call.device == CPU and not (staged.scratch or staged.writes_arguments)
    is_worthwhile = size >= _FEWEST_ITEMS_FOR_A_THREAD * threads
    workers = threads if are_apart and is_worthwhile and staged.schedule.can_run_side_by_side else 1
    scratch = [*map(adapter.buffer, staged.scratch)]
    strides = [*strides, *(y.byte_count for y in staged.results), *[0] * len(scratch)]
    addresses = [adapter.address(x, False) for x in arrays]
    addresses += [adapter.address(x, True) for x in (*results, *scratch)]
    staged.schedule.run_for_each(size, addresses, strides, workers)
