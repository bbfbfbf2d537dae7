"""Puts a plan together, from launches, conversions and other plans."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from .._dtypes import DType
from .._memory.protocol import Description
from .lengths import Checks
from .plan import Allocation, Buffer, Copy, Launch, Operand, Plan, RequireZeros, Step, uninitialised
from .shapes import ArrayShape, literal


class Draft:
    """A plan in the making."""

    def __init__(
        self, arguments: Iterable[Buffer | Description | None], number_count: int = 0
    ) -> None:
        self.arguments: list[Any] = [
            x and _buffer(f".given{k}", x) for k, x in enumerate(arguments)
        ]
        self.allocations: list[Allocation] = []
        self.steps: list[Step] = []
        self.counters: list[Buffer] = []
        self._number_count = number_count

    def zeros(self, like: Buffer | Description) -> Buffer:
        return self._renamed(Allocation(_buffer("zeros", like)))

    def copy(self, source: Buffer, dtype: DType | None = None) -> Buffer:
        target = self._renamed(uninitialised(source.like(source.name, dtype)))
        self.steps.append(Copy(target, source))
        return target

    def converted(self, source: Buffer, dtype: DType) -> Buffer:
        return source if source.dtype is dtype else self.copy(source, dtype)

    def include(self, plan: Plan, arguments: Sequence[Any]) -> list[Any]:
        """Adds the plan's steps, and gives its results. What it writes in place is copied first.

        All the plans that one draft includes must share their lengths and their numbers.
        """
        zeros = [x.buffer for x in self.allocations if x == Allocation(x.buffer)]
        ours = {x.buffer.name: self._renamed(x) for x in plan.allocations}
        for theirs, x in zip(plan.arguments, arguments, strict=True):
            if theirs:
                ours[theirs.name] = self.copy(x) if theirs in plan.results else x

        def replaced(x: Operand) -> Operand:
            return (y := ours[x.name]) and x.like(y.name, y.dtype) if isinstance(x, Buffer) else x

        for step in plan.steps:
            if isinstance(step, Launch):
                self.steps.append(step._replace(arguments=[*map(replaced, step.arguments)]))
            elif not (isinstance(step, RequireZeros) and ours[step.buffer.name] in zeros):
                self.steps.append(type(step)(*map(replaced, step)))
        self.counters += map(replaced, plan.counters)
        self._number_count = plan.number_count
        return [*map(replaced, plan.results)]

    def finished(self, results: Sequence[Buffer | None], checks: Checks | None = None) -> Plan:
        parts = self._number_count, self.allocations, self.steps, results, self.counters
        return Plan(checks, self.arguments, *parts)

    def _renamed(self, allocation: Allocation) -> Buffer:
        """Adds it under a name that no other buffer has."""
        buffer = allocation.buffer.like(f"{allocation.buffer.name}.{len(self.allocations)}")
        self.allocations.append(allocation._replace(buffer=buffer))
        return buffer


def _buffer(name: str, x: Buffer | Description) -> Buffer:
    """A description stands for a buffer whose lengths are constants."""
    if isinstance(x, Buffer):
        return x
    return Buffer(ArrayShape(name, 0, (*map(literal, x.shape),)), x.dtype)
