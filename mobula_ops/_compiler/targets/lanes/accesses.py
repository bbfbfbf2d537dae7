"""Copies the accesses in a loop's body for a vector of iterations. Idle lanes touch nothing."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ...._dtypes import INT32, INT64
from ...analysis.uniformity import CONVERSIONS, UNIFORM, Spread, Trust, Uniformity
from ...ir import Instruction, Loop, Memory, Statement, Value, constant, results_of, targets
from ...ops import ADDITIONS, FIELD_COUNTS, READS, WRITES
from .arithmetic import ALL_LANES, UINT32, Arithmetic
from .neighbours import fields, paired, records

# Elements this far apart are still reached with whole vectors and shuffles.
_STEPS = (-1, 1, *FIELD_COUNTS)


class Pattern(enum.Enum):
    """How the lanes make one access."""

    # One number is loaded or stored for all of them.
    SCALAR = enum.auto()
    # They all add to one element.
    SUMMED = enum.auto()
    # Each has a local array of its own, and all use the same element of it.
    OWN = enum.auto()
    # Their elements are evenly spaced, and close together.
    STRIDED = enum.auto()
    # Their elements are mostly consecutive, which is tested each time.
    NEAR = enum.auto()
    # Their indices follow from the counter, and so may well be close together.
    RISING = enum.auto()
    GATHERED = enum.auto()
    # One lane goes after another, so that none loses its update to another.
    IN_TURN = enum.auto()


_LOADS = {
    Pattern.STRIDED: "load_lanes",
    Pattern.NEAR: "gather_near",
    Pattern.RISING: "gather_rising",
}
_STORES = {Pattern.STRIDED: "store_lanes", Pattern.NEAR: "scatter_near"}


def pattern_of(access: Instruction, uniformity: Uniformity) -> Pattern:
    operation, (index, *values) = access.operation, access.operands
    stride = uniformity.of(index)
    if access.memory in uniformity.per_lane:
        return Pattern.OWN if stride == UNIFORM else Pattern.GATHERED
    is_private = uniformity.is_declared_inside(access.memory)
    if stride == UNIFORM:
        if is_private or (operation in ("load", "store") and uniformity.is_uniform(*values)):
            return Pattern.SCALAR
        return Pattern.SUMMED if operation in ADDITIONS and not access.result else Pattern.IN_TURN
    is_strided = stride.is_known and stride.step in _STEPS
    if operation not in ("load", "store"):
        is_plain = operation == "add" or (operation == "take" and not access.memory.is_shared)
        if operation == "add" and stride == (1, Trust.LIKELY) and _is_its_own_sum(access.memory):
            return Pattern.NEAR
        return Pattern.STRIDED if is_plain and is_strided else Pattern.IN_TURN
    if is_strided:
        return Pattern.STRIDED
    if stride == (1, Trust.LIKELY):
        return Pattern.NEAR
    spread = uniformity.spreads.get(index, Spread.FAR)
    is_rising = spread is Spread.SCALED or (spread is Spread.CLOSE and operation == "load")
    return Pattern.RISING if is_rising and not stride.is_known else Pattern.GATHERED


def _is_its_own_sum(memory: Memory) -> bool:
    return memory.dtype is memory.dtype.accumulator and memory.dtype.numpy.itemsize >= 4


def needs_short_array(access: Instruction, uniformity: Uniformity) -> bool:
    """Whether its index is worked out in 32 bits."""
    pattern, stride = pattern_of(access, uniformity), uniformity.of(access.operands[0])
    return stride != UNIFORM and not (pattern is Pattern.STRIDED and stride.trust is Trust.EXACT)


class Accesses(Arithmetic):
    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        self._changing = targets([loop], Memory, "declare", *WRITES)
        # The lanes that have each local array.
        self._owners: dict[Memory, Value] = {}
        # The accesses that the lanes make in turn wait, so that several can share one loop.
        self._waiting: list[Instruction] = []
        self._fields: dict[Instruction, tuple[int, int]] = {}

    def copy(self, statements: Iterable[Statement]) -> None:
        statements, pairs = paired([*statements], self._may_be_paired, self._definitions)
        self._fields |= fields(statements, self._stride_of, self._definitions)
        whole = records(statements, self._step_of_write, self._definitions)
        postponed = {*pairs.values(), *(x for writes in whole.values() for x in writes)}
        for x in statements:
            if not isinstance(x, Instruction) or self._must_follow_waiting(x):
                self._take_turns()
            if isinstance(x, Instruction) and x in pairs:
                self._copy_pair(x, pairs[x])
            elif isinstance(x, Instruction) and x in whole:
                self._copy_record(whole[x])
            elif x not in postponed:
                super().copy([x])
        self._take_turns()

    def _stride_of(self, x: Instruction) -> int:
        is_strided = pattern_of(x, self.uniformity) is Pattern.STRIDED
        return self.uniformity.of(x.operands[0]).step if is_strided else 0

    def _step_of_write(self, x: Instruction) -> int:
        step, dtype = self._stride_of(x), x.memory.dtype
        is_half = dtype.is_float and dtype.numpy.itemsize == 2
        fills_words = x.operation == "store" and is_half and step % 2 == 0
        return step if (fills_words or _is_its_own_sum(x.memory)) and not x.memory.adds_to else 0

    def _copy_record(self, writes: Sequence[Instruction]) -> None:
        self.place, values = writes[0].place, [self.new(x.operands[1]) for x in writes]
        for k, x in enumerate(writes):
            if x.operation == "add":
                self._fields[x] = k, len(writes) - 1 - k
                values[k] = self.compute("+", self._load(x, Pattern.STRIDED), values[k])
        place, memory = self._place_of(writes[0].operands[0], Pattern.STRIDED), writes[0].target
        self.emit(
            f"store_{len(writes)}_fields", *place, *values, self.mask, target=self.new(memory)
        )

    def _may_be_paired(self, x: Instruction) -> bool:
        if (
            x.operation != "load"
            or x.target in self._changing
            or x.memory.dtype.numpy.itemsize != 4
        ):
            return False
        return pattern_of(x, self.uniformity) is Pattern.GATHERED

    def _copy_pair(self, lower: Instruction, upper: Instruction) -> None:
        self.place, memory = lower.place, self.new(lower.target)
        both = self.compute("gather_pairs", self.low(lower.operands[0]), self.mask, target=memory)
        for k, (result,) in enumerate(map(results_of, (lower, upper))):
            self.define(result, self.emit("of_pairs", both, constant(k, INT32), dtype=result.dtype))

    def _must_follow_waiting(self, x: Instruction) -> bool:
        if (
            x.operation not in (*READS, *WRITES)
            or pattern_of(x, self.uniformity) is Pattern.IN_TURN
        ):
            return False
        return x.operation in WRITES or any(y.target is x.target for y in self._waiting)

    def copy_instruction(self, old: Instruction) -> None:
        target = old.target
        if old.operation == "declare" and target in self.uniformity.per_lane:
            self.copies[target] = replace(old.memory, is_per_lane=True)
            self._owners[old.memory] = self.mask
            self.emit("declare", self._largest(*old.operands), target=self.new(target))
        elif old.operation == "reserve":
            self.emit("reserve", self._largest(*old.operands), target=self.new(target))
        elif old.operation == "prefetch":
            self.emit("prefetch", self.first(old.operands[0]), target=target)
        elif old.operation in (*READS, *WRITES):
            self._copy_access(old, pattern_of(old, self.uniformity))
        else:
            super().copy_instruction(old)

    def _largest(self, size: Value) -> Value:
        if self.uniformity.is_uniform(size):
            return self.new(size)  # type: ignore[no-any-return]
        sizes = self.compute("select", self.mask, self.new(size), constant(0, INT64))
        return self.compute("lanes_max", sizes)

    def _copy_access(self, old: Instruction, pattern: Pattern) -> None:
        index, *values = map(self.new, old.operands)
        if pattern is Pattern.SCALAR:
            super().copy_instruction(old)
        elif pattern is Pattern.SUMMED:
            terms = self.compute("select", self.mask, values[0], constant(-0.0, values[0].dtype))
            if old.memory.has_private_sums:
                self.emit("add_lanes", index, terms, target=old.target)
            else:
                total = self.compute("lanes_sum", terms)
                self.emit(old.operation, index, total, target=self.new(old.target))
        elif pattern is Pattern.IN_TURN:
            self._waiting.append(old)
            if old.result:
                self._take_turns()
        elif old.operation == "store":
            self._store(old, pattern, values[0])
        elif old.operation == "add" and pattern is Pattern.NEAR:
            indices = self.low(old.operands[0])
            self.emit("add_near", indices, values[0], self.mask, target=self.new(old.target))
        else:
            element = self._load(old, pattern)
            if old.operation == "take":
                self._store(old, pattern, constant(0, element.dtype))
            elif values:
                total = self.compute("+", self.cast(element, values[0].dtype), values[0])
                self._store(old, pattern, self.cast(total, element.dtype))
            if old.result:
                self.define(old.result, self.cast(element, old.result.dtype))

    def _load(self, old: Instruction, pattern: Pattern) -> Value:
        memory = self.new(old.target)
        if pattern is Pattern.OWN:
            return self.compute("load", self.new(old.operands[0]), target=memory)
        if pattern is Pattern.RISING and (spaced := self._spacing(old.operands[0])):
            return self.compute("load_spaced", *spaced, self.mask, target=memory)
        place = self._place_of(old.operands[0], pattern)
        if any(room := self._fields.get(old, ())):
            before, after = (constant(x, INT32) for x in room)
            return self.compute("load_field", *place, before, after, self.mask, target=memory)
        return self.compute(_LOADS.get(pattern, "gather"), *place, self.mask, target=memory)

    def _store(self, old: Instruction, pattern: Pattern, value: Value) -> None:
        memory = self.new(old.target)
        if pattern is Pattern.OWN:
            if self.mask not in (ALL_LANES, self._owners[old.memory]):
                value = self.compute("select", self.mask, value, self._load(old, pattern))
            self.emit("store", self.new(old.operands[0]), value, target=memory)
            return
        if pattern is Pattern.RISING and (spaced := self._spacing(old.operands[0])):
            self.emit("store_spaced", *spaced, value, self.mask, target=memory)
            return
        place = self._place_of(old.operands[0], pattern)
        self.emit(_STORES.get(pattern, "scatter"), *place, value, self.mask, target=memory)

    def _place_of(self, index: Value, pattern: Pattern) -> tuple[Value, ...]:
        """A valid index of a short array follows from its low 32 bits."""
        if pattern is not Pattern.STRIDED:
            return (self.low(index),)
        stride, first = self.uniformity.of(index), self.first(index)
        if stride.trust is not Trust.EXACT:
            first = self.cast(self.cast(first, INT32), INT64)
        return first, constant(stride.step, INT64)

    def _spacing(self, index: Value) -> tuple[Value, Value] | None:
        """The first lane's index and the step, if that is a number which only the call knows.

        Only their low 32 bits count, since the array is short.
        """
        stride, x = self.uniformity.of(index), self._definitions.get(index)
        if stride.is_known:
            return self.cast(self.first(index), UINT32), constant(stride.step % 2**32, UINT32)
        if not isinstance(x, Instruction) or index.dtype.is_float or index.dtype.numpy.itemsize < 4:
            return None
        if x.operation in CONVERSIONS:
            return self._spacing(x.operands[0])
        if x.operation not in ("+", "*"):
            return None
        a, b = sorted(x.operands, key=self.uniformity.is_uniform)
        if not (self.uniformity.is_uniform(b) and (inner := self._spacing(a))):
            return None
        first, step = (self.compute(x.operation, y, self.cast(self.new(b), UINT32)) for y in inner)
        return first, step if x.operation == "*" else inner[1]

    def _take_turns(self) -> None:
        """Makes the accesses that are waiting, all of one lane's before the next lane's."""
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return
        indices = {x: self.low(x.operands[0]) for x in waiting}
        results = {x: self.variable(x.result.dtype) for x in waiting if x.result}
        with self.each_lane(self.mask) as lane:
            for x in waiting:
                self.place, (index, *values) = x.place, x.operands
                if self.uniformity.is_uniform(index):
                    own = self.new(index)
                else:
                    own = self.cast(self.compute("in_lane", indices[x], lane), INT64)
                operands = own, *(self.in_lane(value, lane) for value in values)
                dtype = x.result.dtype if x.result else None
                result = self.emit(x.operation, *operands, dtype=dtype, target=self.new(x.target))
                if holder := results.get(x):
                    self.write(holder, self.compute("with_lane", self.read(holder), lane, result))
        for x, holder in results.items():
            self.define(results_of(x)[0], self.read(holder))
