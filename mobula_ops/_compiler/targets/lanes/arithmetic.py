"""Copies the arithmetic of a loop's body for a vector of iterations, along with its checks."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace

from ...._dtypes import BOOL, DTYPES, FLOAT32, INT32, INT64, UINT64
from ...analysis.uniformity import CONVERSIONS, RING, UNIFORM, Trust, Uniformity
from ...ir import Check, Instruction, Loop, LoopKind, Range, Target, Value, constant, definitions_in
from ...ops import COMPARISONS, IDENTITY, OPS, functions_in
from ...passes.copying import Copier

ALL_LANES = constant(True, BOOL)
UINT32 = DTYPES["uint32"]
_OF_MASKS = ("&", "|", "^", "!", "==", "!=", "rarely")
# An operation with this cost has a loop, which might take long over the rubbish in an idle lane.
_LOOPING = 500
_BEYOND_ALL_LANES = 1 << 16


class Arithmetic(Copier):
    """Beside each integer that differs between lanes, it works out two cheaper forms for indices.

    Whichever of the three is not used is pruned later.
    """

    def __init__(self, loop: Loop) -> None:
        super().__init__()
        self.uniformity, self._definitions = Uniformity(loop), definitions_in([loop])
        self._is_backwards = bool(loop.range and loop.range.is_backwards)
        # The lanes for which the statements are being copied.
        self.mask = ALL_LANES
        # For an old value with a known stride: what the first lane has, or would have, as an int64.
        self.firsts: dict[Value, Value] = {}
        # For an old value: its low 32 bits, if those need no arithmetic in 64.
        self.low_bits: dict[Value, Value] = {}

    def first(self, old: Value) -> Value:
        if self.uniformity.is_uniform(old):
            return self.cast(self.new(old), INT64)
        return self.firsts[old]

    def low(self, old: Value) -> Value:
        return self.low_bits.get(old) or self.cast(self.new(old), INT32)

    @contextlib.contextmanager
    def each_lane(self, mask: Value) -> Iterator[Value]:
        """New statements go in a loop over the mask's lanes, whose counter this gives."""
        bits, zero = self.compute("lane_bits", mask), constant(0, INT32)
        span = Range(Value(INT32, "lane"), zero, bits, LoopKind.LANES, self._is_backwards)
        with self.block() as body:
            yield span.counter
        self.statements.append(Loop(body, self.place, span))

    def in_lane(self, old: Value, lane: Value, operation: str = "in_lane") -> Value:
        new = self.new(old)
        if self.uniformity.is_uniform(old):
            return new  # type: ignore[no-any-return]
        return self.cast(self.compute(operation, self._widened_from.get(new, new), lane), old.dtype)

    def _fail_in(self, mask: Value, old: Instruction, target: Target) -> None:
        """Repeats a scalar instruction, which may fail, for each of these lanes."""
        with self.each_lane(mask) as lane:
            operands = [self.in_lane(x, lane, "in_rare_lane") for x in old.operands]
            dtype = old.result.dtype if old.result else None
            self.emit(old.operation, *operands, dtype=dtype, target=target)

    def copy_instruction(self, old: Instruction) -> None:
        if old.operation == "fail":
            self._fail_in(self.mask, old, old.target)
        elif old.result is None or self.uniformity.is_uniform(*old.operands):
            super().copy_instruction(_without_library_call(old))
        else:
            self._copy_varying(old, old.result)

    def _copy_varying(self, old: Instruction, result: Value) -> None:
        value = self._computed_in_lanes(old, result)
        if isinstance(old.target, Check):
            self._check(old, old.target, value)
        stride, operands = self.uniformity.of(result), old.operands
        if stride.is_known:
            self.firsts[result] = self._in_another_form(old, self.first)
        if _keeps_low_bits(old, result):
            self.low_bits[result] = low = self._in_another_form(old, self.low)
            is_narrowed = result.dtype.numpy.itemsize < operands[0].dtype.numpy.itemsize
            value = self.cast(low, result.dtype) if is_narrowed else value
        self.define(
            result, self.cast(self.firsts[result], result.dtype) if stride == UNIFORM else value
        )

    def _in_another_form(self, old: Instruction, form: Callable[[Value], Value]) -> Value:
        if old.operation in CONVERSIONS:
            return form(old.operands[0])
        return self.compute(old.operation, *map(form, old.operands))

    def _computed_in_lanes(self, old: Instruction, result: Value) -> Value:
        operation, operands, dtype = old.operation, [*map(self.new, old.operands)], result.dtype
        source = operands[0].dtype
        if OPS[operation].spelling is IDENTITY or operation == "cast":
            return self.cast(operands[0], dtype)
        if operation == "select" and (plainer := self._plainer_choice(old)):
            return plainer
        if operation in COMPARISONS and (mask := self._compared_in_32_bits(old)):
            return mask
        if operation == "count":
            lowest = constant(max(dtype.lowest, source.lowest), source)
            return self.cast(self.compute("max", operands[0], lowest), dtype)
        if operation in ("<<", ">>") and not self.uniformity.is_uniform(old.operands[1]):
            operands[1] = self.cast(operands[1], dtype)
        elif operation in ("/", "%") and not dtype.is_float and (operands[1].constant or 0) > 0:
            quotient = self.compute("by_constant", *operands)
            whole = self.compute("*", quotient, operands[1])
            return quotient if operation == "/" else self.compute("-", operands[0], whole)
        elif operation == "bit_cast":
            pass
        elif OPS[operation].cost >= _LOOPING:
            operands = [self._valid_in_idle_lanes(x) if x.dtype.is_float else x for x in operands]
        elif operation != "select" and not (source is BOOL and operation in _OF_MASKS):
            # Lanes only store a bool or a 16-bit float, so these are promoted as C++ does.
            wide = INT32 if source is BOOL else source.accumulator
            if wide is not source:
                operands = [self.cast(x, wide) for x in operands]
                return self.cast(self.compute(operation, *operands), dtype)
        return self.emit(operation, *operands, dtype=dtype)  # type: ignore[no-any-return]

    def _compared_in_32_bits(self, comparison: Instruction) -> Value | None:
        """Between two int64 with exact strides, only a small difference needs to be exact."""
        a, b = comparison.operands
        ours, theirs = self.uniformity.of(a), self.uniformity.of(b)
        step = ours.step - theirs.step
        if (
            a.dtype is not INT64
            or {ours.trust, theirs.trust} != {Trust.EXACT}
            or not 0 < abs(step) <= 4
        ):
            return None
        start, far = self.first(a), constant(_BEYOND_ALL_LANES, INT64)
        near = self.compute("max", self.first(b), self.compute("-", start, far))
        near = self.compute("min", near, self.compute("+", start, far))
        gains = self.compute("*", self.compute("lane"), constant(step, INT32))
        return self.compute(
            comparison.operation, gains, self.cast(self.compute("-", near, start), INT32)
        )

    def _plainer_choice(self, select: Instruction) -> Value | None:
        """The larger or the smaller of two numbers takes one instruction, and needs no mask."""
        condition, *sides = select.operands
        test = self._definitions.get(condition)
        if not (isinstance(test, Instruction) and test.operation in ("<", ">")):
            return None
        if {*test.operands} != {*sides} or sides[0].dtype.numpy.itemsize < 4:
            return None
        takes_smaller = (test.operation == "<") == (test.operands[0] is sides[0])
        return self.compute(
            "std::min" if takes_smaller else "std::max", *map(self.new, sides[::-1])
        )

    def _valid_in_idle_lanes(self, parameter: Value) -> Value:
        return self.compute("select", self.mask, parameter, constant(1, parameter.dtype))

    def _check(self, old: Instruction, check: Check, result: Value) -> None:
        """The lanes that may fail make the scalar check, which has the message."""
        suspects = self._suspects(old.operation, result, *map(self.new, old.operands))
        self._fail_in(self.compute("&", self.mask, suspects), old, check._replace(is_kept=True))

    def _suspects(self, operation: str, result: Value, *operands: Value) -> Value:
        """A quick test, which holds at least in the lanes where the check fails."""
        a, b, dtype = operands[0], operands[-1], result.dtype

        def compared(value: Value, comparison: str, number: float) -> Value:
            return self.compute(comparison, value, constant(number, value.dtype))

        def differ(x: Value, y: Value) -> Value:
            return self.compute("^", x, y)

        match operation:
            case "index" | "offset" if self._widened_from.get(a, a).dtype.numpy.itemsize < 8:
                length = self.compute("min", b, constant(INT32.highest, INT64))
                return self.compute(">=", self.cast(a, UINT32), self.cast(length, UINT32))
            case "index" | "offset":
                return self.compute(">=", self.cast(a, UINT64), self.cast(b, UINT64))
            case "+":
                return compared(self.compute("&", differ(a, result), differ(b, result)), "<", 0)
            case "-":
                return compared(self.compute("&", differ(a, result), differ(a, b)), "<", 0)
            case "negative":
                return compared(a, "==", dtype.lowest)
            case "*":
                product = self.compute("*", self.cast(a, FLOAT32), self.cast(b, FLOAT32))
                return compared(self.compute("abs", product), ">", 0.99 * dtype.highest)
            case "/" | "%":
                return compared(b, "<=", 0)
        return compared(self.cast(a, UINT64), ">", dtype.highest)


def _without_library_call(x: Instruction) -> Instruction:
    """A call would cost every vector its register."""
    name = x.operation.removeprefix("std::")
    is_ours = name in functions_in("math") and name not in ("min", "max")
    return replace(x, operation=name) if is_ours else x


def _keeps_low_bits(x: Instruction, result: Value) -> bool:
    """Whether the result's low 32 bits follow from those of its operands, and 64 are involved."""
    dtypes = result.dtype, x.operands[0].dtype
    if x.operation in COMPARISONS or any(y.is_float for y in dtypes):
        return False
    if x.operation == "<<" and x.operands[1].constant not in range(31):
        return False
    sizes = [y.numpy.itemsize for y in dtypes]
    return x.operation in (*RING, *CONVERSIONS, "&", "|", "^") and sizes[0] >= 4 and 8 in sizes
