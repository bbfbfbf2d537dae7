"""Finds the loads whose elements may be overwritten later. Reverse mode must keep what they give.

Any other load can simply be made again, once its array has been computed in full.
"""

from __future__ import annotations

from ..ir import Block, Instruction, Loop, Memory, Role, blocks_of, instructions, targets
from ..ops import READS, WRITES
from .dependence import Access, Dependence


class Overwriting:
    def __init__(self, body: Block, dependence: Dependence) -> None:
        self._dependence = dependence
        # The block in each run of which an array starts afresh.
        self.homes: dict[Memory, Block] = {}
        self.sizes = {x.memory: x.operands[0] for x in instructions(body.statements, "declare")}
        # How many loops stand round that block.
        self._depths: dict[Memory, int] = {}
        self._survey(body, 0)
        for loop in body.statements:
            if isinstance(loop, Loop) and (own := self._owned_by_iterations(loop)):
                self.homes |= dict.fromkeys(own, loop.body)
                self._depths |= dict.fromkeys(own, 1)
        self.loads = {x for memory in self.homes for x in self._overwritten_loads(memory)}

    def _survey(self, block: Block, depth: int) -> None:
        for x in block.statements:
            if isinstance(x, Instruction) and x.operation == "declare":
                self.homes[x.memory], self._depths[x.memory] = block, depth
            for inner in blocks_of(x):
                self._survey(inner, depth + isinstance(x, Loop))

    def _owned_by_iterations(self, loop: Loop) -> list[Memory]:
        """The arrays that a loop reads back, if nothing else needs anything that it computes."""
        own, dependence = targets([loop], Memory, "declare"), self._dependence
        arrays = [x for x in targets([loop], Memory, *WRITES) if x not in own and self.is_read(x)]
        is_alone = all(loop in y.loops for x in arrays for y in dependence.accesses_to(x))
        if loop.carried or not is_alone or any(x.role is Role.LOCAL for x in arrays):
            return []
        return arrays if all(dependence.separates(loop, x) for x in arrays) else []

    def is_read(self, memory: Memory) -> bool:
        return any(x.instruction.operation in READS for x in self._dependence.accesses_to(memory))

    def _overwritten_loads(self, memory: Memory) -> list[Instruction]:
        accesses, depth = self._dependence.accesses_to(memory), self._depths[memory]
        writes = {k: x for k, x in enumerate(accesses) if x.instruction.operation in WRITES}
        return [
            load.instruction
            for k, load in enumerate(accesses)
            if load.instruction.operation == "load"
            and any(self._may_overwrite(x, load, j > k, depth) for j, x in writes.items())
        ]

    def _may_overwrite(self, write: Access, load: Access, comes_later: bool, depth: int) -> bool:
        """`comes_later` says so of the write's place in the text."""
        around = [x for x in load.loops[depth:] if x in write.loops]
        orders: list[Loop | None] = [*[None] * comes_later, *around]
        return not all(self._dependence.misses_later(write, load, x) for x in orders)
