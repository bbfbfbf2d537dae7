"""Spells numbers, lengths and shapes in C++, for templates/export/lengths.h and arguments.h."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from .._dtypes import INT64, DType
from .._kernels.scalars import OVERFLOW, UNDERFLOW
from .._kernels.shapes import ArrayShape, Length
from .._source.text import string_literal as quoted

# Any other operation has a function of its own name.
_OPERATIONS = {
    **{"+": "sum", "-": "difference", "*": "product", "//": "quotient", "%": "modulo"},
    **{"min": "smaller", "max": "larger"},
}


class Scope(NamedTuple):
    """The expression for each name of a length, and for the axes of each starred name."""

    values: Mapping[str, str]
    axes: Mapping[str, str]

    def with_values(self, values: Mapping[str, str]) -> Scope:
        return self._replace(values={**self.values, **values})

    def length(self, length: Length) -> str:
        if operation := length.operation:
            operands = ", ".join(map(self.length, length.operands))
            return f"{_OPERATIONS.get(operation, operation)}({operands})"
        return self.values[length.text] if length.is_name else f"int64_t({length.text})"

    def natural(self, length: Length, subject: str) -> str:
        """The same, with a check that it is not negative."""
        return f"natural({self.length(length)}, {quoted(f'the length {subject}')})"

    def shape(self, array: ArrayShape) -> str:
        parts = (
            self.axes[x.text] if k == array.star else self.natural(x, x.text)
            for k, x in enumerate(array.lengths)
        )
        return f"Shape::of({', '.join(parts)})"


def constant_of(dtype: DType | None) -> str:
    return f"MOBULA_{dtype.name.upper()}" if dtype else "kAbsent"


def number(value: float) -> str:
    """An expression of the type Number."""
    return f"Number({_real(value) if isinstance(value, float) else _integer(value)})"


def slot(given: str, name: str, dtype: DType = INT64, is_count: bool = False) -> str:
    """Checks that a Number fits a parameter of this name and dtype, and gives its 64 bits."""
    if dtype.is_float:
        return f"{given}.real({quoted(name)}, {_real(UNDERFLOW[dtype])}, {_real(OVERFLOW[dtype])})"
    limits = 0 if is_count else dtype.lowest, min(dtype.highest, INT64.highest)
    return f"{given}.integer({quoted(name)}, {', '.join(map(_integer, limits))})"


def _real(value: float) -> str:
    return value.hex().replace("inf", "double(INFINITY)").replace("nan", "double(NAN)")


def _integer(value: float) -> str:
    """C++ has no literal for the lowest one."""
    return "INT64_MIN" if value == INT64.lowest else f"int64_t({int(value)})"
