"""Writes the choices between floats with masks, so that a formula's loop can be vectorised.

After each `?:`, g++ may copy the code that follows into both arms. A derivative has so many choices
that the loop would have too many paths. And g++ calls a library for fmax and fmin.
"""

from __future__ import annotations

from dataclasses import replace

from ..ir import Instruction, Program
from ..passes.copying import Copier


def mask_choices(program: Program) -> Program:
    masker = _Masker()
    masker.copy(program.body)
    return replace(program, body=masker.statements)


class _Masker(Copier):
    def copy_instruction(self, old: Instruction) -> None:
        result = old.result
        if not (result and result.dtype.is_float and old.operation in ("select", "fmax", "fmin")):
            super().copy_instruction(old)
            return
        *given, a, b = map(self.new, old.operands)
        if given:
            (takes_first,) = given
        else:
            wins = self.compute(">" if old.operation == "fmax" else "<", a, b)
            takes_first = self.compute("|", wins, self.compute("!=", b, b))
        self.define(result, self.compute("blend", takes_first, a, b))
