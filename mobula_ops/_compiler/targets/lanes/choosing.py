"""Chooses the loops whose iterations go in lanes, and marks them.

In a nest of loops, that is the one that makes the whole nest cheapest. A count that only the call
knows is guessed, and where another count would change the choice, the mark tests it.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...._dtypes import BOOL, INT32, INT64
from ...analysis.teams import thread_query
from ...building import Builder
from ...ir import (
    Block,
    Loop,
    LoopKind,
    Memory,
    Program,
    Role,
    Statement,
    Value,
    constant,
    instructions,
    replaced,
    targets,
    walk,
)
from ...ops import READS, WRITES
from ...passes.ahead import Ahead
from ...request import LaneNote
from ..groups import map_groups
from .candidates import Candidate, Candidates, Counts
from .estimates import Cost, scalar_cost
from .marks import new_mark

_SHORT_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24)
_INNER_COUNTS = (*_SHORT_COUNTS[2:], 32, 64, 128, 512)
# How many times as fast a version of a loop must be to be worth a test, and to be worth compiling.
_CLEARLY, _BY_FAR = 1.4, 2
# Lanes lose little time on a loop with fewer iterations than this, which is not worth a test.
_HARMLESS_COUNT = 2
# The cost of testing a count that follows from the data, which the processor cannot predict.
_UNFORESEEN_TEST = 40
# Each lane has its own copy of a local array, which must not take all the memory.
_LONGEST_OWN_ARRAY = 1 << 20
_SHARED = "the call chooses: an inner loop of over {} iterations takes the lanes from this one"


class _Test(NamedTuple):
    """It compares `stop - start` with a number."""

    start: Value
    stop: Value
    comparison: str
    number: int


_Choices = dict[Loop, tuple[Candidate, list[_Test]]]


def choose_lanes(program: Program, trusts_parfor: bool) -> Program:
    """`trusts_parfor` says whether a parallel loop is the author's word that order is free."""
    loops = [x for x in walk(program.body) if isinstance(x, Loop)]
    calls = {x.range.counter for x in loops if x.range and x.kind is LoopKind.MEMBERS}
    program = map_groups(program)
    is_for_team = program.depends_on_team or thread_query(program.body)
    trusts_parfor = trusts_parfor and not (program.is_serial or is_for_team)
    notes: list[LaneNote] = []

    def marked(statements: list[Statement]) -> list[Statement]:
        part = replace(program, body=statements, checks=[])
        chooser = _Chooser(part, Candidates(part, calls, trusts_parfor))
        choices: _Choices = {}
        for _, loop, body in scalar_cost(statements).usual_loops():
            choices |= (own := chooser.choose(loop, body))
            notes.extend(chooser.notes(loop, own))
        return chooser.marked(choices)

    return replace(program.rewritten(marked), lane_notes=(*notes,))


