"""Decides who runs each statement that stands outside the parallel loops.

The first thread is the *leader*. It runs whatever has an effect, and all that only those effects
need. Every thread runs the rest, and so has its own copy of the variables and the local arrays.
"""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ..ir import (
    Instruction,
    Loop,
    Memory,
    Role,
    Statement,
    Value,
    blocks_of,
    instructions,
    operands_of,
    parameters_of,
    results_of,
    targets,
    walk,
)
from ..ops import OPS, READS, WRITES, Effect
from .liveness import closure


def has_effect(statement: Statement) -> bool:
    """Whether running it twice could show outside the kernel."""
    written = targets([statement], Memory, *WRITES)
    return any(x.role is not Role.LOCAL for x in written) or bool(
        instructions([statement], "print")
    )


def is_arithmetic(statement: Statement) -> bool:
    return isinstance(statement, Instruction) and OPS[statement.operation].effects is Effect.NONE


def is_parallel(statement: Statement) -> bool:
    return isinstance(statement, Loop) and statement.is_parallel


class Roles:
    def __init__(
        self, statements: Sequence[Statement], in_order: Collection[Value], sums: Collection[Any]
    ) -> None:
        """`in_order` has the counters of the loops that were parallel. `sums` are partial sums."""
        self._in_order, self._sums = in_order, sums
        declared = (x for x in instructions(statements, "declare") if x.memory.role is Role.LOCAL)
        self._long_arrays = {x.memory for x in declared if x.operands[0].constant is None}
        # The branches and serial loops that all threads go through, for the sake of a part of them.
        self.frames: set[Statement] = set()
        parts = [*self._parts(statements)]
        needs: dict[Any, list[Any]] = collections.defaultdict(list)
        roots: list[Any] = [value for x in self.frames for value in operands_of(x)]
        for x in parts:
            if self._is_leaders(x):
                continue
            needs[x] = [*(y for inner in walk([x]) for y in operands_of(inner))]
            needs[x] += targets([x], Memory, *READS)
            for made in (*results_of(x), *targets([x], Memory, *WRITES)):
                needs[made].append(x)
            is_declaration = isinstance(x, Instruction) and x.operation == "declare"
            # No thread may go on past a check that fails.
            if self._is_teams(x) or is_declaration or instructions([x], "fail"):
                roots.append(x)
        # The statements that every thread runs, and the values and memories that it needs.
        self.of_team = closure(needs, roots) | self.frames
        # Plain arithmetic is as cheap for all, and then does not break up the leader's code.
        private: set[Value] = set()
        for x in (x for x in parts if x not in self.of_team):
            if is_arithmetic(x) and private.isdisjoint(operands_of(x)):
                self.of_team.add(x)
            else:
                private.update(y for y in results_of(x) if y not in self.of_team)

    def _parts(self, statements: Sequence[Statement]) -> Iterator[Statement]:
        for x in statements:
            if blocks_of(x) and not is_parallel(x) and any(map(self._is_teams, walk([x]))):
                self.frames.add(x)
                for block in blocks_of(x):
                    yield from self._parts(block.statements)
            else:
                yield x

    def _is_teams(self, statement: Statement) -> bool:
        """Whether it makes sense only if every thread runs it."""
        touched: list[Any] = [*operands_of(statement), *results_of(statement)]
        if isinstance(statement, Instruction):
            if statement.operation == "barrier":
                return True
            touched.append(statement.target)
        return is_parallel(statement) or any(x in self._sums for x in touched)

    def _is_leaders(self, statement: Statement) -> bool:
        """A loop that was parallel may be long, and a GPU has very many threads to repeat it.

        But that is quicker than passing on a long array, for which each element takes a barrier.
        """
        was_parallel = any(y in self._in_order for x in walk([statement]) for y in parameters_of(x))
        was_parallel &= self._long_arrays.isdisjoint(targets([statement], Memory, *WRITES))
        return not self._is_teams(statement) and (was_parallel or has_effect(statement))
