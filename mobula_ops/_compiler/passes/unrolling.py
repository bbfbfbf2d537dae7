"""Unrolls short loops, such as a loop over x, y and z.

Their indices become constants, so that loads can move and local arrays can become variables.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence
from dataclasses import replace

from ..building import Builder
from ..ir import (
    Instruction,
    Loop,
    LoopKind,
    Program,
    Role,
    Statement,
    blocks_of,
    constant,
    instructions,
    replaced,
    walk,
)
from ..ops import READS, WRITES
from .copying import Copier
from .simplifying import simplified


def unroll_components(program: Program) -> Program:
    """For a derivative, which then needs neither tapes nor arrays for such a loop."""
    if not any(isinstance(x, Loop) and _is_of_components(x) for x in walk(program.body)):
        return program
    body = simplified(program.body, _ComponentUnroller)
    return replace(program, body=without_arrays(body, body))


def _is_of_components(loop: Loop) -> bool:
    return loop.kind is LoopKind.SERIAL and fits(loop, 4, 200)


def fits(loop: Loop, most_iterations: int, most_statements: int) -> bool:
    """The second limit holds once the loop and all those inside it are unrolled."""
    return _count(loop) <= most_iterations and _size(loop) <= most_statements


def _count(loop: Loop) -> float:
    if not loop.range or None in (loop.range.start.constant, loop.range.stop.constant):
        return math.inf
    return max(float(loop.range.stop.constant - loop.range.start.constant), 1)


def _size(statement: Statement) -> float:
    size = 1 + sum(_size(x) for block in blocks_of(statement) for x in block.statements)
    return size * _count(statement) if isinstance(statement, Loop) else size


def unroll(loop: Loop, code: Copier) -> None:
    span, values = loop.span, [code.new(x.initial) for x in loop.carried]
    for number in range(span.start.constant, span.stop.constant)[:: -1 if span.is_backwards else 1]:
        code.copies[span.counter] = constant(number, span.counter.dtype)
        code.copies.update(zip((x.current for x in loop.carried), values, strict=True))
        code.copy(loop.body.statements)
        values = [*map(code.new, loop.body.outputs)]
    code.copies.update(zip((x.result for x in loop.carried), values, strict=True))


class _ComponentUnroller(Copier):
    def copy_loop(self, loop: Loop) -> None:
        if _is_of_components(loop):
            unroll(loop, self)
        else:
            super().copy_loop(loop)


def without_arrays(statements: list[Statement], scope: Sequence[Statement]) -> list[Statement]:
    """Each local array of the scope whose indices are all constants becomes variables."""
    accesses = collections.defaultdict(list)
    for x in instructions(scope, *READS, *WRITES):
        accesses[x.memory].append(x)
    changes: dict[Statement, list[Statement]] = {}
    for x in instructions(scope, "declare"):
        size = x.operands[0].constant if x.memory.role is Role.LOCAL else None
        if size and all(_is_of_known_element(y, size) for y in accesses[x.memory]):
            changes |= _in_variables(x, accesses[x.memory])
    return simplified(replaced(statements, changes)) if changes else statements


def _is_of_known_element(access: Instruction, size: int) -> bool:
    dtype = access.memory.dtype
    is_plain_sum = access.operation == "add" and dtype is dtype.accumulator
    is_plain = is_plain_sum or access.operation in ("load", "store", "take")
    return is_plain and access.operands[0].constant in range(size)


def _in_variables(
    declaration: Instruction, accesses: Sequence[Instruction]
) -> dict[Statement, list[Statement]]:
    start, memory = Builder(), declaration.memory
    indices = dict.fromkeys(x.operands[0] for x in accesses)
    elements = {k: start.variable(memory.dtype, memory.name) for k in indices}
    changes: dict[Statement, list[Statement]] = {declaration: start.statements}
    for x in accesses:
        code, element = Builder(), elements[x.operands[0]]
        code.place, changes[x] = x.place, code.statements
        if x.result:
            code.statements.append(replace(x, operation="read", operands=(), target=element))
        if x.operation == "add":
            code.write(element, code.compute("+", code.read(element), x.operands[1]))
        elif x.operation != "load":
            code.write(element, constant(0, memory.dtype) if x.result else x.operands[1])
    return changes
