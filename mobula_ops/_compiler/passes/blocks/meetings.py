"""Finds where a block's threads must wait for each other.

That is at each barrier and each exchange within a warp. But a warp's threads run in step, and
kernels count on that. So it is also between any two accesses of shared memory that may conflict.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ...analysis.multiples import Multiples
from ...ir import (
    If,
    Instruction,
    Loop,
    Memory,
    Statement,
    Value,
    blocks_of,
    definitions_in,
    instructions,
    parameters_of,
)
from ...ops import ADDITIONS, READS, THREAD_INDEX, WRITES
from .launch import AXES, Launch, index_in

OF_BLOCK = ("block_barrier", "counting_barrier")
OF_WARP = ("warp_barrier", "shuffle", "ballot", "active_lanes")
_ATOMICS = (*ADDITIONS, "compare_exchange")


class Meetings:
    def __init__(self, launch: Launch) -> None:
        self._launch, self._definitions = launch, definitions_in(launch.body)
        self._is_in_one_row = all(launch.sizes[THREAD_INDEX + k].constant == 1 for k in AXES[1:])
        # The operations at which all the launch's threads wait for each other.
        self.operations = OF_BLOCK if launch.is_in_warps else (*OF_BLOCK, *OF_WARP)
        self._multiples = Multiples(self._definitions)
        self._is_own: dict[Value, bool] = {}
        # The branches and loops inside which the threads meet.
        self.inside: set[Statement] = set()
        self._visit(launch.body, is_alone=False)

    def conflict(self, first: Instruction, second: Instruction) -> bool:
        """Whether one thread's first access may bear on another thread's second."""
        operations = {first.operation, second.operation}
        if first.target is not second.target or operations == {"load"} or operations <= {*_ATOMICS}:
            return False
        if first.target in self._launch.own_arrays:
            return False
        if "declare" in operations:
            return True
        a, b = first.operands[0], second.operands[0]
        return not (self._differs(a) if a is b else self._multiples.never_meet(a, b))

    def _visit(self, statements: Sequence[Statement], is_alone: bool) -> None:
        """With `is_alone`, only one thread runs these."""
        for x in filter(blocks_of, statements):
            first, *others = blocks_of(x)
            picks_one = isinstance(x, If) and self._picks_one(x)
            self._visit(first.statements, is_alone or picks_one)
            for block in others:
                self._visit(block.statements, is_alone)
            shared = [y for y in instructions([x], *READS, *WRITES) if y.memory.is_of_block]
            of_one = {*instructions(first.statements)} if picks_one else set()
            pairs = (y for y in itertools.combinations(shared, 2) if not of_one.issuperset(y))
            is_in_step = not (is_alone or self._launch.is_in_warps)
            conflicts = is_in_step and any(itertools.starmap(self.conflict, pairs))
            if conflicts or instructions([x], *self.operations):
                self.inside.add(x)

    def _picks_one(self, branch: If) -> bool:
        """Whether it is as in `if (threadIdx.x == 0)`."""
        test = self._definitions.get(branch.condition)
        if not (self._is_in_one_row and isinstance(test, Instruction) and test.operation == "=="):
            return False
        return test.operands[1].constant is not None and self._differs(test.operands[0])

    def _differs(self, value: Value) -> bool:
        """Whether an integer moves along with threadIdx.x, as an index of a thread's own does."""
        if value not in self._is_own:
            x, sources = self._definitions.get(value), list[Value]()
            if isinstance(x, Loop) and value in parameters_of(x):
                sources = [y.initial for y in x.carried if y.current is value] or [x.span.start]
            elif isinstance(x, Instruction) and x.operation in ("+", "-", "*", "cast", "index"):
                sources = [*x.operands]
            self._is_own[value] = index_in(x) == THREAD_INDEX or any(map(self._differs, sources))
        return self._is_own[value]


def accesses_in(statements: Sequence[Statement]) -> list[Instruction]:
    return [x for x in instructions(statements) if isinstance(x.target, Memory)]
