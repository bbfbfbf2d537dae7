"""Checks of shapes, dtypes and parameters, with messages that say what was expected.

Each check takes the operator instance `op` and the argument's name, for its message. The checks of
a parameter return the value to keep.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

import mobula_ops as mobula

Shape = tuple[int, ...]
# The upper bound of sizes and counts. The product of two of them still fits in 64 bits.
LARGEST = 2**31 - 1


def require(op: object, holds: object, name: str, expected: str, given: object) -> None:
    """Raises a ValueError unless `holds` is true. `expected` completes "<name> must ..." in it."""
    if not holds:
        raise mobula.ArgumentValueError(
            f"{type(op).__name__}: {name} must {expected}, not {given!r}."
        )


def whole(value: Any) -> Any:
    """Converts a whole number to int, or returns None. torch.compile's SymInt stays symbolic."""
    if isinstance(value, numbers.Real):
        return int(value) if value % 1 == 0 and not isinstance(value, bool) else None  # type: ignore[call-overload]
    return value if type(value).__name__ == "SymInt" else None


def integer(op: object, name: str, value: Any, least: int | None = None) -> Any:
    found = whole(value)
    holds = found is not None and (least is None or least <= found <= LARGEST)
    expected = "be an integer" if least is None else f"be an integer from {least} to {LARGEST}"
    require(op, holds, name, expected, value)
    return found


def pair(op: object, name: str, value: Any, least: int = 1) -> tuple[int, int]:
    """Returns (height, width). A single integer stands for both."""
    given = value.tolist() if isinstance(value, np.ndarray) else value
    sides = [*map(whole, given if isinstance(given, list | tuple) else (given, given))]
    holds = len(sides) == 2 and all(side is not None and least <= side <= LARGEST for side in sides)
    require(op, holds, name, f"be one or two integers from {least} to {LARGEST}", value)
    return sides[0], sides[1]


def real(op: object, name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> Any:
    is_real = isinstance(value, numbers.Real) or type(value).__name__ in ("SymInt", "SymFloat")
    holds = is_real and low <= value <= high and -math.inf < value < math.inf
    expected = "be a finite number"
    if low > -math.inf:
        expected += f" from {low:g}"
    if high < math.inf:
        expected += f" to {high:g}"
    require(op, holds, name, expected, value)
    return value


def positive(op: object, name: str, value: Any) -> Any:
    require(op, real(op, name, value) > 0, name, "be positive", value)
    return value


def flag(op: object, name: str, value: Any) -> bool:
    require(op, np.ndim(value) == 0 and value in (False, True), name, "be True or False", value)
    return bool(value)


def shaped(op: object, name: str, shape: Shape, *pattern: int | str) -> None:
    """Checks a shape against a pattern, in which a string such as "N" matches any length."""
    holds = len(shape) == len(pattern) and all(
        isinstance(wanted, str) or length == wanted
        for length, wanted in zip(shape, pattern, strict=True)
    )
    # The message is built only on failure: printing one of torch.compile's symbolic lengths would
    # turn it into a constant.
    if not holds:
        text = ", ".join(map(str, pattern))
        if len(pattern) == 1:
            text += ","
        require(op, False, name, f"have the shape ({text})", tuple(shape))


def around(op: object, axis: int, shape: Shape) -> tuple[int, int, int]:
    """Checks `axis`, and returns the shape as (outer, length, inner) with it in the middle."""
    shape = tuple(shape) or (1,)
    expected = f"be from {-len(shape)} to {len(shape) - 1}"
    require(op, -len(shape) <= axis < len(shape), "axis", expected, axis)
    axis %= len(shape)
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def is_float(dtype: Any) -> bool:
    """Whether it is real. A float that NumPy lacks comes as a record, such as mobula.bfloat16."""
    return bool(dtype.kind == "f" or dtype.names)


def floating(op: object, names: Sequence[str], dtypes: Sequence[Any]) -> None:
    """Checks that the named inputs share one floating-point dtype. None is an absent input."""
    given = [(name, dtype) for name, dtype in zip(names, dtypes, strict=False) if dtype is not None]
    for name, dtype in given:
        subject = f"{type(op).__name__}: {name} must be"
        if not is_float(dtype):
            raise mobula.ArgumentTypeError(f"{subject} floating-point, not {_name(dtype)}.")
        if dtype != given[0][1]:
            raise mobula.ArgumentTypeError(
                f"{subject} {_name(given[0][1])}, as {given[0][0]} is, not {_name(dtype)}."
            )


def wide(*arrays: Any) -> str:
    """Returns the dtype to compute in, like `acc_t` in C++: float64 if any array is, or float32."""
    return "float64" if any("float64" in str(x.dtype) for x in arrays) else "float32"


def _name(dtype: Any) -> str:
    return "bfloat16" if dtype == mobula.bfloat16 else str(dtype)
