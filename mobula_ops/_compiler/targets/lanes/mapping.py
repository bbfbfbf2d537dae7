"""Replaces each marked loop with one over vectors of its iterations."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...._dtypes import BOOL, INT64
from ...analysis.reductions import Reduction, Total, reductions_of
from ...analysis.teams import captured_arrays
from ...ir import (
    Instruction,
    Loop,
    Program,
    Range,
    Statement,
    Value,
    Variable,
    constant,
    instructions,
    replaced,
    walk,
)
from ...ops import OPS, READS, WRITES
from ...passes.simplifying import simplified
from ...request import LaneNote
from ..joins import IDENTITIES, Joiner
from .accesses import Pattern, needs_short_array, pattern_of
from .arithmetic import ALL_LANES
from .marks import marks_of
from .masking import Masker

# A cheaper body is compiled once more, for whole vectors, which need no masks.
_MOST_COST_TO_REPEAT = 100
# An addition takes several cycles, so a cheap loop works on so many separate sums at once.
_SUMS_AT_ONCE, _MOST_COST_TO_UNROLL = 4, 16
_JOINING = {"sum": "+", "product": "*", "and": "&", "or": "|", "xor": "^"}
_NOTES = {
    Pattern.GATHERED: "a {} of '{}' is {}",
    Pattern.NEAR: "a {} of '{}' is {}, where its indices are not consecutive",
    Pattern.IN_TURN: "the lanes take turns to update '{1}'",
}


def map_lanes(program: Program) -> Program:
    notes: list[LaneNote] = []

    def mapped(statements: list[Statement]) -> list[Statement]:
        changes = {}
        for loop in walk(statements):
            if isinstance(loop, Loop) and (marks := marks_of(loop)):
                joiner = _LaneJoiner(loop, has_short_arrays=bool(marks[0].operands[0].constant))
                (plain,) = replaced([loop], dict.fromkeys(marks, ()))
                joiner.copy_reducing(plain)
                results = [x.result for x in loop.carried]
                ends = [Instruction("cast", (joiner.new(x),), x, None, loop.place) for x in results]
                changes[loop] = [*joiner.statements, *ends]
                notes.extend(joiner.notes)
        return simplified(replaced(statements, changes)) if changes else statements

    program = program.rewritten(mapped)
    return replace(program, lane_notes=(*program.lane_notes, *dict.fromkeys(notes)))


class _LaneJoiner(Joiner):
    """Lanes share a reduction just as threads do. A captured array stays the thread's."""

    def __init__(self, loop: Loop, has_short_arrays: bool) -> None:
        super().__init__(captured_arrays(loop), is_forward=True)
        self._has_short_arrays = has_short_arrays
        self.notes = [LaneNote(loop.place, "this loop runs in lanes")]

    def member(self) -> Value:
        return self.compute("lane")

    def joined(self, join: str, value: Value) -> Value:
        return self.compute(f"lanes_{join}", value)

    @contextlib.contextmanager
    def alone(self, result: Variable) -> Iterator[None]:
        yield

    def copy_divided(self, loop: Loop) -> None:
        vectors = _Vectors(loop)
        for access in instructions([loop], *READS, *WRITES):
            if needs_short_array(access, vectors.uniformity) and not self._has_short_arrays:
                raise ValueError(f"The length of '{access.memory.name}' has not been tested.")
            if note := _NOTES.get(pattern_of(access, vectors.uniformity)):
                is_load = access.operation == "load"
                kind, how = ("load", "gathered") if is_load else ("store", "scattered")
                self.notes.append(
                    LaneNote(access.place, note.format(kind, access.memory.name, how))
                )
        results = vectors.run()
        self.statements += vectors.statements
        for carried, result in zip(loop.carried, results, strict=True):
            self.define(carried.result, result)