class _Chooser:
    def __init__(self, program: Program, candidates: Candidates) -> None:
        self._program, self._candidates = program, candidates
        # This asks what the call allows, once for the whole kernel.
        self._start = Builder()

    def marked(self, choices: _Choices) -> list[Statement]:
        changes = {}
        for loop, choice in choices.items():
            body = Block([*self._mark(*choice), *loop.body.statements], loop.body.outputs)
            changes[loop] = [replace(loop, body=body)]
        return [*self._start.statements, *replaced(self._program.body, changes)]

    def notes(self, nest: Loop, choices: _Choices) -> Iterable[LaneNote]:
        for loop in (x for x in walk([nest]) if isinstance(x, Loop)):
            if loop in choices and any(x in choices for x in walk(loop.body.statements)):
                limit = next(x.number for x in choices[loop][1] if x.comparison == "<=")
                yield LaneNote(loop.place, _SHARED.format(limit))
            elif not choices and (loop is nest or loop.is_parallel):
                reason = self._candidates.obstacle(loop) or "lanes would be slower"
                yield LaneNote(loop.place, f"this loop has no lanes, because {reason}")
            elif loop.is_parallel and (reason := self._candidates.illegality(loop)):
                yield LaneNote(loop.place, f"only inner loops have lanes, because {reason}")

    def choose(self, loop: Loop, body: Cost) -> _Choices:
        """For this loop, or some inside it, or both. `body` is its scalar cost."""
        options, ahead = self._candidates, Ahead(loop)
        inner = {k: x for _, child, own in body.loops for k, x in self.choose(child, own).items()}
        spans = [x.span for x in inner if x.span.stop.constant is None]
        spans = [x for x in spans if ahead.can_compute(x.start) and ahead.can_compute(x.stop)]

        def counts_of(number: int | None) -> Counts:
            return {options.key(x.start, x.stop): number for x in spans} if number else {}

        def gain(number: int | None) -> float:
            """How many times as fast this loop's lanes are, if the inner ones have this count."""
            best = options.best(loop, counts := counts_of(number))
            return options.without(loop, body, counts) / options.cost(best, counts) if best else 0

        # Inner loops may turn out too short for their lanes, or too long for this loop's.
        is_better = gain(None) > 1
        needs_test = not is_better or (spans and gain(_INNER_COUNTS[-1]) < 1 / _BY_FAR)
        gains = {x: gain(x) for x in _INNER_COUNTS} if needs_test and spans else {}
        limit = max((x for x in gains if gains[x] > 1), default=None)
        if not is_better and max(gains.values(), default=0) < _BY_FAR:
            return inner
        if not (best := options.best(loop, counts := counts_of(limit))):
            return inner
        tests = [_Test(x.start, x.stop, "<=", limit) for x in spans] if limit else []
        return (inner if limit else {}) | {
            loop: (best, tests + self._least_counts(best, body, counts))
        }

    def _least_counts(self, chosen: Candidate, body: Cost, counts: Counts) -> list[_Test]:
        """Below these, so many lanes would be idle that scalar code is quicker."""
        options, zero, tests = self._candidates, constant(0, INT64), []
        of_test = _UNFORESEEN_TEST * options.follows_from_data(chosen.span)

        def least(start: Value, stop: Value) -> int:
            for number in _SHORT_COUNTS:
                short = {**counts, options.key(start, stop): number}
                scalar = options.scalar(chosen.loop, body, short) + of_test
                if options.cost(chosen, short) < _CLEARLY * scalar:
                    return number
            return _SHORT_COUNTS[-1]

        span = chosen.span
        if (number := least(span.start, span.stop)) > _HARMLESS_COUNT:
            tests.append(_Test(span.start, span.stop, ">=", number))
        if runs := chosen.runs:
            tests += [_Test(zero, x, ">=", least(zero, x) * runs.scale) for x in runs.divisors]
            tests += [_Test(zero, span.stop, "<=", int(INT32.highest) // runs.scale)] * runs.narrows
        return tests

    def _tests_of_own_arrays(self, loop: Loop, ahead: Ahead) -> list[_Test]:
        sizes = dict.fromkeys(x.operands[0] for x in instructions([loop], "declare"))
        known = (x for x in sizes if x.constant is None and ahead.can_compute(x))
        return [_Test(constant(0, INT64), x, "<=", _LONGEST_OWN_ARRAY) for x in known]

    def _mark(self, chosen: Candidate, tests: Sequence[_Test]) -> list[Statement]:
        loop, program = chosen.loop, self._program
        code, zero = Ahead(loop), constant(0, INT64)
        arrays = [x for x in targets([loop], Memory, *READS, *WRITES) if x.role is not Role.LOCAL]
        if chosen.needs_short_arrays:
            sizes = self._candidates.sizes
            tests = [*tests, *(_Test(zero, sizes[x], "<=", int(INT32.highest)) for x in arrays)]
        tests = [*tests, *self._tests_of_own_arrays(loop, code)]
        conditions = [constant(True, BOOL)]
        for start, stop, comparison, number in tests:
            count = code.compute("-", *(code.cast(code.value(x), INT64) for x in (stop, start)))
            conditions.append(code.compute(comparison, count, constant(number, INT64)))
        if program.is_forward and any(x in arrays for x in targets([loop], Memory, *WRITES)):
            is_on_trust = self._candidates.is_trusted(loop) and program.has_unproved_accesses
            conditions.append(
                self._start.compute("may_reorder" if is_on_trust else "arrays_are_apart")
            )
        holds = functools.reduce(functools.partial(code.compute, "&"), conditions)
        mark = new_mark(
            holds,
            loop.place,
            is_in_runs=bool(chosen.runs),
            has_short_arrays=chosen.needs_short_arrays,
            tests_a_count=any(x.comparison == ">=" for x in tests) and not loop.is_parallel,
        )
        return [*code.statements, mark]
