"""Moves a load out of each loop, inside a marked one, in which its element stays the same.

The C++ compiler does not know that the arrays are apart, and would not move a masked load anyway.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ...._dtypes import UINT64
from ...ir import (
    Block,
    Check,
    If,
    Instruction,
    Loop,
    Memory,
    Program,
    Role,
    Statement,
    Value,
    blocks_of,
    instructions,
    replaced,
    targets,
)
from ...ops import WRITES
from ...passes.copying import Copier
from ...passes.simplifying import simplified
from .ahead import Ahead
from .marks import marked_loops, marks_of


def hoist_loads(program: Program) -> Program:
    def hoisted(statements: list[Statement]) -> list[Statement]:
        sizes = {x.memory: x.operands[0] for x in instructions(statements, "declare")}
        changes = {
            loop: _hoisted(
                [loop], {x: sizes[x] for x in _unchanging(loop) if x.role is not Role.LOCAL}
            )
            for loop in marked_loops(statements)
        }
        return simplified(replaced(statements, changes), _LoadSharer) if changes else statements

    return program.rewritten(hoisted)


def _unchanging(loop: Loop) -> Collection[Memory]:
    return targets([loop], Memory, "load").keys() - targets([loop], Memory, "declare", *WRITES)


def _hoisted(statements: Sequence[Statement], sizes: Mapping[Memory, Value]) -> list[Statement]:
    """`sizes` has the arrays whose loads may move."""
    result: list[Statement] = []
    for statement in statements:
        new = statement
        if isinstance(new, Loop):
            code = _Speculator(new, sizes)
            loads = [
                x for x in instructions([new], "load") if x.result and code.can_compute(x.result)
            ]
            changes = {
                x: [Instruction("cast", (code.value(x.result),), x.result, None, x.place)]
                for x in loads
                if x.result
            }
            result += code.statements
            (new,) = replaced([new], changes)
        blocks = [Block(_hoisted(x.statements, sizes), x.outputs) for x in blocks_of(new)]
        if isinstance(new, If):
            new = replace(new, then=blocks[0], otherwise=blocks[1])
        result.append(replace(new, body=blocks[0]) if isinstance(new, Loop) else new)
    return result


class _Speculator(Ahead):
    """The loop may never reach a load, so an index outside its array gives zero here."""

    def __init__(self, loop: Loop, sizes: Mapping[Memory, Value]) -> None:
        super().__init__(loop)
        self._sizes = sizes

    def is_harmless(self, instruction: Instruction) -> bool:
        if instruction.operation == "load":
            return instruction.memory in self._sizes
        return super().is_harmless(instruction) and not isinstance(instruction.target, Check)

    def computed(self, instruction: Instruction, result: Value, *operands: Value) -> Value:
        if instruction.operation != "load":
            return super().computed(instruction, result, *operands)
        memory, self.place = instruction.memory, instruction.place
        if known := self._computed.get(key := (memory, *operands)):
            return known
        index, size = (self.cast(x, UINT64) for x in (*operands, self._sizes[memory]))
        exists, element = self.compute("<", index, size), self.variable(result.dtype, result.name)
        if memory.is_optional:
            exists = self.compute("&", exists, self.compute("is_present", target=memory))
        with self.only_if(exists):
            self.write(element, self.compute("load", *operands, target=memory))
        return self._computed.setdefault(key, self.read(element))


class _LoadSharer(Copier):
    """Lets one load serve for a later one of the same element."""

    def __init__(self) -> None:
        super().__init__()
        self._unchanging: Collection[Memory] = ()

    def copy_loop(self, loop: Loop) -> None:
        outer = self._unchanging
        self._unchanging = _unchanging(loop) if marks_of(loop) else outer
        super().copy_loop(loop)
        self._unchanging = outer

    def copy_instruction(self, old: Instruction) -> None:
        if not (old.result and old.operation == "load" and old.memory in self._unchanging):
            super().copy_instruction(old)
        elif (key := (old.memory, self.new(old.operands[0]))) in self._computed:
            self.define(old.result, self._computed[key])
        else:
            super().copy_instruction(old)
            self._computed[key] = self.new(old.result)
