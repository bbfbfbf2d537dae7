"""An operator that calls another for each item of a batch, in a native loop.

The items run one after another, each with all the threads, which is right for any kernel. Only if
the kernels plainly keep no state do the threads divide the items instead.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

from .. import config
from .._build.toolchain import current_settings
from .._errors import NoCompilerError
from .._kernels.draft import Draft
from .._kernels.native import NativeRunner, NeedsPython
from .._kernels.threads import thread_count
from .._memory.protocol import CPU, Array, Description
from . import batching
from .call import Call
from .record import Arrays, Batch, Context, Descriptions, Flags, Operations, Record, Saved

_FEWEST_ITEMS_FOR_A_THREAD = 4


def whole_batch(call: Context, size: int, is_batched: Flags, may_loop: bool = True) -> Batch | None:
    """One call for a batch: by the record's own rule, or else a loop if it has plans."""
    batch = call.record.batch(call, size, is_batched) if call.record.batch else None
    if batch or not (may_loop and call.record.plan_forward):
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
        reads_inputs=lambda call, wanted: loop.item(call).kept_inputs(wanted),
        with_residuals=loop.with_residuals,
        # A batch of batches is one longer batch.
        batch=batching.by_rows,
        count_rows=batching.count_rows,
        saves_outputs=inner.saves_outputs,
        may_write_inputs=False,
        may_be_random=False,
        may_wait=inner.may_wait,
        is_repeatable=inner.is_repeatable,
        follows_autocast=inner.follows_autocast,
    )


class _State(NamedTuple):
    inner: Call
    # These are kept for a call that is repeated.
    runners: dict[object, NativeRunner]


