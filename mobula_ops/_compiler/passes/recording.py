"""The tapes of one branch or loop: arrays with an element for each iteration of a nest of loops.

A loop with *checkpoints* is cut into segments, which all use the same elements. Each checkpoint has
the state in which a segment began, so the segment can be run again to refill the tapes. The
segments grow with the square root of the loop's length, and so then does the memory.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping, Sequence

from ..._dtypes import INT32, INT64, DType
from ..analysis.keeping import Keeping, Nest
from ..building import Builder
from ..ir import Loop, LoopKind, Memory, Range, Role, Value, Variable, constant
from .ahead import Ahead
from .copying import Copier

ZERO, ONE = constant(0, INT64), constant(1, INT64)
_NOT_KEPT = "the toolkit has failed to keep a value that it needs. Please report that fault"


class Recording:
    """It writes with `code`, and takes the old values of the statement that this is copying."""

    def __init__(self, code: Copier, keeping: Keeping) -> None:
        self._code, self._keeping = code, keeping
        # Whether the tapes are being written. Otherwise they stand in for their values.
        self.is_filling = True
        self.tapes = {x: self._new_tape(x.name, x.dtype, y) for x, y in keeping.values.items()}
        nests = {x[:k]: None for x in keeping.values.values() for k in range(1, len(x) + 1)}
        self._nests = [*nests]
        # For each nest: the element of its current iteration, and that of its last loop's first.
        self._elements: dict[Nest, Value] = {(): ZERO}
        self._firsts: dict[Nest, Value] = {}
        # The runs of a ragged loop lie end to end. These have their total, and where each began.
        ragged = [x for x in nests if x[1:] and x[-1] in keeping.ragged]
        self._totals = {x: code.variable(INT64, "total") for x in ragged}
        self._starts = {x: self._new_tape("start", INT64, x[:-1]) for x in ragged}

    def _new_tape(self, name: str, dtype: DType, nest: Nest) -> Memory:
        size = _constant_size(nest)
        return new_tape(self._code, f"{name or 'value'}_tape", dtype, size or 0)

    def has(self, loop: Loop) -> bool:
        return any(x[-1] is loop for x in self._nests)

    def keep(self, old: Value) -> None:
        """Call this once the value has been copied."""
        code = self._code
        if old in self._keeping.lost and not self.is_filling:
            code.define(old, code.emit("unknown", dtype=old.dtype, target=_NOT_KEPT))
        elif tape := self.tapes.get(old):
            element = self._elements[self._keeping.values[old]]
            if self.is_filling:
                code.emit("store", element, code.new(old), target=tape)
            else:
                code.define(old, code.compute("load", element, target=tape))

    def begin_loop(self, loop: Loop, count: Value | None) -> None:
        """`count` is how many elements the run needs, if that is known by now."""
        code = self._code
        for nest in (x for x in self._nests if x[-1] is loop):
            outer = self._elements[nest[:-1]]
            if nest not in self._totals:
                self._firsts[nest] = code.compute("*", outer, count or ZERO)
            elif self.is_filling:
                self._firsts[nest] = code.read(self._totals[nest])
                code.emit("store", outer, self._firsts[nest], target=self._starts[nest])
            else:
                self._firsts[nest] = code.compute("load", outer, target=self._starts[nest])
            if count:
                self.make_room(nest, count)

    def begin_iteration(self, loop: Loop, place: Value, has_room: bool) -> None:
        """`place` says which of the run's elements is the iteration's."""
        for nest in (x for x in self._nests if x[-1] is loop):
            self._elements[nest] = self._code.compute("+", self._firsts[nest], place)
            if not has_room:
                self.make_room(nest, self._code.compute("+", place, ONE))

    def make_room(self, nest: Nest, count: Value) -> None:
        """For so many iterations of the nest's last loop, in its current run."""
        if not self.is_filling or _constant_size(nest):
            return
        end = self._code.compute("+", self._firsts[nest], count)
        tapes = [self.tapes[x] for x, y in self._keeping.values.items() if y == nest]
        for tape in tapes + [y for x, y in self._starts.items() if x[:-1] == nest]:
            self._code.emit("reserve", end, target=tape)
        if total := self._totals.get(nest):
            self._code.write(total, end)

    def begin_segment(self) -> None:
        for total in self._totals.values():
            self._code.write(total, ZERO)


