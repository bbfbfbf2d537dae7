"""Moves accesses out of the loops inside a marked one, and out of that one itself.

The C++ compiler does not know that the arrays are apart, and would not move a masked access anyway.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ...._dtypes import BOOL
from ...analysis.uniformity import Uniformity
from ...building import Builder
from ...ir import (
    Block,
    If,
    Instruction,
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
from ...ops import ADDITIONS, READS, WRITES
from ...passes.ahead import Speculator, unchanging
from ...passes.simplifying import simplified
from .marks import marked_loops, marks_of
from .rows import copied, only_added_to, rows_reused_in


def hoist_accesses(program: Program) -> Program:
    def hoisted(statements: list[Statement]) -> list[Statement]:
        sizes = {x.memory: x.operands[0] for x in instructions(statements, "declare")}
        changes = {x: _Hoister(x, sizes).hoisted([x]) for x in marked_loops(statements)}
        return simplified(replaced(statements, changes)) if changes else statements

    return program.rewritten(hoisted)


class _Hoister:
    def __init__(self, marked: Loop, sizes: Mapping[Memory, Value]) -> None:
        self._marked, self._uniformity = marked, Uniformity(marked)
        self._arrays, self._sizes = unchanging(marked), sizes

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
            for row in rows_reused_in(loop, self._marked, self._uniformity):
                walker = Speculator(loop, self._arrays, self._sizes)
                changes[row.access] = copied(row, before, after, walker)
            for index, accesses in self._fixed_elements(loop, before):
                changes |= _kept_in_variable(index, accesses, before, after)
        body = Block(self.hoisted(replaced(loop.body.statements, changes)), loop.body.outputs)
        return [*before.statements, replace(loop, body=body), *after.statements]

    def _fixed_elements(
        self, loop: Loop, before: Speculator
    ) -> Iterator[tuple[Value, list[Instruction]]]:
        """Those that the loop keeps on writing, as in `y[i] += ...`, each with its accesses."""
        summed = only_added_to(loop)
        for memory in (x for x in targets([loop], Memory, *WRITES) if x.role is not Role.LOCAL):
            accesses = [x for x in instructions([loop], *READS, *WRITES) if x.target is memory]
            fixed = [x for x in accesses if before.can_compute(x.operands[0])]
            if memory.has_private_sums:  # mobula/lanes/sums.h needs no registers for the others.
                fixed = [x for x in fixed if not self._uniformity.is_uniform(x.operands[0])]
            elements = collections.defaultdict(list)
            for x in fixed:
                elements[before.value(x.operands[0])].append(x)
            is_plain = all(x.operation in ("load", "store") for x in accesses)
            if memory in summed or (is_plain and [*elements.values()] == [accesses]):
                yield from elements.items()


def _kept_in_variable(
    index: Value, accesses: Sequence[Instruction], before: Speculator, after: Builder
) -> dict[Statement, list[Statement]]:
    memory, operation = accesses[0].memory, accesses[0].operation
    is_summed = operation in ADDITIONS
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
        after.emit(operation if is_summed else "store", index, after.read(element), target=memory)
    return changes
