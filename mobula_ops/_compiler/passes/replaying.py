"""Replays statements for reverse mode, which gives all their values again.

Only the replay of an array's own block writes to that array. Any later replay of a part of the
block finds the array as it was in the end, and takes from a tape whatever has been overwritten.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ..._dtypes import INT64
from ..analysis.keeping import Keeping
from ..analysis.sources import inductions_of
from ..ir import (
    If,
    Instruction,
    Loop,
    Memory,
    Range,
    Role,
    Statement,
    Value,
    Variable,
    constant,
    has_parallel_loop,
    results_of,
)
from ..ops import WRITES
from .copying import Copier
from .recording import ONE, ZERO, Checkpoints, Recording, largest_share, place_in


class Replayed(NamedTuple):
    """What the replay of a branch or a loop has left for its reversal."""

    recording: Recording
    checkpoints: Checkpoints | None
    # For a loop without a range, how many iterations it had.
    iterations: Variable | None


class Replayer(Copier):
    def __init__(self, has_phases: bool, unread: Collection[Instruction]) -> None:
        """With `has_phases`, threads read what others have written before a barrier."""
        super().__init__()
        self._has_phases, self._unread = has_phases, unread
        # The arrays that the current replay computes.
        self.written: set[Memory] = set()
        self._sizes: dict[Memory, Value] = {}
        # The statements that are being recorded or reversed, from the outermost.
        self._around: dict[Statement, Replayed] = {}

    def record(self, root: If | Loop, keeping: Keeping) -> Replayed:
        """Replays a statement, and keeps what its reversal needs."""
        checkpoints, count = None, None
        if isinstance(root, Loop):
            self.place = root.place
            count = None if root.range else self.variable(INT64, "iterations")
            if keeping.checkpointed is not None:
                checkpoints = Checkpoints(self, root, keeping, self._sizes)
        replayed = Replayed(Recording(self, keeping), checkpoints, count)
        with self.within(root, replayed):
            self.copy([root])
        replayed.recording.is_filling = False
        return replayed

    @contextmanager
    def within(self, root: Statement, replayed: Replayed) -> Iterator[None]:
        self._around[root] = replayed
        yield
        del self._around[root]

    def copy(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            super().copy([statement])
            self._keep(results_of(statement))

    def _keep(self, values: Iterable[Value]) -> None:
        for value in values:
            for replayed in self._around.values():
                replayed.recording.keep(value)

    def copy_instruction(self, old: Instruction) -> None:
        if old.operation == "declare":
            self._sizes[old.memory] = old.operands[0]
            if old.memory.role is Role.LOCAL:
                self.written.add(old.memory)
            elif old.memory.role is Role.RESULT:
                self.copies[old.target] = dataclasses.replace(old.memory, role=Role.SCRATCH)
        if old.operation == "barrier":
            if self._has_phases and any(x.role is not Role.LOCAL for x in self.written):
                super().copy_instruction(old)
        elif old.operation not in WRITES:
            super().copy_instruction(old)
        elif old.memory in self.written and old not in self._unread:
            may_meet = self._has_phases and old.memory.role is not Role.LOCAL
            operation = old.operation if may_meet else old.operation.removeprefix("atomic_")
            super().copy_instruction(dataclasses.replace(old, operation=operation))

    # Loops.

    def copy_loop(self, loop: Loop) -> None:
        with self.forwards(loop):
            self.copy(loop.body.statements)

    @contextmanager
    def forwards(self, loop: Loop) -> Iterator[None]:
        """New statements, which must replay the loop's body, go in a copy of the loop."""
        self.place, own = loop.place, self._around.get(loop)
        holders = [self.variable(y.dtype, y.name, self.new(x)) for x, y, _ in loop.carried]
        count = (own and own.iterations) or self.variable(INT64, "iterations")
        self.write(count, ZERO)
        span = self._span(loop)
        self._begin_loop(loop, span)
        with self._iterating(loop, span, holders):
            iteration = self._iteration(loop, span) if span else self.read(count)
            self.write(count, self.compute("+", iteration, ONE))
            if own and own.checkpoints:
                with own.checkpoints.if_segment_begins(iteration):
                    own.checkpoints.save(iteration)
                    own.recording.make_room((loop,), own.checkpoints.count_in_segment(iteration))
                    own.recording.begin_segment()
            self._begin_iteration(loop, iteration, is_counted=bool(span))
            yield
        for holder, carried in zip(holders, loop.carried, strict=True):
            self.fetch(holder, carried.result)

    @contextmanager
    def _iterating(
        self, loop: Loop, span: Range | None, holders: Collection[Variable]
    ) -> Iterator[None]:
        with self.block() as body:
            for holder, carried in zip(holders, loop.carried, strict=True):
                self.fetch(holder, carried.current)
            yield
            for holder, carried, output in zip(
                holders, loop.carried, loop.body.outputs, strict=True
            ):
                if output is not carried.current:
                    self.put(holder, output)
        self.statements.append(Loop(body, loop.place, span, None if span else self.new(loop.again)))

    @contextmanager
    def backwards(self, loop: Loop) -> Iterator[None]:
        """New statements go in a loop from the last iteration to the first, each as it began."""
        self.place, replayed = loop.place, self._around[loop]
        span = self._span(loop) or Range(
            Value(INT64, "iteration"),
            ZERO,
            self.read(replayed.iterations),  # type: ignore[arg-type]
        )
        self._begin_loop(loop, span if loop.range else None)
        checkpoints = replayed.checkpoints
        # On a GPU, each barrier that a step might pass takes a launch. So refills stay outside it.
        if checkpoints and checkpoints.fixed_length and has_parallel_loop(loop):
            iterations = self._by_segments(loop, span, checkpoints, checkpoints.fixed_length)
        else:
            iterations = self._from_the_end(loop, span, checkpoints)
        with iterations:
            self._begin_counted(loop, span)
            yield

    @contextmanager
    def _from_the_end(
        self, loop: Loop, span: Range, checkpoints: Checkpoints | None
    ) -> Iterator[None]:
        with self.block() as body:
            if checkpoints:
                last, dtype = self._iteration(loop, span), span.counter.dtype
                stop = self.compute("+", span.counter, constant(1, dtype))
                with checkpoints.if_segment_begins(self.compute("+", last, ONE)):
                    earlier = self.cast(checkpoints.place_of(last), dtype)
                    first = self.compute("-", span.counter, earlier)
                    first = self.compute("max", first, span.start)
                    self._refill(loop, span, (first, stop), checkpoints, last)
            yield
        self.statements.append(Loop(body, loop.place, span._replace(is_backwards=True)))

    @contextmanager
    def _by_segments(
        self, loop: Loop, span: Range, checkpoints: Checkpoints, length: Value
    ) -> Iterator[None]:
        """The same as a loop over segments of one length, round a loop over their iterations."""
        count = self._count(span)
        last = self.compute("/", self.compute("max", self.compute("-", count, ONE), ZERO), length)
        segments = Range(Value(INT64, "segment"), ZERO, self.compute("+", last, ONE))
        with self.block() as outer:
            first = self.compute("*", segments.counter, length)
            ends = first, self.compute("min", self.compute("+", first, length), count)
            start, stop = (self.compute("+", self.cast(span.start, INT64), x) for x in ends)
            self._refill(loop, span, (start, stop), checkpoints, first)
            segment = Range(Value(INT64), start, stop, is_backwards=True)
            with self.block() as body:
                own = Instruction("cast", (segment.counter,), span.counter, None, loop.place)
                self.statements.append(own)
                yield
            self.statements.append(Loop(body, loop.place, segment))
        self.statements.append(Loop(outer, loop.place, segments._replace(is_backwards=True)))

    def _refill(
        self,
        loop: Loop,
        span: Range,
        ends: Sequence[Value],
        checkpoints: Checkpoints,
        iteration: Value,
    ) -> None:
        """Runs the segment that has this iteration again, unless it is the last of the span."""
        tapes, (start, stop) = self._around[loop].recording, ends
        segment = Range(Value(stop.dtype, span.counter.name), start, stop)
        with self.only_if(self.compute("<", stop, self.cast(span.stop, stop.dtype))):
            tapes.is_filling, self.written = True, {*checkpoints.arrays}
            tapes.begin_segment()
            with self._iterating(loop, segment, checkpoints.restore(iteration)):
                self._begin_counted(loop, segment._replace(start=span.start))
                self.copy(loop.body.statements)
            tapes.is_filling, self.written = False, set()

    def _begin_counted(self, loop: Loop, span: Range) -> None:
        iteration = self._iteration(loop, span)
        self._define_inductions(loop, iteration)
        self._begin_iteration(loop, iteration, is_counted=True)

    def _span(self, loop: Loop) -> Range | None:
        """A loop with tapes counts from a constant, so that SIMD lanes use the same elements."""
        if loop.range is None:
            return None
        span = self.copied_range(loop.range)
        has_tapes = any(x.recording.has(loop) for x in self._around.values())
        if span.start.constant is None and has_tapes:
            return Range(Value(INT64, "iteration"), ZERO, self._count(span), span.kind)
        return span

    def _count(self, span: Range) -> Value:
        start, stop = (self.cast(x, INT64) for x in (span.start, span.stop))
        return self.compute("-", self.compute("max", start, stop), start)

    def _iteration(self, loop: Loop, span: Range) -> Value:
        """Gives the number of the current iteration, from 0, and defines the loop's own counter."""
        if old := loop.range:
            counter = span.counter
            if span.start is not self.new(old.start):
                counter = self.compute("+", self.cast(self.new(old.start), INT64), counter)
            self.define(old.counter, self.cast(counter, old.counter.dtype))
        return place_in(self, span)

    def _define_inductions(self, loop: Loop, iteration: Value) -> None:
        inductions = inductions_of(loop)
        for initial, current, _ in (x for x in loop.carried if x.current in inductions):
            value, (operation, amount) = self.new(initial), inductions[current]
            if amount:
                change = self.compute("*", self.cast(iteration, current.dtype), self.new(amount))
                value = self.compute(operation, value, change)
            self.define(current, value)

    def _begin_loop(self, loop: Loop, span: Range | None) -> None:
        count = span and self._count(span)
        if count and loop.is_parallel:
            count = largest_share(self, count)
        for root, (recording, checkpoints, _) in self._around.items():
            recording.begin_loop(loop, None if checkpoints and root is loop else count)

    def _begin_iteration(self, loop: Loop, iteration: Value, is_counted: bool) -> None:
        for root, (recording, checkpoints, _) in self._around.items():
            if checkpoints and root is loop:
                recording.begin_iteration(loop, checkpoints.place_of(iteration), has_room=True)
            else:
                recording.begin_iteration(loop, iteration, has_room=is_counted)
        self._keep(x.current for x in loop.carried)
