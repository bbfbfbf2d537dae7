"""Lets each iteration of a parfor fill its own row of a result with zeros.

The caller then need not fill that result. This is quicker, because the row is still in the
processor's cache when the iteration adds to it. If the iteration begins by adding to every element
of the row, it stores those terms instead.
"""

from __future__ import annotations

from ..._dtypes import INT64
from ..building import Builder
from ..ir import Loop, Memory, Program, Range, Role, Value, constant, targets
from ..request import MOST_THREADS
from .sharing import Rows, Sharing


def clear_results(program: Program) -> tuple[str, ...]:
    """Changes the program in place, and returns the names of the results that it now fills."""
    # With 0 threads a kernel does not run. The caller foresees that only if the count is a length.
    threads = program.numbers[0]
    if threads not in program.lengths and threads.name != MOST_THREADS:
        return ()
    sharing, names = Sharing(program), []
    for memory in targets(program.body, "declare"):
        if memory.role is Role.RESULT and not (memory.is_shared or memory.is_optional):
            rows = sharing.rows_of(memory)
            # A loop that stands inside a branch or another loop may not run exactly once.
            if rows and rows.loop in program.body:
                _clear_each_row(memory, rows)
                names.append(memory.name)
    return (*names,)


def _clear_each_row(memory: Memory, rows: Rows) -> None:
    if rows.sweep and rows.sweep.operation in ("add", "store"):
        rows.sweep.operation = "store"
        return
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
    rows.loop.body.statements[:0] = code.statements
