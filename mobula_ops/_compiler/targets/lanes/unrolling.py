"""Unrolls the short loops inside a marked one, so that its local arrays can stay in registers."""

from __future__ import annotations

from ...ir import Loop, Program, Statement, walk
from ...passes.simplifying import simplified
from ...passes.unrolling import fits, unroll, without_arrays
from .marks import marked_loops
from .preparing import LoadSharer


def is_short(loop: Loop) -> bool:
    return fits(loop, 9, 400)


def long_loops_in(loop: Loop) -> list[Loop]:
    """The inner loops that will not be unrolled."""
    return [x for x in walk(loop.body.statements) if isinstance(x, Loop) and not is_short(x)]


def unroll_short_loops(program: Program) -> Program:
    def unrolled(statements: list[Statement]) -> list[Statement]:
        inside = (x for loop in marked_loops(statements) for x in walk(loop.body.statements))
        if not any(isinstance(x, Loop) and is_short(x) for x in inside):
            return statements
        statements = simplified(statements, _Unroller)
        return without_arrays(statements, marked_loops(statements))

    return program.rewritten(unrolled)


class _Unroller(LoadSharer):
    def copy_loop(self, loop: Loop) -> None:
        if self._is_in_marked_loop and is_short(loop):
            unroll(loop, self)
        else:
            super().copy_loop(loop)
