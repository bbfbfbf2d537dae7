"""Computes again, before a loop, a value that is the same in all its iterations."""

from __future__ import annotations

from ...building import Builder
from ...ir import Instruction, Loop, Value, definitions_in
from ...ops import OPS


class Ahead(Builder):
    """It leaves out the checks, which the loop still makes."""

    def __init__(self, loop: Loop) -> None:
        super().__init__()
        self.place, self._inside = loop.place, definitions_in([loop])
        self._is_possible: dict[Value, bool] = {}
        self._values: dict[Value, Value] = {}

    def can_compute(self, value: Value) -> bool:
        definition = self._inside.get(value)
        if not isinstance(definition, Instruction):
            return definition is None
        if value not in self._is_possible:
            is_harmless = self.is_harmless(definition)
            self._is_possible[value] = is_harmless and all(
                map(self.can_compute, definition.operands)
            )
        return self._is_possible[value]

    def value(self, value: Value) -> Value:
        definition = self._inside.get(value)
        if not isinstance(definition, Instruction):
            return value
        if value not in self._values:
            self._values[value] = self.computed(
                definition, value, *map(self.value, definition.operands)
            )
        return self._values[value]

    def is_harmless(self, instruction: Instruction) -> bool:
        """Whether it may run even if the loop would not run it."""
        if instruction.operation in ("/", "%", "<<", ">>"):
            return (instruction.operands[1].constant or 0) > 0
        return OPS[instruction.operation].is_safe

    def computed(self, instruction: Instruction, result: Value, *operands: Value) -> Value:
        target = None if OPS[instruction.operation].check else instruction.target
        return self.emit(instruction.operation, *operands, dtype=result.dtype, target=target)  # type: ignore[no-any-return]
