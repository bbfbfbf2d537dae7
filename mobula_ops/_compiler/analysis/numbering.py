"""Value numbering: tells which values are equal, although different statements compute them.

A forward kernel repeats each load that its author wrote, so `y[index[i]] = y[index[i]] + v` has two
indices. A write to one array is taken to leave the others alone.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ..ir import BlackBox, If, Instruction, Loop, Memory, Statement, Value, targets
from ..ops import OPS, WRITES, Effect


class Numbering:
    def __init__(self, statements: Sequence[Statement]) -> None:
        self._numbers: dict[Hashable, int] = {}
        # For each write, the number that a load of its element would have just before it.
        self._overwritten: dict[Instruction, int] = {}
        self._visit(statements, {})

    def of(self, key: Value | Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def is_old(self, value: Value, write: Instruction) -> bool:
        """Whether the value is what the element holds when this instruction writes it."""
        return self.of(value) == self._overwritten[write]

    def _visit(self, statements: Sequence[Statement], states: dict[object, object]) -> None:
        """`states` has a new object for each array whenever that may have changed."""
        for x in statements:
            if isinstance(x, Instruction):
                self._number(x, states.get(x.target))
            elif isinstance(x, If):
                for side in (x.then, x.otherwise):
                    self._visit(side.statements, dict(states))
            elif isinstance(x, Loop):
                self._visit(x.body.statements, states | _changed(x))
            states |= _changed(x)

    def _number(self, x: Instruction, state: object) -> None:
        operands = tuple(map(self.of, x.operands))
        if x.operation in WRITES:
            self._overwritten[x] = self.of((x.target, state, operands[0]))
        elif x.result and x.operation == "load":
            self._numbers[x.result] = self.of((x.target, state, operands[0]))
        elif x.result and OPS[x.operation].effects is Effect.NONE:
            target = x.target if isinstance(x.target, Memory | BlackBox) else None
            self._numbers[x.result] = self.of((x.operation, operands, x.result.dtype, target))


def _changed(statement: Statement) -> dict[object, object]:
    return {memory: object() for memory in targets([statement], Memory, "declare", *WRITES)}
