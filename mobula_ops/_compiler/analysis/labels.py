"""Finds the loops in which iterations that have the same label depend on each other.

A *label* is a number from the data that chooses an element, as `k[i]` does in `y[k[i]]`. Labels
repeat, so a loop that reads and writes by label must run in order. The start of a segment, as in
`y[start[i] + t]` for each `t < length[i]`, is not a label, since segments are meant to be apart.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..ir import Loop, Value
from ..ops import UPDATES
from .conflicts import Conflicts, Pair
from .dependence import Access
from .liveness import closure

# The result of an inner loop may be that of a search.
_DATA = ("load", "result")


class Labels:
    def __init__(self, conflicts: Conflicts) -> None:
        self._conflicts, self._dependence = conflicts, conflicts.dependence
        self._arithmetic = {x: conflicts.operands[x] for x, y in conflicts.pure.items() if not y}

    def may_link(self, loop: Loop, accesses: Sequence[Access], pairs: Iterable[Pair]) -> bool:
        """`accesses` are all of the loop's to one array. The order matters in each of the pairs."""
        labels = {x: self._of(x, loop) for x in accesses}
        for pair in pairs:
            # An author who uses an atomic's result has chosen to let the threads race.
            if any(x.instruction.operation in ("fetch_add", "compare_exchange") for x in pair):
                continue
            for own, other in (pair, pair[::-1]):
                operation = own.instruction.operation
                reads_it = operation == "load" and labels[own] == labels[other]
                if labels[own] and (reads_it or operation in UPDATES):
                    first = next(x for x in accesses if set() < labels[x] <= labels[own])
                    if not self._sets(first, own):
                        return True
        return False

    def _of(self, access: Access, loop: Loop) -> set[Value]:
        conflicts, varies_in = self._conflicts, self._dependence.varies_in
        parts = closure(self._arithmetic, [access.position])
        counters = [x for x in parts if conflicts.loops.get(x, loop) is not loop]
        segments = [
            conflicts.loops[x] for x in counters if self._data(conflicts.needed_for([x]), loop)
        ]
        return {x for x in self._data(parts, loop) if all(varies_in(x, y) for y in segments)}

    def _data(self, values: Iterable[Value], loop: Loop) -> set[Value]:
        found = (x for x in values if self._conflicts.operations.get(x) in _DATA)
        return {self._dependence.original(x) for x in found if self._dependence.varies_in(x, loop)}

    def _sets(self, first: Access, later: Access) -> bool:
        """An iteration that begins by setting its elements needs nothing from the others."""
        ours, theirs = (
            {(self._dependence.original(condition), holds) for condition, holds in x.guards}
            for x in (first, later)
        )
        return first.instruction.operation == "store" and ours <= theirs
