"""Computes again, before a loop, a value that is the same in all its iterations."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from ..._dtypes import UINT64
from ..building import Builder
from ..ir import Check, Instruction, Loop, Memory, Role, Value, definitions_in, targets
from ..ops import OPS, WRITES, cannot_trap


class Ahead(Builder):
    """It leaves out the checks, which the loop still makes."""

    def __init__(self, loop: Loop) -> None:
        super().__init__()
        self.place, self._inside = loop.place, definitions_in([loop])
        self._is_possible: dict[Value, bool] = {}
        self._values: dict[Value, Value] = {}

    def give(self, old: Value, new: Value) -> None:
        """Lets `new` stand for a value that does change, such as an inner loop's counter."""
        self._values[old] = new

    def can_compute(self, value: Value) -> bool:
        definition = self._inside.get(value)
        if not isinstance(definition, Instruction):
            return definition is None or value in self._values
        if value not in self._is_possible:
            is_harmless = self.is_harmless(definition)
            self._is_possible[value] = is_harmless and all(
                map(self.can_compute, definition.operands)
            )
        return self._is_possible[value]

    def value(self, value: Value) -> Value:
        definition = self._inside.get(value)
        if not isinstance(definition, Instruction):
            return self._values.get(value, value)
        if value not in self._values:
            self._values[value] = self.computed(
                definition, value, *map(self.value, definition.operands)
            )
        return self._values[value]

    def is_harmless(self, instruction: Instruction) -> bool:
        """Whether it may run even if the loop would not run it."""
        return cannot_trap(instruction)

    def computed(self, instruction: Instruction, result: Value, *operands: Value) -> Value:
        target = None if OPS[instruction.operation].check else instruction.target
        return self.emit(instruction.operation, *operands, dtype=result.dtype, target=target)  # type: ignore[no-any-return]


def unchanging(marked: Loop) -> Collection[Memory]:
    """The arguments that a loop only loads. In lanes, they are known not to overlap the others."""
    loaded = (x for x in targets([marked], Memory, "load") if x.role is not Role.LOCAL)
    return {*loaded} - targets([marked], Memory, *WRITES).keys()


class Speculator(Ahead):
    """It also loads. The loop may never reach a load, so an index outside its array gives zero."""

    def __init__(
        self, loop: Loop, arrays: Collection[Memory], sizes: Mapping[Memory, Value]
    ) -> None:
        super().__init__(loop)
        self._arrays, self._sizes = arrays, sizes

    def is_harmless(self, instruction: Instruction) -> bool:
        if instruction.operation == "load":
            return instruction.memory in self._arrays
        return super().is_harmless(instruction) and not isinstance(instruction.target, Check)

    def computed(self, instruction: Instruction, result: Value, *operands: Value) -> Value:
        if instruction.operation != "load":
            return super().computed(instruction, result, *operands)
        self.place, key = instruction.place, (instruction.memory, *operands)
        if key not in self._computed:
            element = self.loaded(instruction.memory, *operands)
            element.name, self._computed[key] = result.name, element
        return self._computed[key]

    def loaded(self, memory: Memory, index: Value) -> Value:
        exists = self.compute("<", *(self.cast(x, UINT64) for x in (index, self._sizes[memory])))
        if memory.is_optional:
            exists = self.compute("&", exists, self.compute("is_present", target=memory))
        element = self.variable(memory.dtype)
        with self.only_if(exists):
            self.write(element, self.compute("load", index, target=memory))
        return self.read(element)
