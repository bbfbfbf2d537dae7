"""Finds the result of an operation without running it, where its operands allow that."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._dtypes import BFLOAT16, BOOL, DType
from .ir import Value, constant

COMPARISONS: dict[str, Callable[..., Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_FOR_ANY_NUMBERS: dict[str, Callable[..., Any]] = {
    **COMPARISONS,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "negative": operator.neg,
    "cast": lambda x: x,
}
_FOR_INTEGERS: dict[str, Callable[..., Any]] = {
    **_FOR_ANY_NUMBERS,
    "/": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "%": lambda a, b: abs(a) % abs(b) * (-1 if a < 0 else 1),
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "~": operator.invert,
    "!": operator.not_,
    "<<": lambda a, b: a << b % 64,
    ">>": lambda a, b: a >> b % 64,
    "max": max,
    "min": min,
    "index": lambda index, length: index,
}
# These give zero when their first operand is zero. derivatives.py explains them.
_LINEAR = ("scale", "times", "guarded", "over", "shrunk", "steep", "unknown_slope")


def folded(operation: str, operands: Sequence[Value], dtype: DType) -> Value | None:
    is_constant = operands and all(x.constant is not None for x in operands)
    if is_constant and (result := _computed(operation, operands, dtype)):
        return result
    first, second, third = (*operands, None, None, None)[:3]
    if first is None:
        return None
    if operation == "cast":
        return first if first.dtype is dtype else None
    if operation in _LINEAR and first.constant == 0:
        return constant(0, dtype)
    if operation == "select" and second and third:
        if first.constant is not None or second is third:
            return third if first.constant == 0 else second
        is_same_as_condition = dtype is BOOL and (second.constant, third.constant) == (1, 0)
        return first if is_same_as_condition else None
    return _by_identity(operation, first, second) if second else None


def _by_identity(operation: str, first: Value, second: Value) -> Value | None:
    """Adding 0 to a float may change the sign of a zero, which only a gradient can ignore."""
    is_integer = not first.dtype.is_float
    for a, b in ((first, second), (second, first)):
        if b.constant == 0 and (operation == "sum" or (is_integer and operation in ("+", "|"))):
            return a
        if b.constant == 0 and is_integer and operation in ("*", "&"):
            return b
        if b.constant == 1 and (operation in ("*", "scale") or (operation, b.dtype) == ("&", BOOL)):
            return a
    return first if is_integer and operation == "-" and second.constant == 0 else None


def _computed(operation: str, operands: Sequence[Value], dtype: DType) -> Value | None:
    has_floats = any(x.dtype.is_float for x in operands)
    function = (_FOR_ANY_NUMBERS if has_floats else _FOR_INTEGERS).get(operation)
    try:
        return converted(function(*(x.constant for x in operands)), dtype) if function else None
    except ZeroDivisionError:
        return None


def holds_all_of(wide: DType, narrow: DType) -> bool:
    """Whether both are integer types, and the first has every value of the second."""
    if wide.is_float or narrow.is_float:
        return False
    return bool(wide.lowest <= narrow.lowest and narrow.highest <= wide.highest)


def converted(number: Any, dtype: DType) -> Value | None:
    """The number as C++ would convert it, or None if that is left to the compiler."""
    if dtype is BOOL:
        return constant(number != 0, BOOL)
    if dtype is BFLOAT16:
        return constant(number, dtype) if number in (0, 1, -1) else None
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return constant(float(dtype.numpy.type(number)), dtype)
    if isinstance(number, float):
        return constant(int(number), dtype) if dtype.lowest <= number <= dtype.highest else None
    count = dtype.highest - dtype.lowest + 1
    return constant(dtype.lowest + (number - dtype.lowest) % count, dtype)
