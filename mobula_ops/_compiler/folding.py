"""The rules by which ops.py finds an operation's result without running it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._dtypes import BOOL, DType
from .ir import Value, constant

# It takes the operands and the result's dtype, and gives None if it does not apply.
Fold = Callable[[Sequence[Value], DType], Value | None]
_EXACTLY: dict[str, Callable[..., int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "negative": operator.neg,
    "cast": int,
}


def constants(function: Callable[..., Any]) -> Fold:
    """Computes the result of one or two operands, if they are constants."""

    def fold(operands: Sequence[Value], dtype: DType) -> Value | None:
        if operands[0].constant is None or operands[-1].constant is None:
            return None
        try:
            return converted(function(*(x.constant for x in operands)), dtype)
        except ZeroDivisionError:
            return None

    return fold


def integers(fold: Fold) -> Fold:
    """For a rule that floats break, through their rounding, their NaN or the sign of their zero."""
    return lambda operands, dtype: None if dtype.is_float else fold(operands, dtype)


def neutral(number: int) -> Fold:
    """If either operand is this number, the result is the other."""

    def fold(operands: Sequence[Value], dtype: DType) -> Value | None:
        a, b = operands
        return a if b.constant == number else b if a.constant == number else None

    return fold


def and_true(operands: Sequence[Value], dtype: DType) -> Value | None:
    return neutral(1)(operands, dtype) if dtype is BOOL else None


def minus_zero(operands: Sequence[Value], dtype: DType) -> Value | None:
    return operands[0] if operands[1].constant == 0 else None


def over_one(operands: Sequence[Value], dtype: DType) -> Value | None:
    return operands[0] if operands[1].constant == 1 else None


def whole_quotient(operands: Sequence[Value], dtype: DType) -> Value | None:
    a, b = (x.constant for x in operands)
    return None if None in (a, b) or a % b else constant(a // b, dtype)


def equal_to_itself(operands: Sequence[Value], dtype: DType) -> Value | None:
    """A float may be NaN, which is not."""
    a, b = operands
    return constant(True, BOOL) if a is b and not a.dtype.is_float else None


def below_itself(operands: Sequence[Value], dtype: DType) -> Value | None:
    return constant(False, BOOL) if operands[0] is operands[1] else None


def zero_if_any(operands: Sequence[Value], dtype: DType) -> Value | None:
    return constant(0, dtype) if 0 in (operands[0].constant, operands[1].constant) else None


def zero_if_first(operands: Sequence[Value], dtype: DType) -> Value | None:
    return constant(0, dtype) if operands[0].constant == 0 else None


def same_type(operands: Sequence[Value], dtype: DType) -> Value | None:
    return operands[0] if operands[0].dtype is dtype else None


def known_count(operands: Sequence[Value], dtype: DType) -> Value | None:
    number = operands[0].constant
    return None if number is None else converted(max(number, dtype.lowest), dtype)


def known_choice(operands: Sequence[Value], dtype: DType) -> Value | None:
    condition, a, b = operands
    if condition.constant is not None or a is b:
        return b if condition.constant == 0 else a
    return condition if dtype is BOOL and (a.constant, b.constant) == (1, 0) else None


def within_length(operands: Sequence[Value], dtype: DType) -> Value | None:
    index, length = (x.constant for x in operands)
    return operands[0] if None not in (index, length) and 0 <= index < length else None


def cannot_fail(operation: str, operands: Sequence[Value], dtype: DType) -> bool:
    """Whether a check is plainly needless."""
    numbers = [x.constant for x in operands]
    if operation in ("index", "offset"):
        return bool(within_length(operands, dtype))
    if operation == "non_null":
        return bool(numbers[0])
    if operation in ("/", "%"):
        return numbers[1] not in (None, 0, -1)
    if None not in numbers:
        return bool(dtype.lowest <= _EXACTLY[operation](*numbers) <= dtype.highest)
    if operation == "cast":
        return holds_all_of(dtype, operands[0].dtype)
    neutral = {"+": [0], "*": [0, 1]}.get(operation, [])
    return any(x in neutral for x in numbers) or (operation, numbers[-1]) == ("-", 0)


def quotient(a: int, b: int) -> int:
    """C++ rounds towards zero, and Python rounds down."""
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def is_wide(*values: Value) -> bool:
    """Whether all are integers of 32 bits or more."""
    return all("int" in x.dtype.kind and x.dtype.numpy.itemsize >= 4 for x in values)


def holds_all_of(wide: DType, narrow: DType) -> bool:
    """Whether both are integer types, and the first has every value of the second."""
    if wide.is_float or narrow.is_float:
        return False
    return bool(wide.lowest <= narrow.lowest and narrow.highest <= wide.highest)


def converted(number: Any, dtype: DType) -> Value | None:
    """The number as C++ would convert it, or None if that is left to the compiler."""
    if dtype is BOOL:
        return constant(number != 0, BOOL)
    if dtype.is_stand_in:
        return constant(number, dtype) if number in (0, 1, -1) else None
    if dtype.is_float:
        # As an array, a large integer is rounded only once.
        with np.errstate(over="ignore"):
            return constant(float(np.array(number).astype(dtype.numpy)), dtype)
    if isinstance(number, float):
        return constant(int(number), dtype) if dtype.lowest <= number <= dtype.highest else None
    count = dtype.highest - dtype.lowest + 1
    return constant(dtype.lowest + (number - dtype.lowest) % count, dtype)


def unshifted(operands: Sequence[Value], dtype: DType) -> Value | None:
    return operands[0] if operands[1].constant == 0 else None


def same_bits(operands: Sequence[Value], dtype: DType) -> Value | None:
    """A constant cannot hold a NaN's bits, so such a cast is left for the kernel to make."""
    (value,) = operands
    if value.constant is None:
        return None
    number = np.array(value.constant, value.dtype.numpy).view(dtype.numpy).item()
    return constant(number, dtype) if number == number else None
