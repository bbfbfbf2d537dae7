"""The forward pass of an operator that declares that it writes to some of its inputs."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NoReturn

from .._errors import ArgumentValueError, OperatorError, about
from .._memory.protocol import Array
from .._memory.strided import Borrowed, overlap, overlaps_itself
from .record import Arrays, Context, Record


def forward(call: Context, inputs: Arrays, run: Callable[[Arrays], list[Array]]) -> list[Array]:
    """Calls `run` with the inputs. Each written one is contiguous, and overlaps no other input."""
    adapter, (written, copied) = call.adapter, checked(call, inputs)
    arrays = [adapter.copy(x) if k in copied else x for k, x in enumerate(inputs)]
    try:
        outputs = run(arrays)
    finally:
        for k in written:
            if k in copied:
                adapter.assign(inputs[k], arrays[k])
            adapter.mark_written(inputs[k])
    return with_aliases(call.record, inputs, outputs)


def checked(call: Context, inputs: Arrays) -> tuple[list[int], list[int]]:
    """The positions of the inputs that may change, and of those that need a copy."""
    record, copied = call.record, []
    borrowed = {k: _borrowed(call, k, x) for k, x in enumerate(inputs) if x is not None}
    # An empty array has nothing to overlap.
    borrowed = {k: x for k, x in borrowed.items() if x.description.byte_count}
    written = {k: x for k, x in borrowed.items() if x.writes}
    for k, array in borrowed.items():
        rival = next((x for x in written.values() if x is not array and overlap(array, x)), None)
        if array.writes and rival:
            raise ArgumentValueError(
                f"{record.name}(): '{array.name}' and '{rival.name}' overlap, and both are written "
                "in place. Pass separate arrays."
            )
        if array.writes and array.strides and overlaps_itself(array):
            raise ArgumentValueError(
                f"{record.name}(): '{array.name}' is written in place, but has several elements at "
                "one address, as a broadcast array does. Pass a copy."
            )
        if rival or (array.writes and array.strides is not None):
            copied.append(k)
    return [*written], copied


def with_aliases(record: Record, inputs: Arrays, outputs: Arrays) -> list[Array]:
    """The outputs, with the caller's own array for each one that is an input."""
    return [inputs[record.aliases[k]] if k in record.aliases else y for k, y in enumerate(outputs)]


def _borrowed(call: Context, k: int, array: Array) -> Borrowed:
    declared, adapter = call.record.input(k), call.adapter
    with about(f"{call.record.name}(): input '{declared.name}'"):
        address = adapter.address(array, declared.is_written)
    description, strides = adapter.describe(array), adapter.strides(array)
    return Borrowed(
        declared.name, array, adapter, description, declared.is_written, strides, address
    )


def repeatable(
    call: Context, inputs: Arrays, run: Callable[[], list[Array]]
) -> Callable[[], list[Array]]:
    """For debug mode, which may run forward several times: each run starts from the same inputs."""
    originals = {k: call.adapter.copy(inputs[k]) for k in call.record.written(inputs)}

    def restore_and_run() -> list[Array]:
        for k, original in originals.items():
            call.adapter.assign(inputs[k], original)
        return run()

    return restore_and_run


def refusal(record: Record, situation: str, advice: str) -> OperatorError:
    """The error for a mode in which the operator cannot run."""
    names = ", ".join(
        f"'{x.name}'" for x in (*record.inputs, record.more_inputs) if x and x.is_written
    )
    return OperatorError(f"{record.name} writes to {names} in place, {situation}. {advice}")


def no_gradient(record: Record, advice: str) -> OperatorError:
    return refusal(record, "so it has no gradient", advice)


@functools.lru_cache(maxsize=256)
def on_copies(record: Record, framework: str) -> Record:
    """The same operator for arrays that cannot change. It writes to copies, and returns those.

    Its forward plan is unchanged, since a Draft that includes that plan makes the copies.
    """
    declared = [*record.inputs, *filter(None, [record.more_inputs])]
    if any(x.is_written and k not in record.aliases.values() for k, x in enumerate(declared)):
        raise refusal(
            record,
            f"which {framework}'s arrays do not allow",
            "Return the new values as outputs, or make the operator with from_kernel.",
        )

    def forward(call: Context, inputs: Arrays) -> list[Array]:
        written = record.written(inputs)
        return record.forward(
            call, [call.adapter.copy(x) if k in written else x for k, x in enumerate(inputs)]
        )

    def backward(*_: Any) -> NoReturn:
        raise no_gradient(record, "Stop the gradients of its inputs.")

    inputs = tuple(x._replace(is_written=False, is_saved=False) for x in record.inputs)
    rules: Any = {"forward": forward, "backward": backward, "plan_backward": backward}
    return dataclasses.replace(record, inputs=inputs, aliases={}, saves_outputs=False, **rules)
