"""Estimates the work of a call from its loops, so that a small call need not wake any threads.

The estimate errs upwards: a branch costs at least as much as its dearer side, and a loop whose
count varies is taken at its longest. A wrong estimate costs only time.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence

from ..._source.work import Work
from ..ir import (
    If,
    Instruction,
    Loop,
    LoopKind,
    Program,
    Role,
    Statement,
    blocks_of,
    instructions,
    walk,
)
from ..ops import OPS
from .counts import Counts, Unbounded, joined

_GUESSED_COUNT = 64
# As kBlock in mobula/gpu/geometry.h.
BLOCK = 256
# As in RowTeam::of_blocks.
_COLUMNS_OF_A_THREAD = 4
# That of each element.
_COST_OF_A_COPY = 4


def work_of(program: Program) -> Work | None:
    """Gives None if the arguments set no limit to some loop.

    What further threads would spend on their copies of the shared gradients counts against it.
    """
    counts = Counts(program)
    summed = [x for x in instructions(program.body, "declare") if x.memory.has_private_sums]
    try:
        copies = [joined("*", [-_COST_OF_A_COPY, counts.most(x.operands[0])]) for x in summed]
        work = _cost([*program.checks, *program.body], counts)
    except Unbounded:
        return None
    return joined("max", [0, joined("+", [work, *copies])]) if copies else work


def widest_loop(program: Program) -> Work | None:
    """The most threads that any parallel loop can use, or None if the arguments set no limit."""
    loops = [x for x in walk([*program.checks, *program.body]) if isinstance(x, Loop)]
    counts = Counts(program)
    try:
        widths = dict.fromkeys(_width(x, counts) for x in loops if x.is_parallel)
        widths |= dict.fromkeys(_widths_of_long_rows(program, counts))
    except Unbounded:
        return None
    return joined("max", [1, *widths])


def _widths_of_long_rows(program: Program, counts: Counts) -> Iterator[Work]:
    """For the version that targets/warps/spreading.py makes, if the arguments let that run."""
    for branch in (x for x in walk(program.body) if isinstance(x, If)):
        for x in branch.then.statements:
            if isinstance(x, Instruction) and x.operation == "begin_long_rows":
                elements = joined("*", map(counts.most, (branch.condition, *x.operands)))
                yield "/", elements, _COLUMNS_OF_A_THREAD


def _width(loop: Loop, counts: Counts) -> Work:
    """How many threads a parallel loop can keep busy. A row can have a block's."""
    columns = [x for x in walk([loop]) if isinstance(x, Loop) and x.kind is LoopKind.COLUMNS]
    try:
        longest = joined("max", [1, *dict.fromkeys(counts.of(x.span) for x in columns)])
    except Unbounded:
        longest = _GUESSED_COUNT
    return joined("*", [counts.of(loop.span), joined("min", [BLOCK, longest])])


class LoopWork:
    """Estimates for one run of a loop. Where the arguments set no limit to a count, it guesses."""

    def __init__(self, program: Program, loop: Loop) -> None:
        self._counts, self._loop = Counts(program), loop

    def total(self) -> Work:
        return self._sum([self._loop], lambda x: OPS[x.operation].cost)

    def count(self, chosen: Collection[Instruction]) -> Work:
        """How often these instructions run."""
        return self._sum([self._loop], lambda x: int(x in chosen))

    def _sum(self, statements: Sequence[Statement], cost: Callable[[Instruction], int]) -> Work:
        parts: list[Work] = []
        for x in statements:
            inside = [self._sum(block.statements, cost) for block in blocks_of(x)]
            if isinstance(x, Loop) and inside != [0]:
                inside = [joined("*", [self._iterations(x), *inside])]
            parts += [cost(x)] if isinstance(x, Instruction) else inside
        return joined("+", parts)

    def _iterations(self, loop: Loop) -> Work:
        try:
            return self._counts.of(loop.range) if loop.range else _GUESSED_COUNT
        except Unbounded:
            return _GUESSED_COUNT


def _cost(statements: Sequence[Statement], counts: Counts) -> Work:
    parts: list[Work] = []
    for x in statements:
        if isinstance(x, If):
            sides = [_cost(side.statements, counts) for side in (x.then, x.otherwise)]
            # A sum keeps the expression flat, however long a chain of branches with loops is.
            parts += [1, joined("max" if {*map(type, sides)} == {int} else "+", sides)]
        elif isinstance(x, Loop) and x.range:
            iteration = joined("+", [1, _cost(x.body.statements, counts)])
            parts.append(joined("*", [counts.of(x.range), iteration]))
        elif not isinstance(x, Instruction):
            raise Unbounded
        elif x.operation == "declare" and x.memory.role is Role.LOCAL:
            parts.append(counts.most(x.operands[0]))  # It is filled with zeros.
        else:
            parts.append(OPS[x.operation].cost)
    return joined("+", parts)
