"""Replaces each marked loop with one over vectors of its iterations."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ...._dtypes import INT64
from ...analysis.reductions import are_reductions
from ...analysis.teams import captured_arrays
from ...analysis.uniformity import Uniformity
from ...building import Builder
from ...ir import (
    Block,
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
from ...ops import READS, WRITES
from ...passes.simplifying import simplified
from ...request import LaneNote
from ..joins import Joiner
from .accesses import Pattern, needs_short_array, pattern_of
from .estimates import WIDTH
from .interleaving import interleaved
from .layout import vectors_at_once
from .marks import has_short_arrays, marked_loops, marks_of
from .masking import Masker

_NOTES = {
    Pattern.NEAR: "'{}' is {} wherever its indices are not consecutive",
    Pattern.RISING: "'{}' is {} unless its indices are close together",
    Pattern.GATHERED: "'{}' is {}",
    Pattern.IN_TURN: "the lanes take turns to update '{}'",
}


def map_lanes(program: Program) -> Program:
    notes: list[LaneNote] = []

    def mapped(statements: list[Statement]) -> list[Statement]:
        changes: dict[Loop, list[Statement]] = {}
        for loop in marked_loops(statements):
            if not are_reductions(loop):  # The passes since it was chosen may have disguised one.
                changes[loop] = [_unmarked(loop)]
                continue
            uniformity = Uniformity(loop)
            notes.extend(_notes(loop, uniformity))
            changes[loop] = _in_parts(_unmarked(loop), vectors_at_once(loop, uniformity))
        return simplified(replaced(statements, changes)) if changes else statements

    program = program.rewritten(mapped)
    return replace(program, lane_notes=(*program.lane_notes, *dict.fromkeys(notes)))


def _notes(loop: Loop, uniformity: Uniformity) -> Iterator[LaneNote]:
    yield LaneNote(loop.place, "this loop has the lanes")
    for access in instructions([loop], *READS, *WRITES):
        if needs_short_array(access, uniformity) and not has_short_arrays(marks_of(loop)[0]):
            raise ValueError(f"The length of '{access.memory.name}' has not been tested.")
        if note := _NOTES.get(pattern_of(access, uniformity)):
            how = "gathered" if access.operation == "load" else "scattered"
            yield LaneNote(access.place, note.format(access.memory.name, how))


def _unmarked(loop: Loop) -> Loop:
    statements = replaced(loop.body.statements, dict.fromkeys(marks_of(loop), ()))
    return replace(loop, body=Block(statements, loop.body.outputs))


def _in_parts(loop: Loop, vectors: int) -> list[Statement]:
    """A loop over so many whole vectors at once, and a loop over the rest, with masks."""
    code, span = Builder(), loop.span
    code.place = loop.place
    start, stop = (code.cast(x, INT64) for x in (span.start, span.stop))
    stop = code.compute("max", start, stop)
    parts = [_Part(start, stop, 1, is_masked=True)]
    if vectors:
        group = code.compute("*", code.compute("lane_count"), constant(vectors, INT64))
        # A loop's own overhead is worth sharing, even if some lanes are then idle.
        rest = (
            2
            if vectors == 4 and any(isinstance(x, Loop) for x in walk(loop.body.statements))
            else 1
        )
        middle = code.compute("-", stop, code.compute("%", code.compute("-", stop, start), group))
        parts = [_Part(start, middle, vectors, False), _Part(middle, stop, rest, True)]
        if start.constant == 0 and (stop.constant or 1) % (WIDTH * vectors) == 0:
            parts = [_Part(start, stop, vectors, False)]
    totals = [code.variable(x.current.dtype, x.current.name, x.initial) for x in loop.carried]
    for part in parts[:: -1 if span.is_backwards else 1]:
        with code.only_if(code.compute("<", part.start, part.stop)):
            carried = [
                x._replace(initial=code.read(y)) for x, y in zip(loop.carried, totals, strict=True)
            ]
            joiner = _LaneJoiner(loop, part)
            low, high = (code.cast(x, span.counter.dtype) for x in part[:2])
            own = span._replace(start=low, stop=high)
            joiner.copy_reducing(replace(loop, range=own, carried=carried))
            code.statements += interleaved(joiner.statements, part.vectors)
            for total, (_, _, result) in zip(totals, carried, strict=True):
                code.write(total, joiner.new(result))
    for total, (_, _, result) in zip(totals, loop.carried, strict=True):
        code.statements.append(Instruction("read", (), result, total, loop.place))
    return code.statements


class _Part(NamedTuple):
    start: Value
    stop: Value
    # How many vectors it works on at once.
    vectors: int
    is_masked: bool


class _LaneJoiner(Joiner):
    """Lanes share a reduction just as threads do. A captured array stays the thread's."""

    def __init__(self, loop: Loop, part: _Part) -> None:
        super().__init__(captured_arrays(loop), is_forward=True)
        self._part = part

    def member(self) -> Value:
        return self.compute("lane")

    def joined(self, join: str, value: Value) -> Value:
        return self.compute(f"lanes_{join}", value)

    @contextlib.contextmanager
    def alone(self, result: Variable) -> Iterator[None]:
        yield

    def copy_divided(self, loop: Loop) -> None:
        masker = _VectorLoop(loop)
        totals = masker.write_loop(loop, self._part)
        self.statements += masker.statements
        for total, carried in zip(totals, loop.carried, strict=True):
            self.define(carried.result, self.read(total))


class _VectorLoop(Masker):
    def write_loop(self, loop: Loop, part: _Part) -> list[Variable]:
        """Gives the variables in which each lane has its own part of each reduction."""
        self.place, width = loop.place, self.compute("lane_count")
        totals = [self.variable(x.current.dtype, x.current.name, x.initial) for x in loop.carried]
        count = self.compute("-", part.stop, part.start)
        count = self.compute("+", count, self.compute("-", width, constant(1, INT64)))
        span = Range(Value(INT64, "vector"), constant(0, INT64), self.compute("/", count, width))
        with self.block() as body:
            first = self.compute("+", part.start, self.compute("*", span.counter, width))
            first.name = "first"
            if part.is_masked:
                self.mask = self.compute("first_lanes", self.compute("-", part.stop, first))
                self.mask.name = "active"
            self._count_from(first, loop.span.counter)
            for total, carried in zip(totals, loop.carried, strict=True):
                self.define(carried.current, self.read(total))
            self.copy(loop.body.statements)
            for total, carried, output in zip(totals, loop.carried, loop.body.outputs, strict=True):
                self.write(total, self.merged(self.new(output), self.new(carried.current)))
        self.statements.append(
            Loop(body, loop.place, span._replace(is_backwards=loop.span.is_backwards))
        )
        return totals

    def _count_from(self, first: Value, counter: Value) -> None:
        lane = self.compute("lane")
        self.firsts[counter] = first
        self.low_bits[counter] = self.compute("+", self.cast(first, lane.dtype), lane)
        self.define(
            counter, self.compute("+", *(self.cast(x, counter.dtype) for x in (first, lane)))
        )
