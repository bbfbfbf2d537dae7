"""A derivative computes the outputs again, so it must give each the value that it starts with."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ..._dtypes import INT64
from ..building import Builder
from ..folding import converted
from ..ir import Loop, LoopKind, Program, Range, Role, Value, constant, instructions


def fill_results(program: Program) -> Program:
    declared = [x for x in instructions(program.body, "declare") if x.memory.role is not Role.LOCAL]
    code = Builder()
    for x in (x for x in declared if x.memory.start is not None):
        span = Range(Value(INT64, "k"), constant(0, INT64), x.operands[0], LoopKind.PARALLEL)
        code.place = x.place
        wide: Any = converted(x.memory.start, x.memory.dtype.accumulator)
        with code.block() as body:
            code.emit("store", span.counter, code.cast(wide, x.memory.dtype), target=x.memory)
        code.statements.append(Loop(body, x.place, span))
    if not code.statements:
        return program
    first = program.body.index(declared[-1]) + 1
    return replace(program, body=[*program.body[:first], *code.statements, *program.body[first:]])
