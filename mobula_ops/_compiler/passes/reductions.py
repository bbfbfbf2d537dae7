"""Merges the operator of each `reduce` and `scan` with the rest of its loop.

Such a loop then has only carried values, and so its iterations must run in order. Reverse mode
needs that, since the derivative of a term depends on the total of those before it.
"""

from __future__ import annotations

from dataclasses import replace

from ..ir import Program, Statement, instructions, replaced
from ..ops import REDUCTION_MARKS
from .simplifying import simplified


def inline_reductions(program: Program) -> Program:
    return program.rewritten(_without_marks)


def _without_marks(statements: list[Statement]) -> list[Statement]:
    marks = instructions(statements, *REDUCTION_MARKS)
    copies = {x: [replace(x, operation="cast", operands=x.operands[-1:])] for x in marks}
    return simplified(replaced(statements, copies)) if marks else statements
