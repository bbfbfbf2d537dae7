"""Runs a rule on placeholders, to learn which kernel calls it makes. The result is a schedule.

Native code can then make those calls with no Python in between: for each item of a batch, or from
inside a compiled JAX function. This works for a record that `only_calls_kernels`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .. import config
from .._build.toolchain import current_settings
from .._kernels.kernel import PutOff
from .._kernels.schedule import Schedule, helpers
from .._kernels.threads import thread_count
from .._memory.protocol import CPU, Array, Description, Device, MemoryAdapter, Shape
from .._memory.registry import ADAPTERS
from .arrays import ArrayAdapter
from .record import Arrays

# A function from arrays to new arrays, written so that it works with any adapter.
Rule = Callable[[ArrayAdapter, Arrays], Arrays]


class NeedsValues(Exception):
    """A rule looks at its arrays' values, so it has no schedule and must run in Python."""


@dataclass(eq=False)
class _Memory:
    description: Description
    # Whether it has been cleared, and not written since.
    is_zero: bool = False
    is_written: bool = False


class Placeholder:
    """A contiguous array whose memory is given only when the schedule runs."""

    def __init__(self, memory: _Memory, shape: Shape) -> None:
        self.memory, self.shape, self.dtype = memory, shape, memory.description.dtype

    def reshape(self, shape: Shape) -> Placeholder:
        return Placeholder(self.memory, shape)


class Staged(NamedTuple):
    """The schedule's arrays are the rule's arguments, then its results, and then its scratch."""

    schedule: Schedule
    results: list[Description]
    scratch: list[Description]
    writes_arguments: bool


class _Recording(NamedTuple):
    # The adapter of the arrays on which the schedule will run.
    adapter: MemoryAdapter
    calls: list[PutOff]


_recording: ContextVar[_Recording] = ContextVar("recording")


def stage(rule: Rule, arguments: Sequence[Description], adapter: MemoryAdapter) -> Staged:
    """Raises NeedsValues if the rule cannot be staged."""
    if config.DEBUG:
        raise NeedsValues
    given, recording = [*map(_STAGING.empty, arguments)], _Recording(adapter, [])
    token = _recording.set(recording)
    try:
        results = rule(_STAGING, given)
    finally:
        _recording.reset(token)
    used = [array for call in recording.calls for _, array in call.arrays]
    memories = [*dict.fromkeys(array.memory for array in (*given, *results, *used))]
    schedule = Schedule(recording.calls, lambda array: memories.index(array.memory))
    scratch = [memory.description for memory in memories[len(given) + len(results) :]]
    writes_arguments = any(array.memory.is_written for array in given)
    return Staged(schedule, [*map(_STAGING.describe, results)], scratch, writes_arguments)


def conditions(adapter: MemoryAdapter, device: Device) -> object:
    """The settings that a schedule has built in. It serves again for as long as these are equal."""
    stream = 0 if device == CPU else adapter.stream(device)
    return current_settings(), thread_count([adapter]), adapter.wants_fixed_order(), stream


class _StagingAdapter(ArrayAdapter):
    name = "a schedule"
    module = np
    array_type = Placeholder

    def put_off(self, call: PutOff) -> None:
        _recording.get().calls.append(call)

    def describe(self, array: Placeholder) -> Description:
        return array.memory.description._replace(shape=array.shape)

    def empty(self, description: Description) -> Placeholder:
        return Placeholder(_Memory(description), description.shape)

    def zeros(self, description: Description) -> Placeholder:
        array = self.empty(description)
        helpers("moves").clear(math.prod(array.shape), array)
        array.memory.is_zero = True
        return array

    def copy(self, array: Placeholder) -> Placeholder:
        return self.converted(array, self.describe(array))  # type: ignore[no-any-return]

    def assign(self, target: Placeholder, value: Array) -> None:
        if not (isinstance(value, Placeholder) and value.shape == target.shape):
            raise NeedsValues
        helpers("moves").convert(math.prod(target.shape), value, target)

    def owns_memory(self, array: Placeholder, is_buffer: bool) -> bool:
        return is_buffer

    def mark_written(self, array: Placeholder) -> None:
        array.memory.is_zero, array.memory.is_written = False, True

    def strides(self, array: Placeholder) -> None:
        return None

    def address(self, array: Placeholder, writes: bool) -> int:
        raise NeedsValues

    def to_numpy(self, array: Placeholder) -> Array:
        if not array.memory.is_zero:
            raise NeedsValues
        return np.broadcast_to(np.float32(0), array.shape)

    # The kernels are set up as they would be for the real arrays.

    def thread_count(self) -> int | None:
        return _recording.get().adapter.thread_count()

    def wants_fixed_order(self) -> bool:
        return _recording.get().adapter.wants_fixed_order()

    def stream(self, device: Device) -> int:
        return _recording.get().adapter.stream(device)

    def architecture(self, device: Device) -> str:
        return _recording.get().adapter.architecture(device)


_STAGING = ADAPTERS[Placeholder] = _StagingAdapter()
