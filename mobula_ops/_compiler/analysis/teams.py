"""Finds the sums that threads need not join.

A *partial sum* is one thread's part of a sum over a parallel loop. If the kernel only scales such
sums and adds them atomically to a result, each thread can do that with its own part, and none has
to wait for another. On a GPU, the kernel can then have many blocks.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from ..folding import holds_all_of
from ..ir import (
    If,
    Instruction,
    Loop,
    Memory,
    Role,
    Statement,
    Value,
    instructions,
    operands_of,
    targets,
    walk,
)
from ..ops import THREAD_QUERIES, WRITES


class _MustJoin(Exception):
    """Something needs a whole sum."""


def thread_query(statements: Sequence[Statement]) -> Instruction | None:
    """Where the kernel first asks about its threads. In a derivative, the answer is unknown."""
    found = instructions(statements, *THREAD_QUERIES, "unknown")
    return next((x for x in found if not x.target or x.target in THREAD_QUERIES.values()), None)


def captured_arrays(loop: Loop) -> list[Memory]:
    """The local arrays from outside the loop that it writes."""
    own, written = targets([loop], Memory, "declare"), targets([loop], Memory, *WRITES)
    return [x for x in written if x.role is Role.LOCAL and x not in own]


def partial_sums(statements: Sequence[Statement], scratch: Collection[Memory]) -> set[Any] | None:
    """The values and local arrays that hold partial sums.

    Gives None unless all that outlives an iteration is among them or in `scratch`, and they are
    all that is added atomically outside the parallel loops.
    """
    follower = _PartialSums(statements, scratch)
    try:
        follower.follow(statements, is_in_parfor=False)
    except _MustJoin:
        return None
    return follower.sums


def _require(condition: bool) -> None:
    if not condition:
        raise _MustJoin


class _PartialSums:
    def __init__(self, statements: Sequence[Statement], scratch: Collection[Memory]) -> None:
        loops = [x for x in walk(statements) if isinstance(x, Loop) and x.is_parallel]
        self.sums: set[Any] = {x for loop in loops for x in captured_arrays(loop)} - {*scratch}
        self._starts = {carried.initial for loop in loops for carried in loop.carried}
        self._used = {value for x in walk(statements) for value in operands_of(x)}

    def follow(self, statements: Sequence[Statement], is_in_parfor: bool) -> None:
        for statement in statements:
            if isinstance(statement, Instruction):
                self._instruction(statement, is_in_parfor)
            elif isinstance(statement, If):
                self._if(statement, is_in_parfor)
            elif isinstance(statement, Loop):
                self._loop(statement, is_in_parfor)

    def _may_start_sum(self, value: Value) -> bool:
        return value in self.sums or value.constant == 0

    def _instruction(self, instruction: Instruction, is_in_parfor: bool) -> None:
        operation, uses = instruction.operation, [x in self.sums for x in instruction.operands]
        if instruction.target in self.sums:
            # A parfor may only add to such an array. Other code may only read it or clear it.
            allowed = ["add", "atomic_add"] if is_in_parfor else ["declare", "load"]
            allowed += ["store"] * (not is_in_parfor and instruction.operands[-1].constant == 0)
            _require(operation in allowed and not any(uses))
            self.sums.update(filter(None, [instruction.result]))
        elif operation in ("atomic_add", "fetch_add") and not is_in_parfor:
            _require(uses == [False, True] and instruction.result not in self._used)
            _require(instruction.memory.role is not Role.LOCAL)
        elif operation == "term":
            _require(not uses[1])
        elif any(uses):
            _require(self._keeps_sum(instruction, uses, is_in_parfor))
            self.sums.add(instruction.result)

    def _keeps_sum(
        self, instruction: Instruction, uses: Sequence[bool], is_in_parfor: bool
    ) -> bool:
        """Whether the instruction makes a partial sum of another."""
        operation = instruction.operation
        if operation == "select":
            return not uses[0] and all(map(self._may_start_sum, instruction.operands[1:]))
        if operation == "cast" and (result := instruction.result):
            return result.dtype.is_float or holds_all_of(
                result.dtype, instruction.operands[0].dtype
            )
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
        _require(branch.condition not in self.sums)
        for side in (branch.then, branch.otherwise):
            self.follow(side.statements, is_in_parfor)
        outputs = branch.then.outputs, branch.otherwise.outputs
        for result, *sides in zip(branch.results, *outputs, strict=True):
            if not self.sums.isdisjoint(sides):
                is_allowed = self.sums.__contains__ if is_in_parfor else self._may_start_sum
                _require(all(map(is_allowed, sides)))
                self.sums.add(result)

    def _loop(self, loop: Loop, is_in_parfor: bool) -> None:
        is_parfor = loop.is_parallel
        for carried in loop.carried:
            if is_parfor or carried.initial in self.sums or carried.current in self._starts:
                _require(self._may_start_sum(carried.initial))
                self.sums.update([carried.current, carried.result])
        self.follow(loop.body.statements, is_in_parfor or is_parfor)
        bounds = [loop.range.start, loop.range.stop] if loop.range else [loop.again]
        _require(self.sums.isdisjoint(bounds))
        for carried, output in zip(loop.carried, loop.body.outputs, strict=True):
            _require((carried.current in self.sums) == (output in self.sums))
