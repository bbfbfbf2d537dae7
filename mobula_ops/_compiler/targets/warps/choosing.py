"""Chooses the loop whose rows are shared, and its columns, by the sectors that they would touch."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ...analysis.dependence import Dependence
from ...analysis.roles import has_effect
from ...analysis.teams import captured_arrays
from ...analysis.uniformity import Trust, Uniformity
from ...ir import (
    Block,
    Instruction,
    Loop,
    LoopKind,
    Memory,
    Program,
    Role,
    Statement,
    blocks_of,
    instructions,
    targets,
    walk,
)
from ...ops import ADDITIONS, OPS, READS, TEAM_JOINS, WRITES
from ..lanes.estimates import rare_branches, usual
from ..lanes.legality import Legality
from ..launches import phases_of

# The unit of cost is one sector of 32 bytes, and each cost is that of a whole warp.
_WARP, _OF_ARITHMETIC, _OF_JOIN = 32, 0.25, 8
_GUESSED_COUNT, _FEWEST_COLUMNS = 64, 8
# Sharing must seem this many times as cheap.
_CLEARLY = 1.5
_ATOMIC = ("atomic_add", "shared_add")
_OF_THREAD = ("thread", "first_in_share", "leads_group", "print", "call")


class Choice(NamedTuple):
    rows: Loop
    columns: Sequence[Loop]
    # The statements of its phase, between which the threads do not wait for each other.
    phase: Sequence[Statement]
    gain: float


def choose_rows(program: Program) -> Iterator[Choice]:
    """There is at most one choice in each phase."""
    is_one_block = instructions(program.body, "barrier", *TEAM_JOINS)
    if is_one_block or program.is_serial or program.depends_on_team:
        return
    chooser = _Chooser(program)
    for phase in phases_of(program.body):
        choices = filter(None, (chooser.choice_for(x, phase) for x in _outermost_loops(phase)))
        yield from heapq.nlargest(1, choices, key=lambda x: x.gain)


def may_collide(
    memory: Memory, loop: Loop, dependence: Dependence, atomic: Collection[str] = _ATOMIC
) -> bool:
    """Whether two iterations may touch one element, and not only by these operations."""
    if memory.has_private_sums or dependence.separates(loop, memory):
        return False
    accesses = [x for x in dependence.accesses_in(loop) if x.instruction.memory is memory]
    for pair in itertools.combinations_with_replacement(accesses, 2):
        operations = {x.instruction.operation for x in pair}
        is_safe = operations.issubset(atomic) or operations.isdisjoint(WRITES)
        if not is_safe and not dependence.are_apart(*pair, loop):
            return True
    return False


class _Chooser:
    def __init__(self, program: Program) -> None:
        self._dependence = Dependence(program)
        self._legality = Legality(program.body, self._dependence)
        self._rare = rare_branches(program.body)

    def choice_for(self, rows: Loop, phase: Sequence[Statement]) -> Choice | None:
        if not _may_be_shared(rows, phase):
            return None
        cost, columns = self._when_shared(rows.body.statements)
        alone = _cost(usual(rows.body.statements), Uniformity(rows))
        if not columns or alone < _CLEARLY * cost or _would_copy_long_arrays(rows.body, columns):
            return None
        return Choice(rows, columns, phase, alone - cost)

    def _when_shared(self, statements: Sequence[Statement]) -> tuple[float, list[Loop]]:
        """The cost for as many rows as a warp has threads, with the best columns, and those."""
        total, columns = 0.0, list[Loop]()
        for x in (x for x in statements if x not in self._rare):
            parts = [self._when_shared(block.statements) for block in blocks_of(x)]
            cost, own = sum(y for y, _ in parts), [loop for _, y in parts for loop in y]
            if isinstance(x, Instruction):
                cost = _WARP * (1 if _is_global(x) else _OF_ARITHMETIC * OPS[x.operation].cost)
            elif isinstance(x, Loop):
                cost *= _count(x)
                if self._may_be_columns(x) and (divided := _cost_as_columns(x)) < cost:
                    cost, own = divided, [x]
            total, columns = total + cost, columns + own
        return total, columns

    def _may_be_columns(self, loop: Loop) -> bool:
        if not loop.range or _count(loop) < _FEWEST_COLUMNS or captured_arrays(loop):
            return False
        own = targets([loop], Memory, "declare")
        for memory in targets([loop], Memory, *WRITES).keys() - own.keys():
            atomic = ADDITIONS if memory.dtype is memory.dtype.accumulator else _ATOMIC
            if may_collide(memory, loop, self._dependence, atomic):
                return False
        return not self._legality.obstacle(loop, is_trusted=False, scratch=())


def _may_be_shared(rows: Loop, phase: Sequence[Statement]) -> bool:
    if (
        rows.kind is not LoopKind.PARALLEL
        or captured_arrays(rows)
        or instructions([rows], *_OF_THREAD)
    ):
        return False
    # Another loop may rely on having its iteration k on the thread that had this one's.
    written = targets(phase, Memory, *WRITES)
    own = {*instructions([rows], *READS, *WRITES)}
    touched = {x.memory for x in own if x.memory in written and not x.memory.has_private_sums}
    others = (x for x in instructions(phase, *READS, *WRITES) if x not in own)
    return touched.isdisjoint(x.memory for x in others)


def _would_copy_long_arrays(block: Block, columns: Collection[Loop]) -> bool:
    """Whether each of a row's threads would need its own copy of a tape, or of a long array."""
    for x in block.statements:
        has_columns = any(y in columns for y in walk([x]))
        if x in columns or (has_effect(x) and not has_columns):
            continue
        if isinstance(x, Instruction) and x.operation == "declare" and not x.operands[0].constant:
            return True
        if any(_would_copy_long_arrays(y, columns) for y in blocks_of(x)):
            return True
    return False


def _outermost_loops(statements: Sequence[Statement]) -> Iterator[Loop]:
    for x in statements:
        if isinstance(x, Loop):
            yield x
        else:
            yield from (y for block in blocks_of(x) for y in _outermost_loops(block.statements))


def _cost_as_columns(loop: Loop) -> float:
    body = _cost(usual(loop.body.statements), Uniformity(loop))
    return _count(loop) * body + _WARP * _OF_JOIN * len(loop.carried)


def _cost(statements: Sequence[Statement], uniformity: Uniformity) -> float:
    """If the warp's threads take neighbouring iterations of the uniformity's loop."""
    total = 0.0
    for x in statements:
        inside = sum(_cost(block.statements, uniformity) for block in blocks_of(x))
        if not isinstance(x, Instruction):
            total += inside * _count(x) if isinstance(x, Loop) else inside
        elif _is_global(x):
            step, trust = uniformity.of(x.operands[0])
            spanned = max(1, abs(step) * x.memory.dtype.numpy.itemsize)
            total += _WARP if trust is Trust.NONE else min(spanned, _WARP)
        else:
            total += _OF_ARITHMETIC * OPS[x.operation].cost
    return total


def _is_global(x: Instruction) -> bool:
    return x.operation in (*READS, *WRITES) and x.memory.role is not Role.LOCAL


def _count(loop: Loop) -> int:
    if not loop.range or loop.span.start.constant is None or loop.span.stop.constant is None:
        return _GUESSED_COUNT
    return max(int(loop.span.stop.constant - loop.span.start.constant), 0)
