"""Writes new statements. It folds constants, and reuses a value that has been computed already."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .._dtypes import BOOL, INT64, DType
from .folding import cannot_fail, holds_all_of
from .ir import (
    Block,
    Check,
    If,
    Instruction,
    Loop,
    Memory,
    Range,
    Statement,
    Target,
    Value,
    Variable,
    constant,
)
from .ops import OPS, is_pure
from .request import Place


class Builder:
    def __init__(self) -> None:
        # The block that is being written.
        self.statements: list[Statement] = []
        self.place = Place("", 0)
        self._computed: dict[object, Value] = {}
        # For each integer that is the exact conversion of another, that other.
        self._widened_from: dict[Value, Value] = {}
        # The same for each float32 that was a 16-bit float.
        self._stored_as: dict[Value, Value] = {}

    def emit(
        self, operation: str, *operands: Value, dtype: DType | None = None, target: Target = None
    ) -> Any:
        """Adds an instruction. With a dtype it has a result, which is returned."""
        if operation in ("cast", "count"):
            if (stored := self._stored_as.get(operands[0])) and stored.dtype is dtype:
                return stored
            operands = (self._widened_from.get(operands[0], operands[0]),)
            if dtype and dtype.lowest <= operands[0].dtype.lowest:
                operation = "cast"
        elif operation in ("<", ">") and self._is_out_of_reach(operation, *operands):
            return constant(False, BOOL)
        key = None
        if is_pure(operation, target) and dtype:
            if isinstance(target, Check) and cannot_fail(operation, operands, dtype):
                target = None
            # Of two checks that differ only in their message, the first is enough.
            is_checked = isinstance(target, Check)
            key = operation, operands, dtype, is_checked or target
            if known := self._computed.get(key):
                return known
            if not is_checked and (known := OPS[operation].folded(operands, dtype)):
                return known
        result = Value(dtype) if dtype else None
        self.statements.append(Instruction(operation, operands, result, target, self.place))
        if key and result:
            self._computed[key] = result
            if operation == "cast" and holds_all_of(result.dtype, operands[0].dtype):
                self._widened_from[result] = operands[0]
            elif operation == "cast" and operands[0].dtype.accumulator is result.dtype:
                self._stored_as[result] = operands[0]
        return result

    def _is_out_of_reach(self, comparison: str, value: Value, bound: Value) -> bool:
        """Whether a widened integer is compared with a constant that it can never pass."""
        if bound.constant is None or not (narrow := self._widened_from.get(value)):
            return False
        if comparison == "<":
            return bool(bound.constant <= narrow.dtype.lowest)
        return bool(bound.constant >= narrow.dtype.highest)

    def compute(self, operation: str, *operands: Value, target: Target = None) -> Value:
        """Adds an instruction whose result has a dtype that follows from its row in ops.py."""
        dtype = OPS[operation].result_dtype(operands, target)
        return self.emit(operation, *operands, dtype=dtype, target=target)  # type: ignore[no-any-return]

    def product(self, factors: Iterable[Value]) -> Value:
        """The product of some int64 values, which is 1 if there are none."""
        result = constant(1, INT64)
        for factor in factors:
            result = self.compute("*", result, factor)
        return result

    def steps_to_cover(self, way: Value, step: Value) -> Value:
        """The quotient of two int64, rounded up. It is not positive unless the way is."""
        return self.compute(
            "/", self.compute("+", self.compute("-", way, constant(1, INT64)), step), step
        )

    def fill_with_zeros(
        self, memory: Memory, count: Value, position: Callable[[Value], Value] = lambda x: x
    ) -> None:
        elements = Range(Value(INT64, "k"), constant(0, INT64), count)
        with self.block() as body:
            self.emit("store", position(elements.counter), constant(0, memory.dtype), target=memory)
        self.statements.append(Loop(body, self.place, elements))

    def any_of(self, conditions: Iterable[Value]) -> Value:
        result = constant(False, BOOL)
        for condition in conditions:
            result = self.compute("|", result, condition)
        return result

    def cast(self, value: Value, dtype: DType) -> Value:
        return self.emit("cast", value, dtype=dtype)  # type: ignore[no-any-return]

    def as_count(self, value: Value, dtype: DType) -> Value:
        """Converts a loop's count, such that a negative one does not wrap round."""
        return self.emit("count", value, dtype=dtype)  # type: ignore[no-any-return]

    def variable(self, dtype: DType, name: str = "", initial: Value | None = None) -> Variable:
        """A new variable of the current block. It starts as zero, unless `initial` is given."""
        variable = Variable(dtype, name)
        self.write(variable, initial or constant(0, dtype))
        return variable

    def read(self, variable: Variable) -> Value:
        return self.compute("read", target=variable)

    def write(self, variable: Variable, value: Value) -> None:
        self.emit("write", value, target=variable)

    @contextlib.contextmanager
    def block(self) -> Iterator[Block]:
        """Sends new statements to a new block, for the caller to put in an If or a Loop."""
        outer, count = self.statements, len(self._computed)
        block = Block([])
        self.statements = block.statements
        try:
            yield block
        finally:
            self.statements = outer
            self._forget_after(count)

    @contextlib.contextmanager
    def apart(self) -> Iterator[Block]:
        """Like `block`, for statements that will stand elsewhere, and so can reuse no value."""
        outer, self._computed = self._computed, {}
        try:
            with self.block() as block:
                yield block
        finally:
            self._computed = outer

    @contextlib.contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """After an error, the statements are as they were before."""
        length, count, place = len(self.statements), len(self._computed), self.place
        try:
            yield
        except Exception:
            del self.statements[length:]
            self._forget_after(count)
            self.place = place
            raise

    def _forget_after(self, count: int) -> None:
        while len(self._computed) > count:
            self._computed.popitem()

    @contextlib.contextmanager
    def only_if(self, condition: Value) -> Iterator[None]:
        with self.block() as then:
            yield
        self.statements.append(If(condition, then, Block([])))
