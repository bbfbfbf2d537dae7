"""Gives a float32 copy to each 16-bit argument whose sums would drift if each step were rounded.

The kernel's entry makes that copy, and rounds it into the argument afterwards (mobula/widened.h).
"""

from __future__ import annotations

import collections
from collections.abc import Collection, Sequence
from dataclasses import replace

from ..analysis.dependence import Dependence
from ..ir import Instruction, Memory, Program, Role, Value, instructions, targets
from ..ops import ADDITIONS, READS, WRITES
from .copying import Copier
from .simplifying import simplified


def widen_sums(program: Program) -> Program:
    accesses = collections.defaultdict(list)
    for x in instructions(program.body, *READS, *WRITES):
        if x.memory.role is Role.RESULT and x.memory.dtype is not x.memory.dtype.accumulator:
            accesses[x.memory].append(x)
    chosen = [memory for memory, found in accesses.items() if _drifts(program, found)]
    # A kernel that compares addresses must see the arguments themselves.
    if not chosen or instructions(program.body, "address"):
        return program
    return _widened(program, chosen)


def widen_scratch(program: Program) -> Program:
    """For a derivative, which has arrays of its own in which to compute the results again."""
    summed = targets(program.body, Memory, *ADDITIONS)
    chosen = [x for x in summed if x.role is Role.SCRATCH and x.dtype is not x.dtype.accumulator]
    return _widened(program, chosen) if chosen else program


def _widened(program: Program, memories: Collection[Memory]) -> Program:
    widener = _Widener(memories)
    widener.copy(program.body)
    bindings = tuple(
        x._replace(memory=widener.new(x.memory), is_widened=True) if x.memory in memories else x
        for x in program.bindings
    )
    return replace(program, body=simplified(widener.statements), bindings=bindings)


def _drifts(program: Program, accesses: Sequence[Instruction]) -> bool:
    """Whether its additions may meet or be repeated, or it gets several and no other access."""
    additions = [x for x in accesses if x.operation in ADDITIONS]
    if not additions:
        return False
    if any(x.operation != "add" for x in additions) or len(additions) == len(accesses) > 1:
        return True
    dependence = Dependence(program)
    return any(
        not (loop.range and (loop.range.stop.constant == 1 or dependence.are_apart(x, x, loop)))
        for x in dependence.accesses_to(additions[0].memory)
        if x.instruction in additions
        for loop in x.loops
    )


class _Widener(Copier):
    """A store still rounds, but a load sees the whole of a sum."""

    def __init__(self, memories: Collection[Memory]) -> None:
        super().__init__()
        self._memories = memories
        self.copies |= {x: replace(x, dtype=x.dtype.accumulator) for x in memories}
        self._unrounded: dict[Value, Value] = {}

    def copy_instruction(self, old: Instruction) -> None:
        if old.result and old.operation == "cast" and old.operands[0] in self._unrounded:
            self.define(old.result, self.cast(self._unrounded[old.operands[0]], old.result.dtype))
            return
        if old.operation not in ("load", "store") or old.target not in self._memories:
            super().copy_instruction(old)
            return
        wide, (index, *value) = self.new(old.target), map(self.new, old.operands)
        if old.result:
            self._unrounded[old.result] = loaded = self.compute("load", index, target=wide)
            self.define(old.result, self.cast(loaded, old.result.dtype))
        else:
            self.emit("store", index, self.cast(value[0], wide.dtype), target=wide)