class _Vectors(Masker):
    """Writes the loop over vectors. Each lane has its own part of each reduction."""

    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        self._loop, self.place = loop, loop.place
        assert loop.range
        self._span = loop.range
        self._width = self.compute("lane_count")
        self._totals = [
            self.variable(x.current.dtype, x.current.name, x.initial) for x in loop.carried
        ]

    def run(self) -> list[Value]:
        start, stop = (self.cast(x, INT64) for x in (self._span.start, self._span.stop))
        stop = self.compute("max", start, stop)
        inside = [*walk(self._loop.body.statements)]
        cost = sum(OPS[x.operation].cost for x in inside if isinstance(x, Instruction))
        if cost > _MOST_COST_TO_REPEAT or any(isinstance(x, Loop) for x in inside):
            self._masked_vectors(start, stop)
        else:
            joins = _plain_joins(self._loop) if cost <= _MOST_COST_TO_UNROLL else []
            group = self.compute("*", self._width, constant(_SUMS_AT_ONCE if joins else 1, INT64))
            groups = self.compute("/", self.compute("-", stop, start), group)
            middle = self.compute("+", start, self.compute("*", groups, group))
            parts = [
                functools.partial(self._whole_vectors, start, groups, group, joins),
                functools.partial(self._masked_vectors, middle, stop),
            ]
            for part in parts[:: -1 if self._span.is_backwards else 1]:
                part()
        return [*map(self.read, self._totals)]

    def _whole_vectors(
        self, start: Value, groups: Value, group: Value, joins: Sequence[str]
    ) -> None:
        further = [
            [self._further_total(x, join) for x, join in zip(self._totals, joins, strict=True)]
            for _ in range(_SUMS_AT_ONCE - 1 if joins else 0)
        ]
        with self._counting(start, groups, group) as first:
            for totals in (self._totals, *further):
                self._vector(first, ALL_LANES, totals)
                first = self.compute("+", first, self._width)
        for totals in further:
            for total, other, join in zip(self._totals, totals, joins, strict=True):
                operation = _JOINING.get(join, join)
                self.write(total, self.compute(operation, self.read(total), self.read(other)))

    def _further_total(self, total: Variable, join: str) -> Variable:
        start = constant(IDENTITIES[join], total.dtype) if join in IDENTITIES else self.read(total)
        return self.variable(total.dtype, total.name, start)

    def _masked_vectors(self, start: Value, stop: Value) -> None:
        rounding = self.compute("-", self._width, constant(1, INT64))
        count = self.compute("+", self.compute("-", stop, start), rounding)
        with self._counting(start, self.compute("/", count, self._width), self._width) as first:
            mask = self.compute("first_lanes", self.compute("-", stop, first))
            mask.name = "active"
            self._vector(first, mask, self._totals)

    @contextlib.contextmanager
    def _counting(self, start: Value, count: Value, step: Value) -> Iterator[Value]:
        span = Range(
            Value(INT64, "vector"), constant(0, INT64), count, is_backwards=self._span.is_backwards
        )
        with self.block() as body:
            first = self.compute("+", start, self.compute("*", span.counter, step))
            first.name = "first"
            yield first
        self.statements.append(Loop(body, self._loop.place, span))

    def _vector(self, first: Value, mask: Value, totals: Sequence[Variable]) -> None:
        """Copies the body, for the iterations from `first` on."""
        loop, counter, lane = self._loop, self._span.counter, self.compute("lane")
        self.firsts[counter] = first
        self.low_bits[counter] = self.compute("+", self.cast(first, lane.dtype), lane)
        self.define(
            counter, self.compute("+", *(self.cast(x, counter.dtype) for x in (first, lane)))
        )
        for total, carried in zip(totals, loop.carried, strict=True):
            self.define(carried.current, self.read(total))
        with self.masked(mask):
            self.copy(loop.body.statements)
            for total, carried, output in zip(totals, loop.carried, loop.body.outputs, strict=True):
                self.write(total, self.merged(self.new(output), self.new(carried.current)))


def _plain_joins(loop: Loop) -> list[str]:
    """The join of each carried value, if each is a reduction by itself, and may be unrolled."""

    def join_of(x: Reduction) -> str:
        if isinstance(x, Total):
            return "" if x.carried.current.dtype is BOOL else x.join
        return {">": "max", "<": "min"}.get(x.comparison[:1], "") if len(x.members) == 1 else ""

    joins = [*map(join_of, reductions_of(loop))]
    return joins if all(joins) and not (loop.range and loop.range.is_backwards) else []
