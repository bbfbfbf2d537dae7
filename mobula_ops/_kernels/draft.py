"""Puts a plan together, from launches, conversions and other plans."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from .._dtypes import DType
from .._memory.protocol import Description
from .lengths import Checks
from .native import helpers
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
        self.sums: list[Buffer] = []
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
        self.sums += map(replaced, plan.sums)
        self._number_count = plan.number_count
        return [*map(replaced, plan.results)]

    def add_to(self, total: Buffer, result: Buffer) -> None:
        """Adds one of the draft's results to a total, in place of giving it."""
        conversion = next(
            (x for x in self.steps if isinstance(x, Copy) and x.target == result), None
        )
        term = conversion.source if conversion else result
        if term not in self.sums or term.dtype is not total.dtype:
            self.steps.append(Launch(helpers("moves").add, [result.shape.size, result, total], {}))
            return
        # The kernel can add straight to the total, and then touches only some of its elements.
        self.allocations = [x for x in self.allocations if x.buffer not in (term, result)]
        self.steps = [x for x in self.steps if x is not conversion]
        for k, step in enumerate(self.steps):
            if isinstance(step, Launch):
                arguments = [term.like(total.name) if x == term else x for x in step.arguments]
                self.steps[k] = step._replace(arguments=arguments)
        self.sums.remove(term)

    def finished(self, results: Sequence[Buffer | None], checks: Checks | None = None) -> Plan:
        parts = self._number_count, self.allocations, self.steps, results, self.counters
        return Plan(checks, self.arguments, *parts, self.sums)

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
