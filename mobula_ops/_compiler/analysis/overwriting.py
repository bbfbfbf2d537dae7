"""Finds the loads whose elements may be overwritten later. Reverse mode must keep what they give.

Any other load can simply be made again, once its array has been computed in full.
"""

from __future__ import annotations

from collections.abc import Iterator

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
        # A replay leaves out the stores that nothing reads, so they overwrite nothing.
        self.unread = {x for memory in self.homes for x in self._unread_stores(memory)}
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

    def _unread_stores(self, memory: Memory) -> Iterator[Instruction]:
        accesses = [*enumerate(self._dependence.accesses_to(memory))]
        reads = [x for x in accesses if x[1].instruction.operation in READS]
        for store in (x for x in accesses if x[1].instruction.operation == "store"):
            if not any(self._may_follow(x, store) for x in reads):
                yield store[1].instruction

    def _overwritten_loads(self, memory: Memory) -> Iterator[Instruction]:
        accesses = [*enumerate(self._dependence.accesses_to(memory))]
        made = (x for x in accesses if x[1].instruction not in self.unread)
        writes = [x for x in made if x[1].instruction.operation in WRITES]
        for load in (x for x in accesses if x[1].instruction.operation == "load"):
            if any(self._may_follow(x, load) for x in writes):
                yield load[1].instruction

    def _may_follow(self, second: tuple[int, Access], first: tuple[int, Access]) -> bool:
        """Whether one may touch an element after the other. Each has its place in the text."""
        (j, later), (k, earlier) = second, first
        loops = earlier.loops[self._depths[earlier.instruction.memory] :]
        orders: list[Loop | None] = [*[None] * (j > k), *(x for x in loops if x in later.loops)]
        return not all(self._dependence.misses_later(later, earlier, x) for x in orders)
