"""Finds the places where threads must wait for each other, so that each sees the others' writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..ir import Instruction, Loop, Role, Statement, blocks_of
from .dependence import Access, Dependence
from .roles import Roles

_WRITTEN = (Role.RESULT, Role.SCRATCH)


class _Use(NamedTuple):
    access: Access
    is_leaders: bool
    # The serial loop in an earlier iteration of which it was made.
    across: Loop | None = None


# The uses since the last barrier, as an ordered set.
_Pending = dict[_Use, None]


def barriers_needed(
    statements: Sequence[Statement], roles: Roles, dependence: Dependence
) -> set[Statement]:
    """The statements before which a barrier must stand."""
    finder = _Finder(roles, dependence)
    finder.after(statements, {})
    return finder.found


class _Finder:
    def __init__(self, roles: Roles, dependence: Dependence) -> None:
        self._roles, self._dependence = roles, dependence
        self.found: set[Statement] = set()
        self._verdicts: dict[tuple[_Use, _Use], bool] = {}

    def after(self, statements: Sequence[Statement], pending: _Pending) -> _Pending:
        for x in statements:
            if x in self.found or (isinstance(x, Instruction) and x.operation == "barrier"):
                pending = {}
            if x not in self._roles.frames:
                pending = self._after_part(x, pending)
            elif isinstance(x, Loop):
                pending = self._after_loop(x, pending)
            else:
                then, otherwise = (self.after(side.statements, pending) for side in blocks_of(x))
                pending = then | otherwise
        return pending

    def _after_part(self, statement: Statement, pending: _Pending) -> _Pending:
        is_leaders = statement not in self._roles.of_team
        accesses = self._dependence.accesses_in(statement)
        uses = [_Use(x, is_leaders) for x in accesses if x.instruction.memory.role in _WRITTEN]
        if any(self._conflict(earlier, use) for use in uses for earlier in pending):
            self.found.add(statement)
            pending = {}
        return pending | dict.fromkeys(uses)

    def _after_loop(self, loop: Loop, pending: _Pending) -> _Pending:
        body = loop.body.statements
        last = self.after(body, {})
        self.after(body, {x._replace(across=loop): None for x in last})
        # One barrier before the loop is cheaper than another in each iteration.
        found = {*self.found}
        self.after(body, pending)
        if self.found != found:
            self.found, pending = found | {loop}, {}
        return pending | self.after(body, {})

    def _conflict(self, earlier: _Use, later: _Use) -> bool:
        a, b = earlier.access.instruction, later.access.instruction
        if a.memory is not b.memory or (earlier.is_leaders and later.is_leaders):
            return False
        if a.operation == b.operation == "load" or all(map(_adds_safely, (earlier, later))):
            return False
        if (earlier, later) not in self._verdicts:
            self._verdicts[earlier, later] = not self._dependence.share_no_element_between_threads(
                earlier.access, later.access, earlier.across
            )
        return self._verdicts[earlier, later]


def _adds_safely(use: _Use) -> bool:
    """Whether it is an addition that loses nothing if another such addition meets it."""
    operation = use.access.instruction.operation
    is_shared = operation == "shared_add" and not use.is_leaders
    return is_shared or operation in ("atomic_add", "fetch_add", "compare_exchange")
