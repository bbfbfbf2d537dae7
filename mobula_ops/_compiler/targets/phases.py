"""Lets threads add to a derivative's own array, which they read again after their next barrier.

That is how a stencil's gradient passes from one time step to the one before. Atomics would be slow,
and their order would vary. So each thread but the first adds to a copy of its own, and the copies
are added to the array at each barrier. Until then, a thread sees the sum of the two.
"""

from __future__ import annotations

from dataclasses import replace

from ..ir import If, Instruction, Memory, Program, Role, Value, constant, targets
from ..ops import ADDITIONS
from ..passes.copying import Copier
from ..passes.simplifying import simplified


def defer_additions(program: Program) -> Program:
    shared = [x for x in targets(program.body, Memory, "atomic_add") if x.role is Role.SCRATCH]
    if not shared:
        return program
    deferrer = _Deferrer({x: replace(x, name=f"{x.name}_own", adds_to=x) for x in shared})
    deferrer.copy(program.body)
    return replace(program, body=simplified(deferrer.statements))


class _Deferrer(Copier):
    """Where a thread has no copy, its own array is the whole one, and the other is not touched."""

    def __init__(self, copies: dict[Memory, Memory]) -> None:
        super().__init__()
        self._own = copies

    def copy_instruction(self, old: Instruction) -> None:
        if not (isinstance(old.target, Memory) and (own := self._own.get(old.target))):
            super().copy_instruction(old)
            return
        whole, operation, operands = old.memory, old.operation, [*map(self.new, old.operands)]
        if operation == "declare":
            self.emit(operation, *operands, target=whole)
            self.emit(operation, *operands, target=own)
        elif operation in ADDITIONS:
            self.emit("add", *operands, target=own)
        elif old.result:
            self.define(old.result, self._read(operation, operands[0], whole, own))
        else:
            with self.block() as with_copy:
                self.emit("store", operands[0], constant(0, own.dtype), target=own)
                self.emit("store", *operands, target=whole)
            with self.block() as without:
                self.emit("store", *operands, target=own)
            self.statements.append(If(self.compute("is_copy", target=own), with_copy, without))

    def _read(self, operation: str, index: Value, whole: Memory, own: Memory) -> Value:
        total = self.variable(own.dtype, initial=self.compute(operation, index, target=own))
        with self.only_if(self.compute("is_copy", target=own)):
            earlier = self.compute(operation, index, target=whole)
            self.write(total, self.compute("+", earlier, self.read(total)))
        return self.read(total)
