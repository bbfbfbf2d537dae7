"""Lets each iteration of a parfor fill its own row of a result with zeros.

The caller then need not fill that result. This is quicker, because the row is still in the
processor's cache when the iteration adds to it. If the iteration begins by adding to every element
of the row, it stores those terms instead.
"""

from __future__ import annotations

from dataclasses import replace

from ..._dtypes import INT64
from ..analysis.dependence import Dependence, Rows
from ..building import Builder
from ..ir import Loop, Memory, Program, Range, Role, Statement, Value, constant, replaced, targets


def clear_results(program: Program) -> Program:
    dependence, names = Dependence(program), []
    changes: dict[Statement, list[Statement]] = {}
    for memory in targets(program.body, Memory, "declare"):
        if memory.role is not Role.RESULT or memory.is_shared or memory.is_optional:
            continue
        rows = dependence.rows_of(memory)
        # A loop that stands inside a branch or another loop may not run exactly once.
        if rows is None or rows.loop not in program.body:
            continue
        names.append(memory.name)
        if rows.sweep and rows.sweep.operation in ("add", "store"):
            changes.setdefault(rows.sweep, [rows.sweep])[-1] = replace(
                rows.sweep, operation="store"
            )
        else:
            first = rows.loop.body.statements[0]
            changes.setdefault(first, [first])[:0] = _clearing(memory, rows)
    return replace(program, body=replaced(program.body, changes), overwritten=(*names,))


def _clearing(memory: Memory, rows: Rows) -> list[Statement]:
    """The statements with which an iteration fills its row with zeros."""
    code = Builder()
    code.place = rows.loop.place
    length = code.product([code.cast(factor, INT64) for factor in rows.length_factors])
    start = code.compute("*", code.cast(rows.counter, INT64), length)
    zero = constant(0, memory.dtype)
    if length.constant == 1:
        code.emit("store", start, zero, target=memory)
    else:
        elements = Range(Value(INT64, "k"), constant(0, INT64), length)
        with code.block() as body:
            code.emit("store", code.compute("+", start, elements.counter), zero, target=memory)
        code.statements.append(Loop(body, code.place, elements))
    return code.statements
