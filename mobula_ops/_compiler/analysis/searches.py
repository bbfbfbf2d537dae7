"""Recognises a *search*: a loop that only chooses among numbers, and computes nothing with them.

A maximum, an argmin with whatever comes along with it, the k nearest and a sort are all searches.
Each of their results is one of the numbers that entered, and only that one needs a gradient.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from ..ir import (
    If,
    Instruction,
    Loop,
    Memory,
    Role,
    Statement,
    Value,
    blocks_of,
    choice_of,
    definitions_in,
    instructions,
    replaced,
    results_of,
    targets,
)
from ..ops import WRITES
from .activity import influenced
from .liveness import Needs
from .reductions import can_be_repeated
from .sources import Sources, controls_of

# For each operation that chooses one of its operands: how the winner compares with the other.
EXTREMA = {f"{x}{y}": z for x in ("", "f", "std::") for y, z in (("max", ">"), ("min", "<"))}
# The code round a search goes through each of its arrays, however short the search is.
_LONGEST_ARRAY = 256


class Entry(NamedTuple):
    """A number that enters a search, and how it can be computed again by itself."""

    value: Value
    statements: Sequence[Statement]
    # What those need from the iteration in which it entered, such as the loop's counter.
    inputs: Sequence[Value]


class Search(NamedTuple):
    # The values and local arrays that hold what has been chosen.
    holders: set[Any]
    entries: Sequence[Entry]
    # Whether it chooses with one of EXTREMA, which share the gradient at a tie.
    may_tie: bool


class _NoSearch(Exception):
    pass


class Searches:
    def __init__(self, statements: Sequence[Statement], varied: Collection[Any]) -> None:
        self._varied, self._sources = varied, Sources(statements)
        self._definitions = definitions_in(statements)
        self.sizes = {x.memory: x.operands[0] for x in instructions(statements, "declare")}

    def search_in(self, loop: Loop) -> Search | None:
        """One of them, if the loop has several."""
        own = targets([loop], Memory, "declare")
        arrays = [x for x in targets([loop], Memory, *WRITES) if x not in own]
        state = [x for x in (*(y.current for y in loop.carried), *arrays) if x in self._varied]
        reached = [influenced([loop], [x]) for x in state]
        for start in reached:
            holders = start.union(*(x for x in reached if not x.isdisjoint(start)))
            try:
                if not any(x in own for x in holders):
                    return self._search(loop, holders)
            except _NoSearch:
                continue
        return None

    def _search(self, loop: Loop, holders: set[Any]) -> Search:
        entering = dict.fromkeys(x for x in self._chosen_among(loop, holders) if x not in holders)
        may_tie = any(x.result in holders for x in instructions([loop], *EXTREMA))
        if may_tie and (any(isinstance(x, Memory) for x in holders) or not can_be_repeated(loop)):
            raise _NoSearch
        return Search(holders, [self._entry(loop, x, holders) for x in entering], may_tie)

    def _chosen_among(self, loop: Loop, holders: set[Any]) -> Iterator[Value]:
        for value, x in definitions_in([loop]).items():
            if value not in holders:
                continue
            if isinstance(x, Loop):
                (k,) = (k for k, y in enumerate(x.carried) if value in (y.current, y.result))
                yield from (x.carried[k].initial, x.body.outputs[k])
            elif choice := choice_of(value, x):
                yield from choice[1:]
            elif not isinstance(x, Instruction):
                raise _NoSearch
            elif x.operation in EXTREMA and not holders.issuperset(x.operands):
                yield from x.operands
            elif x.operation != "load":
                raise _NoSearch
        stores = [x for x in instructions([loop], *WRITES) if x.target in holders]
        if not all(map(self._is_of_short_array, stores)):
            raise _NoSearch
        # A loop that merely fills or shifts an array has nothing to skip.
        if stores and not any(self._follows_from_floats(x, loop) for x in stores):
            raise _NoSearch
        yield from (x.operands[1] for x in stores)

    def _is_of_short_array(self, write: Instruction) -> bool:
        size = self.sizes[write.memory].constant if write.memory.role is Role.LOCAL else None
        return write.operation == "store" and size is not None and size <= _LONGEST_ARRAY

    def _follows_from_floats(self, store: Instruction, loop: Loop) -> bool:
        controls = [y for x in self._path(store, loop) for y in controls_of(x)]
        sources = self._sources.of(store.operands[0], *controls)
        return any(x.dtype.is_float for x in sources if isinstance(x, Value))

    def _path(self, item: Statement | Value, loop: Loop) -> Sequence[If | Loop]:
        around = self._sources.around.get(item, ())
        return around[around.index(loop) :] if loop in around else ()

    def _entry(self, loop: Loop, value: Value, holders: set[Any]) -> Entry:
        if not (path := self._path(value, loop)):
            return Entry(value, (), ())
        # An index is noted, because if it were rounded another way, it might not be valid.
        line = [x for x in _leading_to(self._definitions[value], path) if not self._is_index(x)]
        own = targets(line, Memory, "declare")
        effects = [x for x in instructions(line, *WRITES) if x.memory not in own]
        line = replaced(line, dict.fromkeys(effects, ()))
        needed, computed = Needs(line).of(value), definitions_in(line)
        inputs = [x for x in definitions_in([loop]) if x in needed and x not in computed]
        if any(x in self._varied and x not in holders for x in inputs):
            raise _NoSearch
        for x in (x for x in path if isinstance(x, Loop)):
            earlier = targets([x], Memory, *WRITES).keys() - targets([x], Memory, "declare")
            if not needed.isdisjoint(earlier):
                raise _NoSearch
        return Entry(value, [x for x in line if x in needed], inputs)

    def _is_index(self, statement: Statement) -> bool:
        """Whether it gives only integers, which depend on floats."""
        results = results_of(statement)
        are_integers = results and all(x.dtype.kind in ("int", "uint") for x in results)
        return bool(are_integers) and all(map(self._sources.may_depend_on_rounding, results))


def _leading_to(end: Statement, path: Sequence[If | Loop]) -> list[Statement]:
    """The statements that run in one iteration up to this one, without the path's own."""
    line: list[Statement] = []
    for outer, inner in zip(path, [*path[1:], end], strict=True):
        for statements in (x.statements for x in blocks_of(outer) if inner in x.statements):
            line += statements[: statements.index(inner) + (inner not in path)]
    return line
