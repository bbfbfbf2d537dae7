"""Moves accesses out of the loops inside a marked one, and out of that one itself.

The C++ compiler does not know that the arrays are apart, and would not move a masked access anyway.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...._dtypes import BOOL
from ...analysis.uniformity import Uniformity
from ...building import Builder
from ...ir import (
    Block,
    If,
    Loop,
    Memory,
    Program,
    Role,
    Statement,
    Value,
    blocks_of,
    constant,
    instructions,
    replaced,
    targets,
)
from ...ops import ADDITIONS, WRITES
from ...passes.simplifying import simplified
from .ahead import Speculator, unchanging
from .marks import marked_loops, marks_of
from .rows import copied, rows_reused_in


def hoist_accesses(program: Program) -> Program:
    def hoisted(statements: list[Statement]) -> list[Statement]:
        sizes = {x.memory: x.operands[0] for x in instructions(statements, "declare")}
        changes = {x: _Hoister(x, sizes).hoisted([x]) for x in marked_loops(statements)}
        return simplified(replaced(statements, changes)) if changes else statements

    return program.rewritten(hoisted)


class _Hoister:
    def __init__(self, marked: Loop, sizes: Mapping[Memory, Value]) -> None:
        self._arrays, self._sizes, self._uniformity = unchanging(marked), sizes, Uniformity(marked)

    def hoisted(self, statements: Sequence[Statement]) -> list[Statement]:
        result: list[Statement] = []
        for x in statements:
            if isinstance(x, If):
                then, otherwise = (
                    Block(self.hoisted(y.statements), y.outputs) for y in blocks_of(x)
                )
                result.append(replace(x, then=then, otherwise=otherwise))
            else:
                result += self._around(x) if isinstance(x, Loop) else [x]
        return result

    def _around(self, loop: Loop) -> list[Statement]:
        before, after = Speculator(loop, self._arrays, self._sizes), Builder()
        after.place, changes = loop.place, dict[Statement, list[Statement]]()
        for load in instructions([loop], "load"):
            if load.result and before.can_compute(load.result):
                changes[load] = [
                    replace(
                        load, operation="cast", operands=(before.value(load.result),), target=None
                    )
                ]
        if not marks_of(loop):
            for row in rows_reused_in(loop, self._uniformity, self._arrays):
                changes[row.load] = copied(row, before, Speculator(loop, self._arrays, self._sizes))
            for memory in targets([loop], Memory, *WRITES):
                changes |= _kept_in_variable(memory, loop, before, after)
        body = Block(self.hoisted(replaced(loop.body.statements, changes)), loop.body.outputs)
        return [*before.statements, replace(loop, body=body), *after.statements]


def _kept_in_variable(
    memory: Memory, loop: Loop, before: Speculator, after: Builder
) -> dict[Statement, list[Statement]]:
    """If the loop works on only one element of the array, as in `y[i] += ...`."""
    accesses = [
        x for x in instructions([loop]) if x.target is memory and x.operation != "is_present"
    ]
    operations = {x.operation for x in accesses}
    is_summed = len(operations) == 1 and operations <= {*ADDITIONS} - {"fetch_add"}
    if memory.role is Role.LOCAL or not (is_summed or operations <= {"load", "store"}):
        return {}
    if not all(before.can_compute(x.operands[0]) for x in accesses):
        return {}
    index, *others = {before.value(x.operands[0]) for x in accesses}
    if others:
        return {}
    start = constant(-0.0, memory.dtype.accumulator) if is_summed else before.loaded(memory, index)
    element, is_written = before.variable(start.dtype, memory.name, start), before.variable(BOOL)
    changes: dict[Statement, list[Statement]] = {}
    for x in accesses:
        code = Builder()
        code.place, changes[x] = x.place, code.statements
        if x.result:
            code.statements.append(replace(x, operation="read", operands=(), target=element))
            continue
        value = x.operands[1]
        code.write(element, code.compute("+", code.read(element), value) if is_summed else value)
        code.write(is_written, constant(True, BOOL))
    with after.only_if(after.read(is_written)):
        after.emit(
            operations.pop() if is_summed else "store", index, after.read(element), target=memory
        )
    return changes