class Checkpoints:
    def __init__(
        self, code: Copier, loop: Loop, keeping: Keeping, sizes: Mapping[Memory, Value]
    ) -> None:
        self._code, self.loop = code, loop
        self.arrays = {x: code.new(sizes[x]) for x in keeping.checkpointed or ()}
        saved: list[Value | Memory] = [*(x.current for x in loop.carried), *self.arrays]
        self._tapes = {
            x: new_tape(code, f"{x.name or 'value'}_checkpoints", x.dtype) for x in saved
        }
        state = functools.reduce(functools.partial(code.compute, "+"), self.arrays.values(), ZERO)
        widths = [self._width(x[1:]) for x in dict.fromkeys(keeping.values.values())]
        widest = functools.reduce(functools.partial(code.compute, "max"), widths)
        self._shortest = code.compute("shortest_segment", widest, state)
        # With this, all the segments are as long as the last, which is quicker to work with.
        self._count = self._width((loop,)) if keeping.has_fixed_count else None
        if self._count:
            self._shortest = code.compute("segment_length", self._count, self._shortest)
        self.fixed_length = self._count and self._shortest

    def _width(self, nest: Nest) -> Value:
        """How many iterations these loops have, as far as that is known beforehand."""
        ahead = Ahead(self.loop)
        spans = [x.range for x in nest if x.range and all(map(ahead.can_compute, x.range[1:3]))]
        ends = [[ahead.cast(ahead.value(y), INT64) for y in (x.stop, x.start)] for x in spans]
        width = ahead.product(ahead.compute("-", *x) for x in ends)
        self._code.copy(ahead.statements)
        return self._code.new(width)  # type: ignore[no-any-return]

    def place_of(self, iteration: Value) -> Value:
        last = self._code.compute("-", self._length(iteration), ONE)
        return self._code.compute("&", iteration, last)

    def count_in_segment(self, iteration: Value) -> Value:
        length = self._length(iteration)
        return self._code.compute("min", self._count, length) if self._count else length

    def _length(self, iteration: Value) -> Value:
        if self._count:
            return self._shortest
        return self._code.compute("segment_length", iteration, self._shortest)

    @contextlib.contextmanager
    def if_segment_begins(self, iteration: Value) -> Iterator[None]:
        begins = self._code.compute("==", self.place_of(iteration), ZERO)
        with self._code.only_if(self._code.compute("rarely", begins)):
            yield

    def save(self, iteration: Value) -> None:
        """Saves the state in which the iteration begins its segment."""
        code, number = self._code, self._code.compute("segment_number", iteration, self._shortest)
        for _, old, _ in self.loop.carried:
            code.emit("reserve", code.compute("+", number, ONE), target=self._tapes[old])
            code.emit("store", number, code.new(old), target=self._tapes[old])
        for memory in self.arrays:
            end = code.compute("*", code.compute("+", number, ONE), self._own_size(memory))
            code.emit("reserve", end, target=self._tapes[memory])
        for memory, index, place in self._each_element(number):
            element = code.compute("load", index, target=code.new(memory))
            code.emit("store", place, element, target=self._tapes[memory])

    def restore(self, iteration: Value) -> Sequence[Variable]:
        """Goes back to where the iteration's segment began, and gives the carried values there."""
        code, number = self._code, self._code.compute("segment_number", iteration, self._shortest)
        for memory, index, place in self._each_element(number):
            element = code.compute("load", place, target=self._tapes[memory])
            code.emit("store", index, element, target=code.new(memory))
        return [
            code.variable(x.dtype, x.name, code.compute("load", number, target=self._tapes[x]))
            for _, x, _ in self.loop.carried
        ]

    def _own_size(self, memory: Memory) -> Value:
        """Each thread saves its share of an array that they all use."""
        size = self.arrays[memory]
        return size if memory.role is Role.LOCAL else largest_share(self._code, size)

    def _each_element(self, number: Value) -> Iterator[tuple[Memory, Value, Value]]:
        """Inside a loop over each array, gives an index in that and one in its checkpoints."""
        code, is_shared = self._code, any(x.role is not Role.LOCAL for x in self.arrays)
        if is_shared:
            code.emit("barrier")
        for memory, size in self.arrays.items():
            kind = LoopKind.SERIAL if memory.role is Role.LOCAL else LoopKind.PARALLEL
            span = Range(Value(INT64, "k"), ZERO, size, kind)
            first = code.compute("*", number, self._own_size(memory))
            with code.block() as body:
                yield memory, span.counter, code.compute("+", first, place_in(code, span))
            code.statements.append(Loop(body, self.loop.place, span))
        if is_shared:
            code.emit("barrier")


def largest_share(code: Builder, count: Value) -> Value:
    """No thread gets more of a parallel loop's iterations than this."""
    threads = code.cast(code.compute("team_size"), INT64)
    return code.compute("+", code.compute("/", count, threads), ONE)


def place_in(code: Builder, span: Range) -> Value:
    """The number of the current iteration, from 0, among those that this thread runs."""
    counter, start, stop = (code.cast(x, INT64) for x in span[:3])
    if span.kind not in (LoopKind.PARALLEL, LoopKind.GROUPS):
        return code.compute("-", counter, start)
    # A CPU's thread gets neighbouring iterations, and a GPU's threads take turns.
    turn = code.compute("runs_on_gpu"), code.compute("team_size"), constant(1, INT32)
    distance = code.compute("-", counter, code.compute("first_in_share", stop))
    return code.compute("/", distance, code.cast(code.compute("select", *turn), INT64))


def new_tape(code: Builder, name: str, dtype: DType, size: int = 0) -> Memory:
    """One without a size grows with each "reserve"."""
    tape = Memory(name, dtype, Role.LOCAL, is_zeroed=False, is_tape=True)
    code.emit("declare", constant(size, INT64), target=tape)
    return tape


def _constant_size(nest: Nest) -> int | None:
    """Only a small one counts, since a larger tape may get checkpoints."""
    spans = [x.range for x in nest if x.range and not x.is_parallel]
    ends = [(x.start.constant, x.stop.constant) for x in spans]
    if len(spans) < len(nest) or any(None in x for x in ends):
        return None
    size = math.prod(max(stop - start, 1) for start, stop in ends)
    return size if size <= 16 else None
