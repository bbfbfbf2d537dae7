"""Turns a program for one thread into one that gives the same results on a team of any size.

Every thread runs the new program. Only the leader makes the effects outside the parallel loops,
threads join their reductions, and barriers stand wherever one thread must see another's work.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from ..._dtypes import INT32
from ..analysis.barriers import barriers_needed
from ..analysis.dependence import Dependence
from ..analysis.reductions import join_of_array
from ..analysis.roles import Roles, has_effect, is_arithmetic
from ..analysis.teams import captured_arrays, partial_sums, thread_query
from ..ir import (
    Loop,
    LoopKind,
    Memory,
    Program,
    Range,
    Role,
    Statement,
    Value,
    constant,
    instructions,
    operands_of,
    replaced,
    results_of,
    targets,
    walk,
)
from ..ops import WRITES
from ..passes.ordering import as_serial, order_loops
from ..passes.simplifying import simplified
from ..request import InOrder
from .joins import Joiner


def share_among_threads(program: Program) -> Program:
    if query := thread_query(program.body):
        # Such a kernel is written for its team, and so means what it does on that team.
        follows_team = partial_sums(program.body, ()) is None
        checks = [] if partial_sums(program.checks, ()) is None else program.checks
        place = query.place if follows_team else None
        return replace(program, checks=checks, depends_on_team=place, has_unproved_accesses=True)
    checks = _shared(replace(program, body=program.checks)).body
    return replace(_shared(program), checks=checks)


def _shared(program: Program) -> Program:
    program, in_order = order_loops(program)
    loops = [x for x in walk(program.body) if isinstance(x, Loop) and x.is_parallel]
    if not loops:
        barriers = dict.fromkeys(instructions(program.body, "barrier"), ())
        program = replace(program, body=replaced(program.body, barriers))
    scratch = [x for loop in loops for x in captured_arrays(loop) if not join_of_array(x, loop)]
    sums = partial_sums(program.body, scratch) or set()
    roles = Roles(program.body, in_order, sums)
    waiting = barriers_needed(program.body, roles, Dependence(program))
    sharer = Sharer(roles, waiting, sums, program.is_forward)
    sharer.copy(program.body)
    if sharer.long_arrays:
        reason = f"threads would have to exchange all of '{sharer.long_arrays[0].name}'"
        notes = (*program.in_order, *(InOrder(x.place, reason) for x in loops))
        program = replace(program, body=replaced(program.body, as_serial(loops)), in_order=notes)
        return _shared(program)
    is_changed = sharer.is_changed or program.in_order
    return replace(program, body=simplified(sharer.statements)) if is_changed else program


class Sharer(Joiner):
    def __init__(
        self, roles: Roles, waiting: Collection[Statement], sums: Collection[Any], is_forward: bool
    ) -> None:
        """Only in a forward kernel may several threads run one iteration of a parfor_group."""
        super().__init__(sums, is_forward)
        self._roles, self._waiting = roles, waiting
        # Who runs the statements that are being copied, if that is not the whole team.
        self._runner = ""
        self.is_changed = False
        # The arrays of a run-time length that it joins. Each element would take a barrier.
        self.long_arrays: list[Memory] = []

    def wait(self) -> None:
        self.emit("barrier")

    def change_each(self, memory: Memory, change: Callable[[Value], Value]) -> None:
        self.long_arrays += [memory] * (self._sizes[memory].constant is None)
        super().change_each(memory, change)

    def copy(self, statements: Any) -> None:
        if self._runner == "group":
            self._copy_for_group(statements)
        elif self._runner:
            super().copy(statements)
        else:
            self._copy_for_team(statements)

    def _copy_for(self, runner: str, statements: Sequence[Statement]) -> None:
        outer, self._runner = self._runner, runner
        self.copy(statements)
        self._runner = outer

    def _copy_for_team(self, statements: Sequence[Statement]) -> None:
        of_leader: list[Statement] = []
        for x in statements:
            made = (value for y in of_leader for value in results_of(y))
            may_go_first = is_arithmetic(x) and {*operands_of(x)}.isdisjoint(made)
            if x in self._waiting or (x in self._roles.of_team and not may_go_first):
                self._copy_for_leader(of_leader)
                of_leader = []
            if x in self._waiting:
                self.wait()
                self.is_changed = True
            if x not in self._roles.of_team:
                of_leader.append(x)
            elif isinstance(x, Loop) and x.is_parallel:
                self._copy_parallel(x)
            elif x in self._roles.frames:
                super().copy([x])
            else:
                self._copy_for("thread", [x])
        self._copy_for_leader(of_leader)

    def _copy_parallel(self, loop: Loop) -> None:
        is_of_groups = self.is_forward and loop.kind is LoopKind.GROUPS
        self.is_changed |= bool(loop.carried or captured_arrays(loop))
        self._runner = "group" if is_of_groups else "thread"
        self.copy_reducing(loop)
        self._runner = ""

    def _copy_for_leader(self, statements: Sequence[Statement]) -> None:
        if not statements:
            return
        self.is_changed = True
        results = [value for x in statements for value in results_of(x)]
        holders = [*map(self.holder_for, results)]
        with self.only_if(self.is_leader()):
            self._copy_for("thread", statements)
            for holder, result in zip(holders, results, strict=True):
                self.put(holder, result)
        for holder, result in zip(holders, results, strict=True):
            self.fetch(holder, result)
            if result in self._roles.of_team:
                self.define(result, self.picked(self.new(result), self.is_leader()))
        own = targets(statements, Memory, "declare")
        for memory in targets(statements, Memory, *WRITES):
            if memory.role is Role.LOCAL and memory in self._roles.of_team and memory not in own:
                self.change_each(memory, lambda x: self.picked(x, self.is_leader()))

    def _copy_for_group(self, statements: Sequence[Statement]) -> None:
        """Every member runs the code between a group's calls, so its effects go in `once`."""
        for is_once, part in itertools.groupby(statements, _may_go_in_once):
            run = [*part]
            if is_once:
                self._once(run)
                continue
            for x in run:
                if isinstance(x, Loop) and x.kind is LoopKind.MEMBERS:
                    self._copy_for("thread", [x])
                else:
                    super().copy([x])

    def _once(self, statements: Sequence[Statement]) -> None:
        self.is_changed = True
        results = [value for x in statements for value in results_of(x)]
        holders = [*map(self.holder_for, results)]
        with self.block() as body:
            self._copy_for("thread", statements)
            for holder, result in zip(holders, results, strict=True):
                self.write(holder, self.compute("group_once", self.read(holder), self.new(result)))
        span = Range(Value(INT32), constant(0, INT32), constant(1, INT32), LoopKind.MEMBERS)
        self.statements.append(Loop(body, self.place, span))
        for holder, result in zip(holders, results, strict=True):
            self.fetch(holder, result)


def _may_go_in_once(statement: Statement) -> bool:
    """Whether it has an effect, and no part of it must be run by all members."""
    inside = [*walk([statement])]
    has_calls = any(isinstance(x, Loop) and x.kind is LoopKind.MEMBERS for x in inside)
    own, written = targets([statement], Memory, "declare"), targets([statement], Memory, *WRITES)
    writes_copies = any(x.role is Role.LOCAL and x not in own for x in written)
    return has_effect(statement) and not (has_calls or writes_copies)
