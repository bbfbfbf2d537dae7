"""Copies the branches and loops in a loop's body for a vector of iterations.

Where lanes may go different ways, all ways are taken, each under a mask of the lanes that take it.
A statement that is not safe for idle lanes runs only if the mask has a lane.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...._dtypes import DTYPES, INT64
from ...analysis.roles import is_arithmetic
from ...analysis.uniformity import UNIFORM, Trust
from ...ir import (
    Block,
    Check,
    If,
    Instruction,
    Loop,
    Memory,
    Range,
    Role,
    Statement,
    Value,
    Variable,
    choice_of,
    constant,
    definitions_in,
    operands_of,
    results_of,
    walk,
)
from ...ops import OPS, READS, WRITES
from ...passes.copying import Copier
from .accesses import Accesses, Pattern, pattern_of

# Below this cost, running a branch's side for no lane is cheaper than testing its mask.
_WORTH_SKIPPING = 24
_ZERO = constant(0, INT64)


class _Holder(NamedTuple):
    value: Variable
    # For a value with a known stride, this holds what the first lane has.
    first: Variable | None


class Masker(Accesses):
    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        # For a new value that was merged under the current mask, what it is in the other lanes.
        self._elsewhere: dict[Value, Value] = {}
        # For an old value that is the next of some carried ones in the lanes that go on: theirs.
        self._handed_on: dict[Value, list[_Holder]] = {}
        # For the counter of a loop whose range differs between the lanes: one that starts at zero.
        self._step_of: dict[Value, Value] = {}

    def merged(self, value: Value, before: Value) -> Value:
        """`value` in the current lanes, and `before` in the others."""
        is_merged = before in self._bases(value)
        return value if is_merged else self.compute("select", self.mask, value, before)

    def _bases(self, value: Value) -> list[Value]:
        """The values that it is known to equal outside the current lanes, the latest first."""
        bases = [value]
        while earlier := self._elsewhere.get(bases[-1]):
            bases.append(earlier)
        return bases

    def define(self, old: Value, new: Value) -> None:
        super().define(old, new)
        for holder in self._handed_on.get(old, ()):
            self.put(holder, old)

    def holder_for(self, value: Value) -> _Holder:
        stride = self.uniformity.of(value)
        has_first = stride.is_known and stride != UNIFORM
        return _Holder(super().holder_for(value), self.variable(INT64) if has_first else None)

    def put(self, holder: Any, value: Value) -> None:
        self.write(holder.value, self.new(value))
        if holder.first:
            self.write(holder.first, self.first(value))

    def fetch(self, holder: Any, value: Value) -> None:
        if holder.first:
            self.firsts[value] = self.read(holder.first)
        self.define(value, self.read(holder.value))

    @contextlib.contextmanager
    def masked(self, mask: Value) -> Iterator[None]:
        """What is known of the lanes outside the current mask need not hold for a narrower one."""
        outer, known = self.mask, self._elsewhere
        self.mask, self._elsewhere = mask, {}
        yield
        known |= self._elsewhere
        self.mask, self._elsewhere = outer, known

    # Branches.

    def copy_if(self, branch: If) -> None:
        if branch not in self.uniformity.divergent:
            super().copy_if(branch)
            for result in branch.results:
                sides = [self._bases(self.new(x)) for x in choice_of(result, branch)[1:]]
                if common := next((x for x in sides[0] if x in sides[1]), None):
                    self._elsewhere[self.new(result)] = common
            return
        # A result that one side leaves as it was starts with that value.
        inside = {
            y
            for x in (*branch.then.statements, *branch.otherwise.statements)
            for y in results_of(x)
        }
        pairs = zip(branch.otherwise.outputs, branch.then.outputs, strict=True)
        bases = [next((x for x in pair if x not in inside), None) for pair in pairs]
        holders = [
            self.variable(x.dtype, x.name, self.new(base))
            for x, base in zip(branch.results, bases, strict=True)
        ]
        condition = self.new(branch.condition)
        for side, test in (
            (branch.then, condition),
            (branch.otherwise, self.compute("!", condition)),
        ):
            with self._side(self.compute("&", self.mask, test), side.statements):
                self.copy(side.statements)
                for holder, base, output in zip(holders, bases, side.outputs, strict=True):
                    if base is None and side is branch.then:
                        self.write(holder, self.new(output))
                    elif output is not base:
                        before = self.new(base) or self.read(holder)
                        self.write(holder, self.merged(self.new(output), before))
        for holder, base, result in zip(holders, bases, branch.results, strict=True):
            value = self.read(holder)
            if base:
                self._elsewhere[value] = self.new(base)
            self.define(result, value)

    @contextlib.contextmanager
    def _side(self, mask: Value, statements: Sequence[Statement]) -> Iterator[None]:
        inside = [*walk(statements)]
        cost = sum(self._cost(x) for x in inside if isinstance(x, Instruction))
        with self.masked(mask), contextlib.ExitStack() as stack:
            if cost >= _WORTH_SKIPPING or any(map(self._needs_a_lane, inside)):
                stack.enter_context(self.only_if(self.compute("any_lane", mask)))
            yield

    def _cost(self, x: Instruction) -> int:
        is_access = x.operation in (*READS, *WRITES) and x.memory not in self.uniformity.per_lane
        if is_access and pattern_of(x, self.uniformity) in (Pattern.RISING, Pattern.GATHERED):
            return _WORTH_SKIPPING // 2
        return OPS[x.operation].cost

    def _needs_a_lane(self, x: Statement) -> bool:
        """Whether it stays scalar, and so knows nothing of masks, but could do harm."""
        if not isinstance(x, Instruction):
            return isinstance(x, Loop)
        if isinstance(x.target, Memory) and x.operation in (*READS, *WRITES):
            return self.uniformity.is_uniform(x.operands[0])
        if x.operation in ("declare", "reserve"):
            return x.operands[0].constant is None
        is_division = x.operation in ("/", "%") and not x.operands[0].dtype.is_float
        may_fail = is_division or isinstance(x.target, Check)
        return may_fail and self.uniformity.is_uniform(*x.operands)

    # Loops.

    def copy_loop(self, loop: Loop) -> None:
        self.place = loop.place
        if loop in self.uniformity.divergent:
            self._copy_divergent(loop)
        elif self._fills_own_rows(loop):
            self._copy_for_each_lane(loop)
        else:
            super().copy_loop(loop)

    def _fills_own_rows(self, loop: Loop) -> bool:
        """Whether it only stores one constant, in places that are far apart for different lanes."""
        effects = [x for x in loop.body.statements if not _is_plain_arithmetic(x)]
        match effects:
            case [Instruction("store", (_, value), target=Memory(role=Role.RESULT)) as store]:
                is_far = pattern_of(store, self.uniformity) is Pattern.GATHERED
                return is_far and value.constant is not None and not loop.carried
        return False

    def _copy_for_each_lane(self, loop: Loop) -> None:
        inside, scalar = definitions_in([loop]), Copier()
        used = (y for x in walk([loop]) for y in operands_of(x) if y not in inside)
        with self.each_lane(self.mask) as lane:
            scalar.copies = self.copies | {x: self.in_lane(x, lane) for x in used}
            scalar.copy([loop])
            self.statements += scalar.statements

    def copied_range(self, span: Range) -> Range:
        if self.uniformity.is_uniform(span.start, span.stop):
            return super().copied_range(span)
        count = self.compute("-", self.first(span.stop), self.first(span.start))
        return self._steps(span, count)

    def begin_iteration(self, loop: Loop) -> None:
        if loop.range and not self.uniformity.is_uniform(loop.range.start, loop.range.stop):
            self._count_from_start(loop.range)

    def _steps(self, span: Range, count: Value) -> Range:
        """A range from zero, for a loop whose own differs between the lanes."""
        step = self._step_of[span.counter] = Value(INT64, "step")
        return span._replace(counter=step, start=_ZERO, stop=count)

    def _count_from_start(self, span: Range) -> None:
        counter, start, step = span.counter, span.start, self._step_of[span.counter]
        if self.uniformity.of(counter).is_known:
            self.firsts[counter] = self.compute("+", self.first(start), step)
        if not self.uniformity.is_uniform(counter):
            low = self.low(start)
            self.low_bits[counter] = self.compute("+", low, self.cast(step, low.dtype))
        self.define(counter, self.compute("+", self.new(start), self.cast(step, counter.dtype)))

    def _copy_divergent(self, loop: Loop) -> None:
        holders = [self.holder_for(x.current) for x in loop.carried]
        # A lane that has left the loop keeps its results. For a value that is not a plain vector
        # inside the loop, that takes a second variable.
        finals = []
        for holder, (initial, current, _) in zip(holders, loop.carried, strict=True):
            self.put(holder, initial)
            is_plain = self.uniformity.of(current).trust < Trust.LOW_BITS
            finals.append(
                holder.value
                if is_plain
                else self.variable(current.dtype, current.name, self.new(initial))
            )
        with self._masked_loop(loop):
            for holder, carried in zip(holders, loop.carried, strict=True):
                self.fetch(holder, carried.current)
            befores = [
                self.new(x.current) if final is holder.value else self.read(final)
                for x, final, holder in zip(loop.carried, finals, holders, strict=True)
            ]
            nexts = {
                holder: self.uniformity.continuing.get(x.current, output)
                for x, holder, final, output in zip(
                    loop.carried, holders, finals, loop.body.outputs, strict=True
                )
                if final is not holder.value
            }
            self._copy_body(loop.body, nexts)
            for final, before, output in zip(finals, befores, loop.body.outputs, strict=True):
                self.write(final, self.merged(self.new(output), before))
        for final, (initial, _, result) in zip(finals, loop.carried, strict=True):
            value = self.read(final)
            self._elsewhere[value] = self.new(initial)
            self.define(result, value)

    def _copy_body(self, body: Block, nexts: dict[_Holder, Value]) -> None:
        """A next value may be computed deep inside the body, so it is put in its holder there."""
        inside = {y for x in walk(body.statements) for y in results_of(x)}
        for holder, value in nexts.items():
            if value in inside:
                self._handed_on.setdefault(value, []).append(holder)
            else:
                self.put(holder, value)
        self.copy(body.statements)
        for value in inside.intersection(nexts.values()):
            self._handed_on[value] = [x for x in self._handed_on[value] if x not in nexts]

    @contextlib.contextmanager
    def _masked_loop(self, loop: Loop) -> Iterator[None]:
        """New statements go in a loop that runs until its last lane has left it."""
        span, again = None, None
        if loop.range:
            counts = self._counts(loop.range)
            span = self._steps(loop.range, self.cast(self.compute("lanes_max", counts), INT64))
            with self.block() as body:
                self._count_from_start(loop.range)
                with self.masked(self.compute("<", self.cast(span.counter, counts.dtype), counts)):
                    yield
        else:
            active = self.variable(self.mask.dtype, "active", self.mask)
            with self.block() as body, self.masked(self.read(active)):
                yield
                self.write(active, going_on := self.compute("&", self.mask, self.new(loop.again)))
                again = self.compute("any_lane", going_on)
        self.statements.append(Loop(body, loop.place, span, again))

    def _counts(self, span: Range) -> Value:
        """How many iterations each lane has. Without a sign, that cannot overflow."""
        start, stop = self.new(span.start), self.new(span.stop)
        dtype = DTYPES["uint64" if start.dtype.numpy.itemsize == 8 else "uint32"]
        has_any = self.compute("&", self.mask, self.compute("<", start, stop))
        count = self.compute("-", self.cast(stop, dtype), self.cast(start, dtype))
        return self.compute("select", has_any, count, constant(0, dtype))


def _is_plain_arithmetic(x: Statement) -> bool:
    return isinstance(x, Instruction) and is_arithmetic(x) and x.target is None
