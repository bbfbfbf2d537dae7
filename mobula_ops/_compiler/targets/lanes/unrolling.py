"""Unrolls the short loops inside a marked one, such as a loop over x, y and z.

Their indices become constants, so that loads can move and local arrays can stay in registers.
"""

from __future__ import annotations

import math

from ...building import Builder
from ...ir import (
    Instruction,
    Loop,
    Program,
    Statement,
    blocks_of,
    constant,
    instructions,
    replaced,
    walk,
)
from ...ops import READS, WRITES
from ...passes.simplifying import simplified
from .marks import marked_loops
from .preparing import LoadSharer

_MOST_ITERATIONS, _MOST_INSTRUCTIONS = 9, 400


def is_short(loop: Loop) -> bool:
    return _count(loop) <= _MOST_ITERATIONS and _size(loop) <= _MOST_INSTRUCTIONS


def long_loops_in(loop: Loop) -> list[Loop]:
    """The inner loops that will not be unrolled."""
    return [x for x in walk(loop.body.statements) if isinstance(x, Loop) and not is_short(x)]


def _count(loop: Loop) -> float:
    if not loop.range or None in (loop.range.start.constant, loop.range.stop.constant):
        return math.inf
    return max(float(loop.range.stop.constant - loop.range.start.constant), 1)


def _size(statement: Statement) -> float:
    """How many statements it has once all its loops are unrolled."""
    size = 1 + sum(_size(x) for block in blocks_of(statement) for x in block.statements)
    return size * _count(statement) if isinstance(statement, Loop) else size


def unroll_short_loops(program: Program) -> Program:
    def unrolled(statements: list[Statement]) -> list[Statement]:
        inside = (x for loop in marked_loops(statements) for x in walk(loop.body.statements))
        has_any = any(isinstance(x, Loop) and is_short(x) for x in inside)
        return _without_arrays(simplified(statements, _Unroller)) if has_any else statements

    return program.rewritten(unrolled)


def _without_arrays(statements: list[Statement]) -> list[Statement]:
    """An array of a marked loop whose indices are all constants becomes variables."""
    changes: dict[Statement, list[Statement]] = {}
    for loop in marked_loops(statements):
        for declaration in instructions([loop], "declare"):
            memory, size = declaration.memory, declaration.operands[0].constant
            accesses = [x for x in instructions([loop], *READS, *WRITES) if x.target is memory]
            if all(
                x.operation in ("load", "store") and x.operands[0].constant in range(size)
                for x in accesses
            ):
                code = Builder()
                indices = dict.fromkeys(x.operands[0] for x in accesses)
                elements = {k: code.variable(memory.dtype, memory.name) for k in indices}
                changes[declaration] = code.statements
                for x in accesses:
                    operation, (index, *values) = "read" if x.result else "write", x.operands
                    changes[x] = [
                        Instruction(operation, (*values,), x.result, elements[index], x.place)
                    ]
    return simplified(replaced(statements, changes)) if changes else statements


class _Unroller(LoadSharer):
    def copy_loop(self, loop: Loop) -> None:
        if not (self._is_in_marked_loop and is_short(loop)):
            super().copy_loop(loop)
            return
        span, values = loop.span, [self.new(x.initial) for x in loop.carried]
        for number in range(span.start.constant, span.stop.constant)[
            :: -1 if span.is_backwards else 1
        ]:
            self.copies[span.counter] = constant(number, span.counter.dtype)
            self.copies.update(zip((x.current for x in loop.carried), values, strict=True))
            self.copy(loop.body.statements)
            values = [*map(self.new, loop.body.outputs)]
        self.copies.update(zip((x.result for x in loop.carried), values, strict=True))