@dataclasses.dataclass(frozen=True)
class _Loop:
    """The rules of that operator. All its outputs have the batch as their first axis."""

    inner: Any
    is_batched: tuple[bool, ...]

    def infer_shapes(self, call: Context, shapes: Sequence[Any]) -> list[Any]:
        size = next(compress(shapes, self.is_batched))[0]
        items = [s[1:] if flag else s for s, flag in zip(shapes, self.is_batched, strict=True)]
        return [(size, *shape) for shape in self.inner.infer_shapes(call.state.inner, items)]

    def item(self, call: Context) -> Call:
        """The inner operator's call for one item."""
        item = Call(self.inner, call.adapter, call.parameters)
        item.infer(tuple(map(_of_item, call.inputs, self.is_batched)), call.device)
        return item

    def with_residuals(self, call: Context) -> Record | None:
        inner = self.item(call).with_residuals().record
        return None if inner is self.inner else _record(inner, self.is_batched)

    def forward(self, call: Context, inputs: Arrays) -> list[Array]:
        outputs = [*map(call.adapter.buffer, call.outputs)]
        self._for_each(call, None, inputs, outputs)
        return outputs

    def backward(
        self, call: Any, dy: Arrays, wanted: Flags, saved: Callable[[], Saved]
    ) -> list[Array]:
        adapter, (inputs, outputs) = call.adapter, saved()
        gradients: list[Array] = [None] * len(wanted)
        for k, x in compress(enumerate(call.inputs), wanted):
            # An input that the items share gets the sum of their gradients.
            total = x._replace(dtype=x.dtype.accumulator)
            gradients[k] = adapter.buffer(x) if self.is_batched[k] else adapter.zeros(total)
        self._for_each(call, (*wanted,), [*inputs, *outputs, *dy], gradients)
        triples = zip(gradients, call.inputs, self.is_batched, strict=True)
        return [g if flag or g is None else adapter.converted(g, x) for g, x, flag in triples]

    def differentiable_backward(
        self, call: Context, operations: Operations, dy: Arrays, wanted: Flags, saved: Saved
    ) -> list[Array]:
        item, count = self.item(call), len(wanted)
        rule = self.inner.differentiable_backward

        def of_item(arrays: Arrays) -> Arrays:
            return rule(item, operations, arrays[count:], wanted, (arrays[:count], ()))  # type: ignore[no-any-return]

        flags = [*self.is_batched, *[True] * len(dy)]
        gradients = operations.map(of_item, [*saved[0], *dy], flags)
        pairs = zip(gradients, self.is_batched, strict=True)
        return [dx if flag or dx is None else dx.sum(0) for dx, flag in pairs]

    def tangents(
        self, call: Context, operations: Operations, inputs: Arrays, given: Arrays
    ) -> list[Array]:
        item, count = self.item(call), len(inputs)

        def of_item(arrays: Arrays) -> Arrays:
            return item.tangents(operations, arrays[:count], arrays[count:])

        return [*operations.map(of_item, [*inputs, *given], self.is_batched * 2)]

    def _for_each(
        self, call: Context, wanted: Flags | None, arguments: Arrays, results: Arrays
    ) -> None:
        """Fills the results by each item's forward pass, or with `wanted` by its backward pass."""
        adapter, size, count = call.adapter, call.outputs[0].shape[0], len(self.is_batched)
        if size == 0:
            return
        own, totals = self._own_and_summed(results, wanted)
        arrays = [*arguments]
        flags = [x is not None and (k >= count or self.is_batched[k]) for k, x in enumerate(arrays)]
        for k, array in enumerate(arrays):
            # An array that has been broadcast along the batch need not be copied for each item.
            if flags[k] and (adapter.strides(array) or [1])[0] == 0:
                array, flags[k] = array[0], False
            arrays[k] = None if array is None else adapter.contiguous(array)
        described = [None if x is None else adapter.describe(x) for x in (*arrays, *totals)]
        flags += [False] * len(totals)
        try:
            runner = self._runner(call, wanted, (*map(_of_item, described, flags),), len(arrays))
            given = compress(zip((*arrays, *totals), flags, strict=True), described)
            _run_natively(call, runner, [*given], own, has_totals=bool(totals))
        except (NeedsPython, NoCompilerError):
            item, end = self.item(call), count + len(call.outputs)
            for j in range(size):
                xs = [x[j] if flag else x for x, flag in zip(arrays, flags, strict=False)]
                saved: Any = functools.partial(tuple, (xs[:count], xs[count:end]))
                found = item.backward(xs[end:], wanted, saved) if wanted else item.forward(xs)
                values, terms = self._own_and_summed(found, wanted)
                for result, value in zip(own, values, strict=True):
                    adapter.assign(result[j], value)
                for total, term in zip(totals, terms, strict=True):
                    adapter.assign(total, total + term)

    def _own_and_summed(self, results: Arrays, wanted: Flags | None) -> tuple[Arrays, Arrays]:
        if wanted is None:
            return results, ()
        pairs = [*compress(zip(results, self.is_batched, strict=True), wanted)]
        return [dx for dx, flag in pairs if flag], [dx for dx, flag in pairs if not flag]

    def _runner(
        self, call: Context, wanted: Flags | None, items: Descriptions, count: int
    ) -> NativeRunner:
        """It takes one item's `count` arguments, and then the sums."""
        adapter, inner, known = call.adapter, self.inner, call.state.runners
        stream = call.device != CPU and adapter.stream(call.device)
        # A native runner has these built in.
        settings = current_settings(), thread_count([adapter]), adapter.wants_fixed_order(), stream
        key = wanted, items, settings, config.MIN_PARALLEL_WORK
        if key not in known:
            item, draft = self.item(call), Draft(items)
            runner = inner.plan_backward(item, wanted) if wanted else inner.plan_forward(item)
            results = draft.include(runner.plan, draft.arguments[:count])
            own, terms = self._own_and_summed(results, wanted)
            for total, term in zip(draft.arguments[count:], terms, strict=True):
                draft.add_to(total, term)
            known[key] = NativeRunner(draft.finished(own), runner, item.values.numbers)
        return known[key]  # type: ignore[no-any-return]


def _of_item(description: Description | None, is_batched: bool) -> Any:
    if description and is_batched:
        return description._replace(shape=description.shape[1:])
    return description


def _run_natively(
    call: Context,
    runner: NativeRunner,
    arguments: list[tuple[Array, bool]],
    results: Arrays,
    has_totals: bool,
) -> None:
    """Each argument comes with a flag that says whether it has the batch as its first axis."""
    adapter, size, threads = call.adapter, call.outputs[0].shape[0], thread_count([call.adapter])
    # Scratch arrays serve one item at a time.
    are_apart = call.device == CPU and not (runner.scratch or has_totals)
    is_small = size * runner.work < config.MIN_PARALLEL_WORK
    is_worthwhile = size >= _FEWEST_ITEMS_FOR_A_THREAD * threads and not is_small
    workers = threads if are_apart and is_worthwhile and runner.can_run_side_by_side else 1
    arrays = [
        *arguments,
        *((y, True) for y in results),
        *((adapter.buffer(x), False) for x in runner.scratch),
    ]
    strides = [adapter.describe(x).byte_count // size if flag else 0 for x, flag in arrays]
    addresses = [adapter.address(x, k >= len(arguments)) for k, (x, _) in enumerate(arrays)]
    runner.run_for_each(size, addresses, strides, workers)
