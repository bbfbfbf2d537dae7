"""Finds the ways in which each loop could run in lanes, and what whole loops would then cost."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...._dtypes import INT64
from ...analysis.dependence import Dependence
from ...analysis.liveness import Needs
from ...analysis.polynomials import Polynomial
from ...analysis.uniformity import Uniformity
from ...ir import (
    Block,
    Check,
    Instruction,
    Loop,
    Program,
    Range,
    Value,
    constant,
    definitions_in,
    instructions,
    replaced,
    walk,
)
from ...ops import READS, WRITES
from .accesses import needs_short_array
from .estimates import WIDTH, Cost, cost_of_vector, overhead
from .legality import Legality
from .preparing import declaring, scratch_of
from .rows import LONGEST_COPY, Row, rows_reused_in
from .runs import Runs
from .unrolling import long_loops_in

# The guesses for the count of a parfor, of another loop that follows from the arguments, and of one
# that follows from the data.
_OF_PARFOR, _OF_ARGUMENTS, _OF_DATA = 1024, 24, 16
# The same for an axis of an array, and for the threads of a CUDA block.
_OF_AXIS, _OF_BLOCK = 64, 128
_COST_OF_A_RUN, _SHORT_SUM = 50, 9
# Counts, each as a polynomial of the program's values, and the numbers to take them for.
Counts = Mapping[Polynomial, int]


class Candidate(NamedTuple):
    loop: Loop
    span: Range
    # With this, the loop is cut into runs first.
    runs: Runs | None
    of_vector: Cost
    needs_short_arrays: bool
    rows: Sequence[Row]


class Candidates:
    def __init__(self, program: Program, calls: Collection[Value], trusts_parfor: bool) -> None:
        """`calls` has the counters of the loops that were a group's calls."""
        self._program, self._calls, self._trusts_parfor = program, calls, trusts_parfor
        self._dependence, self._definitions = Dependence(program), definitions_in(program.body)
        self._legality, self._needs = Legality(program.body, self._dependence), Needs(program.body)
        self.sizes = self._legality.sizes
        self._found: dict[Loop, list[Candidate]] = {}
        # Two loops whose counts follow from the data, one inside the other, are mostly a window's.
        uncounted = {x for x in walk(program.body) if isinstance(x, Loop) and self._is_of_data(x)}
        self._of_windows = {
            _control_of(loop)
            for outer in uncounted
            for inner in uncounted.intersection(walk(outer.body.statements))
            for loop in (outer, inner)
        }
        self._guesses: dict[Value, tuple[Polynomial, float]] = {}

    def is_trusted(self, loop: Loop) -> bool:
        is_call = loop.range is not None and loop.range.counter in self._calls
        is_of_threads = loop.range is not None and loop.range.is_independent
        return self._trusts_parfor and (loop.is_parallel or is_call or is_of_threads)

    def obstacle(self, loop: Loop) -> str:
        if loop.range is None:
            return "its count is not known when it begins"
        if any(isinstance(x, Loop) and self._is_long_sum(x) for x in walk(loop.body.statements)):
            return "a group's call has them"
        return self.illegality(loop)

    def illegality(self, loop: Loop) -> str:
        return self._legality.obstacle(loop, self.is_trusted(loop), scratch_of(loop, self._program))

    def _is_long_sum(self, loop: Loop) -> bool:
        """A group's sum is always made in lanes, because one running sum would lose more digits."""
        is_call = loop.range is not None and loop.range.counter in self._calls
        return (
            is_call
            and bool(loop.carried)
            and self._count(loop, {}) > _SHORT_SUM
            and not self.obstacle(loop)
        )

    def _of(self, loop: Loop) -> list[Candidate]:
        if loop not in self._found:
            self._found[loop] = []
            if (span := loop.range) and self._count(loop, {}) > 1 and not self.obstacle(loop):
                own = declaring(loop, scratch_of(loop, self._program), self.sizes)
                self._found[loop].append(_candidate(loop, span, None, own))
                if span.start.constant == 0 and (runs := Runs(own, self._definitions)).divisors:
                    self._found[loop].append(_candidate(loop, span, runs, runs.one_run()))
        return self._found[loop]

    # Each of these costs is that of a whole loop. `body` is the scalar cost of an iteration.

    def best(self, loop: Loop, counts: Counts) -> Candidate | None:
        return min(self._of(loop), key=lambda x: self.cost(x, counts), default=None)

    def cost(self, candidate: Candidate, counts: Counts) -> float:
        if any(self._count(x.along, counts) > LONGEST_COPY for x in candidate.rows):
            return math.inf
        count = run = self._count(candidate.loop, counts)
        fixed = overhead(candidate.loop)
        if candidate.runs:
            zero = constant(0, INT64)
            keys = [self.key(zero, x) for x in candidate.runs.divisors]
            run = min(count, *(counts.get(x, _OF_AXIS) if x.symbols else x.constant for x in keys))
            fixed += _COST_OF_A_RUN
        vector = candidate.of_vector.total(lambda loop, body: self.scalar(loop, body, counts))
        return count / run * (fixed + math.ceil(run / WIDTH) * vector)

    def scalar(self, loop: Loop, body: Cost, counts: Counts) -> float:
        return self._count(loop, counts) * body.total(lambda x, y: self.scalar(x, y, counts))

    def without(self, loop: Loop, body: Cost, counts: Counts) -> float:
        """This loop has no lanes, and each inside it runs in its best way."""

        def cheapest(inner: Loop, own: Cost) -> float:
            in_lanes = (self.cost(x, counts) for x in self._of(inner))
            return min([self.without(inner, own, counts), *in_lanes])

        if self._is_long_sum(loop):
            return math.inf
        return self._count(loop, counts) * body.total(cheapest)

    def key(self, start: Value, stop: Value) -> Polynomial:
        return self._dependence.limit(stop) - self._dependence.polynomial(start)

    def _count(self, loop: Loop, counts: Counts) -> float:
        if (span := loop.range) is None:
            return self._guess(loop)
        if span.counter not in self._guesses:
            key = self.key(span.start, span.stop)
            self._guesses[span.counter] = (
                key,
                self._guess(loop) if key.symbols else max(key.constant, 0),
            )
        key, guess = self._guesses[span.counter]
        return counts.get(key, guess) if key.symbols else guess

    def _guess(self, loop: Loop) -> float:
        if loop.is_parallel:
            return _OF_PARFOR
        if _control_of(loop) in self._of_windows:
            return math.sqrt(_OF_DATA)
        if loop.range and loop.range.is_independent:
            return _OF_BLOCK
        return _OF_DATA if self._is_of_data(loop) else _OF_ARGUMENTS

    def _is_of_data(self, loop: Loop) -> bool:
        return loop.range is None or (not loop.is_parallel and self.follows_from_data(loop.range))

    def follows_from_data(self, span: Range) -> bool:
        needed = self._needs.of(span.start) | self._needs.of(span.stop)
        return any(isinstance(x, Instruction) and x.operation in READS for x in needed)


def _control_of(loop: Loop) -> Value | None:
    """A loop's copy with another body still has this."""
    return loop.range.counter if loop.range else loop.again


def _candidate(loop: Loop, span: Range, runs: Runs | None, in_lanes: Loop) -> Candidate:
    """`in_lanes` is the loop as mapping.py would get it, by when most of its checks are gone."""
    unchecked = {
        x: [
            replace(x, operation="cast", operands=x.operands[:1], target=None)
            if x.operation == "index"
            else replace(x, target=None)
        ]
        for x in instructions([in_lanes])
        if isinstance(x.target, Check)
    }
    body = Block(replaced(in_lanes.body.statements, unchecked), in_lanes.body.outputs)
    in_lanes = replace(in_lanes, body=body)
    uniformity, accesses = Uniformity(in_lanes), instructions([in_lanes], *READS, *WRITES)
    needs_short_arrays = any(needs_short_array(x, uniformity) for x in accesses)
    inner = long_loops_in(in_lanes)
    rows = [row for x in inner for row in rows_reused_in(x, in_lanes, uniformity)]
    of_vector = cost_of_vector(in_lanes, uniformity, rows)
    return Candidate(loop, span, runs, of_vector, needs_short_arrays, rows)
