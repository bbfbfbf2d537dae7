"""On a CPU, gives one thread each light loop that finds maxima or minima with atomics.

passes/extremes.py makes those loops. An atomic costs as much as dozens of simple operations, and
keeps its loop out of SIMD lanes.
"""

from __future__ import annotations

from dataclasses import replace

from ..._dtypes import INT64
from ..ir import Instruction, Loop, LoopKind, Program, Range, Value, constant, instructions, walk
from ..ops import ATOMIC_EXTREMES
from ..passes.copying import Copier

# A loop with more statements than this gains by its threads, in spite of the atomics.
_MOST_STATEMENTS = 40


def find_extremes_alone(program: Program) -> Program:
    if not instructions(program.body, *ATOMIC_EXTREMES):
        return program
    copier = _Copier()
    copier.copy(program.body)
    return replace(program, body=copier.statements)


def _is_light(loop: Loop) -> bool:
    inside = [*walk(loop.body.statements)]
    holders = [x for x in inside if isinstance(x, Loop)]
    only_updates = all(instructions([x], *ATOMIC_EXTREMES) for x in (loop, *holders))
    return only_updates and not loop.carried and len(inside) <= _MOST_STATEMENTS


class _Copier(Copier):
    _is_alone = False

    def copy_loop(self, loop: Loop) -> None:
        if self._is_alone or not (loop.is_parallel and _is_light(loop)):
            super().copy_loop(loop)
            return
        self.place, self._is_alone = loop.place, True
        once = Range(Value(INT64, "once"), constant(0, INT64), constant(1, INT64), loop.span.kind)
        with self.block() as body:
            super().copy_loop(loop)
        # The loops on each side may count on this one's iterations keeping their threads.
        self.emit("barrier")
        self.statements.append(Loop(body, loop.place, once))
        self.emit("barrier")
        self._is_alone = False

    def copied_range(self, span: Range) -> Range:
        span = super().copied_range(span)
        return span._replace(kind=LoopKind.SERIAL) if self._is_alone else span

    def copy_instruction(self, old: Instruction) -> None:
        if not (self._is_alone and old.operation in ATOMIC_EXTREMES):
            super().copy_instruction(old)
            return
        (index, value), memory = map(self.new, old.operands), self.new(old.target)
        element = self.compute("load", index, target=memory)
        joined = self.compute(old.operation.removeprefix("atomic_"), element, value)
        self.emit("store", index, joined, target=memory)
