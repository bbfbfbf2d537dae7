"""Lengths as expressions, and the shapes of arrays in terms of those."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from .._source.work import Work
from .segments import segment_length, segment_number, shortest_segment


def _extreme(built_in: Callable[..., Any], method: str) -> Callable[[Any, Any], Any]:
    """A tracer has a way of its own. Comparing its integers would fix which is larger, or fail."""

    def choose(a: Any, b: Any) -> Any:
        if hasattr(a, "dimension_as_value") or hasattr(b, "dimension_as_value"):
            return getattr(sys.modules["jax"].core, f"{built_in.__name__}_dim")(a, b)
        a, b = (a, b) if hasattr(a, method) else (b, a)
        return getattr(a, method)(b) if hasattr(a, method) else built_in(a, b)

    return choose


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "negative": operator.neg,
    "min": _extreme(min, "__sym_min__"),
    "max": _extreme(max, "__sym_max__"),
    **{x.__name__: x for x in (shortest_segment, segment_length, segment_number)},
}


class Length(NamedTuple):
    """An integer expression: a number, a name, or an operation on other expressions."""

    text: str
    # Its offset in a signature's text, if it comes from one.
    start: int
    operation: str | None = None
    operands: tuple[Length, ...] = ()

    @property
    def is_name(self) -> bool:
        return self.operation is None and not self.text.isdecimal()

    def names(self) -> Iterator[Length]:
        if self.is_name:
            yield self
        for operand in self.operands:
            yield from operand.names()

    def value(self, known: Mapping[str, Any]) -> Any:
        """Raises ZeroDivisionError, or KeyError for a name that is not known."""
        if self.operation is None:
            return int(self.text) if self.text.isdecimal() else known[self.text]
        return _OPERATIONS[self.operation](*(operand.value(known) for operand in self.operands))


def named(name: str) -> Length:
    return Length(name, 0)


def literal(value: int) -> Length:
    return Length(str(value), 0)


def combined(operation: str, a: Length, b: Length) -> Length:
    text = f"{operation}({a.text}, {b.text})"
    if not operation.isidentifier():
        text = f"({a.text}) {operation} ({b.text})"
    return Length(text, 0, operation, (a, b))


def length_of(work: Work, known: Mapping[str, Length]) -> Length:
    """`known` has the length that each of its names stands for."""
    if isinstance(work, str):
        return known[work]
    if isinstance(work, int):
        return literal(work) if work >= 0 else combined("-", literal(0), literal(-work))
    operation, *operands = work
    combine = functools.partial(combined, "//" if operation == "/" else operation)
    return functools.reduce(combine, (length_of(x, known) for x in operands))


class ArrayShape(NamedTuple):
    """One array of a signature, such as `x[*n, c]`."""

    name: str
    start: int
    # This is None for a bare name, which stands for an input that is written in place.
    axes: tuple[Length, ...] | None
    # The position of the starred axis, which stands for any number of axes.
    star: int | None = None

    @property
    def lengths(self) -> tuple[Length, ...]:
        return self.axes or ()

    @property
    def size(self) -> Length:
        """How many elements it has."""
        return functools.reduce(functools.partial(combined, "*"), self.lengths or [literal(1)])

    def position_of(self, axis: int) -> int:
        """Where it is in the caller's shape. After a starred axis, that counts from the end."""
        return axis - len(self.lengths) * (self.star is not None and axis > self.star)

    def __str__(self) -> str:
        axes = [f"*{x.text}" if k == self.star else x.text for k, x in enumerate(self.lengths)]
        return self.name if self.axes is None else f"{self.name}[{', '.join(axes)}]"


class Definition(NamedTuple):
    """One `name = length` after `where`."""

    name: str
    start: int
    length: Length
