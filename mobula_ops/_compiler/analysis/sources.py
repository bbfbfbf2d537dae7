"""Finds what each value is computed from. Unlike liveness.py, it ignores whether that happens."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..ir import (
    If,
    Instruction,
    Loop,
    Memory,
    Statement,
    Value,
    blocks_of,
    choice_of,
    definitions_in,
    parameters_of,
    results_of,
    targets,
)
from ..ops import READS, WRITES
from .implications import Continuing
from .liveness import closure


class Induction(NamedTuple):
    """An integer that each iteration of a loop changes by the same amount, with `+` or `-`."""

    operation: str
    amount: Value | None


def inductions_of(loop: Loop) -> dict[Value, Induction]:
    """Those that a `while` loop carries. One that only its last iteration changes has no amount."""
    if loop.range:
        return {}
    continuing, inside, found = Continuing(loop), definitions_in([loop]), {}
    for (initial, current, _), output in zip(loop.carried, loop.body.outputs, strict=True):
        update = inside.get(following := continuing.value_of(output))
        if following in (initial, current):
            found[current] = Induction("+", None)
        elif isinstance(update, Instruction) and update.operation in ("+", "-"):
            before, amount = map(continuing.value_of, update.operands)
            is_wide = not current.dtype.is_float and current.dtype.numpy.itemsize >= 4
            if is_wide and before is current and amount not in inside:
                found[current] = Induction(update.operation, amount)
    return found


class Sources:
    def __init__(self, statements: Sequence[Statement]) -> None:
        # A source is a value, an array that may be written, or a loop whose iterations differ.
        self._sources: dict[Any, list[Any]] = collections.defaultdict(list)
        # For each statement and value: the branches and loops round it, from the outermost.
        self.around: dict[Statement | Value, tuple[If | Loop, ...]] = {}
        self._survey(statements, ())

    def of(self, *values: Value) -> set[Any]:
        """An array stands for its elements as they are, and not for what was written to them."""
        return closure(self._sources, values)

    def varies_in(self, loop: Loop, *values: Value) -> bool:
        changing = {loop, *targets([loop], Memory, "declare", *WRITES)}
        return not changing.isdisjoint(self.of(*values))

    def may_depend_on_rounding(self, value: Value) -> bool:
        sources = (x for x in self.of(value) if not isinstance(x, Loop))
        return any(isinstance(x, Memory) or x.dtype.is_float for x in sources)

    def _survey(self, statements: Sequence[Statement], around: tuple[If | Loop, ...]) -> None:
        for x in statements:
            self.around |= dict.fromkeys((x, *results_of(x)), around)
            if isinstance(x, Instruction) and x.result:
                is_changing = x.operation in READS and x.memory.role.is_writable
                self._sources[x.result] += [*x.operands, *[x.target] * is_changing]
            elif isinstance(x, If):
                self._sources |= {result: [*choice_of(result, x)] for result in x.results}
            elif isinstance(x, Loop):
                self.around |= dict.fromkeys(parameters_of(x), (*around, x))
                self._survey_loop(x)
            if isinstance(x, If | Loop):
                for block in blocks_of(x):
                    self._survey(block.statements, (*around, x))

    def _survey_loop(self, loop: Loop) -> None:
        inductions, span = inductions_of(loop), loop.range
        if span:
            self._sources[span.counter] += [loop, span.start]
        for (initial, current, result), output in zip(loop.carried, loop.body.outputs, strict=True):
            change = inductions[current].amount if current in inductions else output
            self._sources[current] += [loop, initial, *filter(None, [change])]
            self._sources[result] += [initial, output, *controls_of(loop)]


def controls_of(statement: If | Loop) -> list[Value]:
    """The values that decide which side is taken, or how many iterations there are."""
    if isinstance(statement, If):
        return [statement.condition]
    return [*statement.range[1:3]] if statement.range else [*filter(None, [statement.again])]
