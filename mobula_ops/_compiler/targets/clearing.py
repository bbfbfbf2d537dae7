"""Lets each iteration of a parfor fill its own row of a result with zeros.

The caller then need not fill that result. This is quicker, because the row is still in the
processor's cache when the iteration adds to it. If the iteration begins by adding to every element
of the row, it stores those terms instead. A short row is summed in variables, and stored last.
"""

from __future__ import annotations

from dataclasses import replace

from ..._dtypes import INT64
from ..analysis.dependence import Dependence, Rows
from ..building import Builder
from ..ir import (
    Block,
    Loop,
    Memory,
    Program,
    Role,
    Statement,
    constant,
    replaced,
    targets,
)
from ..passes.unrolling import without_arrays

_SHORT_ROW = 16


def clear_results(program: Program) -> Program:
    dependence, names = Dependence(program), []
    changes: dict[Statement, list[Statement]] = {}
    # For each loop, the new statements at the start and at the end of an iteration.
    ends: dict[Loop, tuple[Builder, Builder]] = {}
    for memory in targets(program.body, Memory, "declare"):
        if memory.role is not Role.RESULT or memory.is_shared or memory.is_optional:
            continue
        rows = dependence.rows_of(memory)
        # A loop that stands inside a branch or another loop may not run exactly once.
        if rows is None or rows.loop not in program.body:
            continue
        names.append(memory.name)
        first, last = ends.setdefault(rows.loop, (Builder(), Builder()))
        first.place = last.place = rows.loop.place
        if rows.columns and rows.length_factors[0].constant <= _SHORT_ROW:
            changes |= _in_local_row(memory, rows, first, last)
        elif rows.sweep and rows.sweep.operation in ("add", "store"):
            changes[rows.sweep] = [replace(rows.sweep, operation="store")]
        else:
            _clear(memory, rows, first)
    for loop, (first, last) in ends.items():
        statements = [*first.statements, *loop.body.statements, *last.statements]
        changes[loop] = [replace(loop, body=Block(statements, loop.body.outputs))]
    body = replaced(program.body, changes)
    return replace(program, body=without_arrays(body, body), overwritten=(*names,))


def _in_local_row(
    memory: Memory, rows: Rows, first: Builder, last: Builder
) -> dict[Statement, list[Statement]]:
    row, (length,) = Memory(f"{memory.name}_row", memory.dtype, Role.LOCAL), rows.length_factors
    first.emit("declare", length, target=row)
    start = last.compute("*", last.cast(rows.counter, INT64), length)
    for column in (constant(k, INT64) for k in range(length.constant)):
        element = last.compute("load", column, target=row)
        last.emit("store", last.compute("+", start, column), element, target=memory)
    return {
        x: [replace(x, operands=(constant(column, INT64), *x.operands[1:]), target=row)]
        for x, column in rows.columns.items()
    }


def _clear(memory: Memory, rows: Rows, code: Builder) -> None:
    length = code.product([code.cast(factor, INT64) for factor in rows.length_factors])
    start = code.compute("*", code.cast(rows.counter, INT64), length)
    code.fill_with_zeros(memory, length, lambda k: code.compute("+", start, k))
