"""Keeps an offset exact when its pointer is cast to one for wider numbers.

Where the array holds narrow numbers, each access multiplies the offset back, and the two steps
cancel. Elsewhere the pointer must be aligned, and that is checked. An author's own division
cancels too, if it loses nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace

from ..._dtypes import INT64
from ..analysis.multiples import Multiples
from ..folding import holds_all_of
from ..ir import (
    Instruction,
    Message,
    Program,
    Statement,
    Value,
    constant,
    definitions_in,
    instructions,
)
from .copying import Copier
from .simplifying import simplified

_COUNTS = (2, 4, 8, 16)
_MISALIGNED = Message(("A pointer is cast to one for wider numbers, but is not aligned for them.",))


def settle_alignment(program: Program) -> Program:
    definitions = definitions_in(program.body)
    canceller = _Canceller(definitions)
    if not any(map(canceller.is_exact, instructions(program.body))):
        return program
    canceller.copy(program.body)
    return replace(program, body=simplified(simplified(canceller.statements), _Checker))


class _Canceller(Copier):
    def __init__(self, definitions: Mapping[Value, Statement]) -> None:
        super().__init__()
        self._definitions, self._multiples = definitions, Multiples(definitions)
        self._cancels = functools.cache(self._has_exact_term)

    def is_exact(self, x: Instruction) -> bool:
        """Whether it is a division that loses nothing, as in `vectors[(4 * i) / 4]`."""
        if x.operation == "/" and (count := x.operands[1].constant) in _COUNTS:
            return bool(self._multiples.of(x.operands[0]) >= count)
        return x.operation == "in_wider_slots"

    def copy_instruction(self, old: Instruction) -> None:
        if old.result and _factor_of(old) and self._cancels(old.result, 1):
            self.define(old.result, self._product(old.result, 1))
        else:
            super().copy_instruction(old)

    def _has_exact_term(self, offset: Value, factor: int) -> bool:
        """Whether multiplying it by the factor would undo a division."""
        x = self._definitions.get(offset)
        if not isinstance(x, Instruction):
            return False
        if self.is_exact(x):
            return bool(factor % x.operands[1].constant == 0)
        if own := _factor_of(x):
            return self._cancels(x.operands[0], factor * own)
        is_sum = x.operation in ("+", "-") and offset.dtype is INT64
        is_widened = x.operation == "cast" and holds_all_of(offset.dtype, x.operands[0].dtype)
        return (is_sum or is_widened) and any(self._cancels(y, factor) for y in x.operands)

    def _product(self, offset: Value, factor: int) -> Value:
        x = self._definitions.get(offset)
        if not (isinstance(x, Instruction) and self._cancels(offset, factor)):
            return self.compute("*", self.cast(self.new(offset), INT64), constant(factor, INT64))
        if self.is_exact(x):
            return self._product(x.operands[0], factor // x.operands[1].constant)
        if own := _factor_of(x):
            return self._product(x.operands[0], factor * own)
        terms = [self._product(y, factor) for y in x.operands]
        return terms[0] if x.operation == "cast" else self.compute(x.operation, *terms)


def _factor_of(x: Instruction) -> int | None:
    """For an offset that is multiplied by the slots of a vector or of a wide number, how many."""
    is_scaling = x.operation == "*" and x.operands[0].dtype is INT64 and not x.target
    return x.operands[1].constant if is_scaling and x.operands[1].constant in _COUNTS else None


class _Checker(Copier):
    def copy_instruction(self, old: Instruction) -> None:
        if old.operation == "in_wider_slots":
            rest = self.compute("%", *map(self.new, old.operands))
            with self.only_if(self.compute("!=", rest, constant(0, INT64))):
                self.emit("fail", target=_MISALIGNED)
            old = replace(old, operation="/")
        super().copy_instruction(old)
