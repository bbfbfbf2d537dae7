"""Unrolls the short loops inside a marked one, such as a loop over x, y and z.

Their indices become constants, so that loads can move and local arrays can stay in registers.
"""

from __future__ import annotations

import math

from ...ir import Loop, Program, Statement, blocks_of, constant, walk
from ...passes.copying import Copier
from ...passes.simplifying import simplified
from .marks import marked_loops, marks_of

_MOST_ITERATIONS, _MOST_INSTRUCTIONS = 9, 400


def is_short(loop: Loop) -> bool:
    return _count(loop) <= _MOST_ITERATIONS and _size(loop) <= _MOST_INSTRUCTIONS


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
        return simplified(statements, _Unroller) if has_any else statements

    return program.rewritten(unrolled)


class _Unroller(Copier):
    def __init__(self) -> None:
        super().__init__()
        self._is_in_marked_loop = False

    def copy_loop(self, loop: Loop) -> None:
        if not (self._is_in_marked_loop and is_short(loop)):
            outer = self._is_in_marked_loop
            self._is_in_marked_loop |= bool(marks_of(loop))
            super().copy_loop(loop)
            self._is_in_marked_loop = outer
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
