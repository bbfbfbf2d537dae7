"""Finds what, if anything, keeps the iterations of a loop from running in step."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Collection, Sequence

from ...analysis.dependence import Access, Dependence
from ...analysis.reductions import NoReduction, Selection, reductions_of
from ...analysis.tables import constant_tables
from ...ir import Loop, Memory, Role, Statement, instructions, targets, walk
from ...ops import JOINS, TEAM_JOINS, UPDATES, WRITES

# Each lane has its own local arrays, and a thread's stack must hold those of sixteen.
_MOST_LOCAL_BYTES = 4 << 10
_OBSTACLES = {
    "print": "it prints",
    "call": "it calls a function that cannot be read",
    "pinned_call": "it compares results of one formula, which must have the same last bits",
    **dict.fromkeys(("barrier", *TEAM_JOINS), "threads wait for each other in it"),
}


class Legality:
    def __init__(self, statements: Sequence[Statement], dependence: Dependence) -> None:
        self._dependence, self._tables = dependence, constant_tables(statements)
        self.sizes = {x.memory: x.operands[0] for x in instructions(statements, "declare")}

    def obstacle(self, loop: Loop, is_trusted: bool, scratch: Collection[Memory]) -> str:
        """With `is_trusted`, the author has said that its iterations are independent.

        Each lane will get its own copy of the `scratch` arrays.
        """
        if any(isinstance(x, Loop) and x.is_parallel for x in walk(loop.body.statements)):
            return "it holds a parallel loop"
        for x in instructions([loop], *_OBSTACLES):
            return _OBSTACLES[x.operation]
        return (
            self._of_own_memory(loop, own := {*targets([loop], Memory, "declare"), *scratch})
            or _of_carried(loop, is_trusted)
            or self._of_arrays(loop, is_trusted, own)
        )

    def _of_own_memory(self, loop: Loop, own: set[Memory]) -> str:
        arrays = own.difference(self._tables)
        size = sum((self.sizes[x].constant or 0) * max(x.dtype.numpy.itemsize, 4) for x in arrays)
        if size > _MOST_LOCAL_BYTES:
            return f"its local arrays take more than {_MOST_LOCAL_BYTES} bytes"
        if any(x.memory in own for x in instructions([loop], *JOINS)):
            return "an inner parallel loop updates one of its local arrays"
        if any(x.memory not in own for x in instructions([loop], "reserve")):
            return "it makes a tape grow"
        return ""

    def _of_arrays(self, loop: Loop, is_trusted: bool, own: set[Memory]) -> str:
        accesses: dict[Memory, list[Access]] = collections.defaultdict(list)
        for access in self._dependence.accesses_in(loop):
            accesses[access.instruction.memory].append(access)
        for memory in targets([loop], Memory, *WRITES):
            is_free = memory in own or (is_trusted and _is_common(memory, loop))
            if not (is_free or self._may_interleave(loop, memory, accesses[memory])):
                return f"its iterations may depend on each other through '{memory.name}'"
        return ""

    def _may_interleave(self, loop: Loop, memory: Memory, accesses: list[Access]) -> bool:
        pairs = itertools.combinations_with_replacement(accesses, 2)
        ordered = [x for x in pairs if _order_matters(*(y.instruction.operation for y in x))]
        if not ordered or self._dependence.separates(loop, memory):
            return True
        return all(self._dependence.are_apart(a, b, loop) for a, b in ordered)


def _is_common(memory: Memory, loop: Loop) -> bool:
    """Whether the author's word that the iterations are independent covers this array."""
    return memory.role is not Role.LOCAL or (memory.is_of_block and loop.span.is_independent)


def _order_matters(first: str, second: str) -> bool:
    """Whether it would, if two accesses with these operations met."""
    are_updates = first in UPDATES and UPDATES[first] == UPDATES.get(second)
    if are_updates and "fetch_add" not in (first, second):
        return False
    return first in WRITES or second in WRITES


def _of_carried(loop: Loop, is_trusted: bool) -> str:
    try:
        reductions = reductions_of(loop)
    except NoReduction as error:
        name = error.args[0].name
        return (
            f"each iteration needs what the last one left in {repr(name) if name else 'a variable'}"
        )
    for x in reductions:
        if isinstance(x, Selection):
            if loop.range and loop.range.is_backwards:
                return "it searches backwards"
        elif x.join == "product" and x.carried.current.dtype.is_float and not is_trusted:
            return "in another order, its product might overflow"
    if any(x.current.dtype is not x.current.dtype.accumulator for x in loop.carried):
        return "it rounds a total to 16 bits in each iteration"
    return ""
