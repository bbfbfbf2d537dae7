"""Finds out whether a kernel's results may depend on how many threads run it.

A variable that lives through a parfor holds something else in each thread. That is harmless only if
it is a *partial sum*, which each thread adds to a result in the end. Any other kernel is still
differentiated rightly, but only by a backward kernel with the same team of threads.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..ir import (
    If,
    Instruction,
    Loop,
    Memory,
    Program,
    Role,
    Statement,
    Value,
    instructions,
    operands_of,
    targets,
    walk,
)
from ..ops import WRITES
from ..request import Place


class _Dependence(Exception):
    """Its argument is the place."""


def note_dependence_on_team(program: Program) -> Program:
    return replace(program, depends_on_team=dependence_on_team(program.body))


def notices_its_team(statements: Sequence[Statement]) -> bool:
    """Whether a forward kernel that has no race may do something else on one thread."""
    used = {value for x in walk(statements) for value in operands_of(x)}
    loops = [x for x in walk(statements) if isinstance(x, Loop) and x.is_parallel]
    outside = {*instructions(statements, "fetch_add", "print")} - {*walk(loops)}
    return bool(
        instructions(statements, "get_thread_num", "get_num_threads")
        or any(x.operation == "print" or x.result in used for x in outside)
        or dependence_on_team(statements)
    )


def dependence_on_team(statements: Sequence[Statement]) -> Place | None:
    """The first place at which the number of threads may matter, if there is one."""
    try:
        _PartialSums().follow(statements, is_in_parfor=False)
    except _Dependence as found:
        return found.args[0]  # type: ignore[no-any-return]
    return None


class _PartialSums:
    def __init__(self) -> None:
        # The values and the local arrays that hold partial sums.
        self._sums: set[Any] = set()
        # The arrays that have been given something other than zeros.
        self._filled: set[Any] = set()
        self._place = Place("", 0)

    def follow(self, statements: Sequence[Statement], is_in_parfor: bool) -> None:
        for statement in statements:
            if isinstance(statement, Instruction):
                self._place = statement.place
                self._instruction(statement, is_in_parfor)
            elif isinstance(statement, If):
                self._if(statement, is_in_parfor)
            elif isinstance(statement, Loop):
                self._place = statement.place
                self._loop(statement, is_in_parfor)

    def _require(self, condition: bool) -> None:
        if not condition:
            raise _Dependence(self._place)

    def _may_start_sum(self, value: Value) -> bool:
        return value in self._sums or value.constant == 0

    def _instruction(self, instruction: Instruction, is_in_parfor: bool) -> None:
        operation, uses = instruction.operation, [x in self._sums for x in instruction.operands]
        if operation in WRITES and instruction.operands[1].constant != 0:
            self._filled.add(instruction.target)
        if instruction.target in self._sums:
            # Inside the parfor such an array may only be added to, and afterwards only be read.
            allowed = ("add", "atomic_add") if is_in_parfor else ("load",)
            self._require(operation in allowed and not any(uses))
            self._sums.update(filter(None, [instruction.result]))
        elif operation in ("atomic_add", "fetch_add") and not is_in_parfor:
            self._require(uses == [False, True])
        elif operation == "term":
            self._require(not uses[1])
        elif any(uses):
            self._require(self._keeps_sum(instruction, uses, is_in_parfor))
            self._sums.add(instruction.result)

    def _keeps_sum(
        self, instruction: Instruction, uses: Sequence[bool], is_in_parfor: bool
    ) -> bool:
        """Whether the instruction makes a partial sum of another."""
        operation = instruction.operation
        if operation == "select":
            return not uses[0] and all(map(self._may_start_sum, instruction.operands[1:]))
        if operation == "cast":
            return bool(instruction.result and instruction.result.dtype.is_float)
        if is_in_parfor:
            return (operation, [*uses]) in (
                *((name, [True, False]) for name in ("+", "-", "sum")),
                *((name, [False, True]) for name in ("+", "sum")),
            )
        if operation in ("+", "-", "sum", "negative"):
            return all(map(self._may_start_sum, instruction.operands))
        is_division = operation == "/" and instruction.operands[0].dtype.is_float and not uses[1]
        return is_division or (operation == "*" and not all(uses))

    def _if(self, branch: If, is_in_parfor: bool) -> None:
        self._require(branch.condition not in self._sums)
        for side in (branch.then, branch.otherwise):
            self.follow(side.statements, is_in_parfor)
        outputs = branch.then.outputs, branch.otherwise.outputs
        for result, *sides in zip(branch.results, *outputs, strict=True):
            if not self._sums.isdisjoint(sides):
                is_allowed = self._sums.__contains__ if is_in_parfor else self._may_start_sum
                self._require(all(map(is_allowed, sides)))
                self._sums.add(result)

    def _loop(self, loop: Loop, is_in_parfor: bool) -> None:
        is_parfor = loop.is_parallel
        if is_parfor:
            own = targets([loop], Memory, "declare")
            written = targets([loop], Memory, *WRITES)
            outer = {x for x in written if x.role is Role.LOCAL and x not in own} - self._sums
            self._require(outer.isdisjoint(self._filled))
            self._sums.update(outer)
        for carried in loop.carried:
            if is_parfor or carried.initial in self._sums:
                self._require(self._may_start_sum(carried.initial))
                self._sums.update([carried.current, carried.result])
        self.follow(loop.body.statements, is_in_parfor or is_parfor)
        bounds = [loop.range.start, loop.range.stop] if loop.range else [loop.again]
        self._require(self._sums.isdisjoint(bounds))
        for carried, output in zip(loop.carried, loop.body.outputs, strict=True):
            self._require((carried.current in self._sums) == (output in self._sums))
