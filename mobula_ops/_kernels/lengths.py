"""Works out the lengths of one call from its inputs' shapes, and checks that they all agree.

A length may be a tracer's symbolic integer. The messages here have no subject: the caller puts the
operator's name in front.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._dtypes import INT64
from .._errors import ArgumentValueError
from .._memory.protocol import Shape
from .shapes import ArrayShape, Definition, Length


class Checks(NamedTuple):
    """How the named lengths follow from the inputs' shapes, and what those shapes must be."""

    inputs: Sequence[ArrayShape]
    definitions: Sequence[Definition]
    # The lengths that the operator's parameters give, and those to use if no input gives them.
    parameters: Mapping[str, Any]
    fallbacks: Mapping[str, int]

    def settle(self, shapes: Sequence[Shape | None]) -> Lengths:
        """Takes a shape for each of the first inputs, or None for one that is absent."""
        lengths = Lengths(self.definitions, self.parameters)
        pairs = zip(self.inputs, shapes, strict=False)
        inputs = [(array, tuple(shape)) for array, shape in pairs if shape is not None]
        for array, shape in inputs:
            lengths.read_star(array, shape)
        for array, shape in inputs:
            lengths.read_axes(array, shape)
        lengths.values = {**self.fallbacks, **lengths.values}
        for name, _, length in self.definitions:
            lengths.define(name, length)
        for array, shape in inputs:
            lengths.check(array, shape)
        return lengths


class Lengths:
    """The named lengths that are known so far."""

    def __init__(
        self,
        definitions: Sequence[Definition],
        values: Mapping[str, Any],
        starred: Mapping[str, Shape] | None = None,
    ) -> None:
        self._defined = {definition.name for definition in definitions}
        # The axes that each starred name stands for. Its value is their product.
        self._starred = dict(starred or {})
        self.values = {**values, **{name: math.prod(x) for name, x in self._starred.items()}}
        # For each name, the input that gave it.
        self._sources: dict[str, str] = {}

    def with_value(self, name: str, value: int) -> Lengths:
        lengths = copy.copy(self)
        lengths.values = {**self.values, name: value}
        return lengths

    def read_star(self, array: ArrayShape, shape: Shape) -> None:
        count = len(array.lengths)
        if len(shape) != count if array.star is None else len(shape) < count - 1:
            needed = count if array.star is None else f"{count - 1} or more"
            raise ArgumentValueError(
                f"'{array.name}' has the shape {shape}, but {array} needs rank {needed}."
            )
        if array.star is None:
            return
        name, axes = array.lengths[array.star].text, shape[array.star :][: len(shape) - count + 1]
        if name not in self._starred:
            self._starred[name], self._sources[name] = axes, array.name
            self.values[name] = math.prod(axes)
        elif len(axes) != len(known := self._starred[name]):
            raise ArgumentValueError(
                f"'{array.name}' has the axes {axes} for *{name}, but *{name} is {known} (set by "
                f"'{self._sources[name]}')."
            )

    def read_axes(self, array: ArrayShape, shape: Shape) -> None:
        for axis, length in zip(self._spread(array), shape, strict=True):
            name = axis.text if isinstance(axis, Length) and axis.is_name else None
            if name and name not in self.values and name not in self._defined:
                self.values[name], self._sources[name] = length, array.name

    def define(self, name: str, length: Length) -> None:
        self.values[name] = self._computed(length, f"'{name}'")

    def shape_of(self, array: ArrayShape) -> Shape:
        """The array's shape as the caller sees it."""
        return tuple(
            self._computed(axis, f"axis {k} of '{array.name}'")
            if isinstance(axis, Length)
            else axis
            for k, axis in enumerate(self._spread(array))
        )

    def has_merged_axes(self, array: ArrayShape) -> bool:
        """Whether it has a starred name that does not stand for exactly one axis."""
        return len(self._spread(array)) != len(array.lengths)

    def merged_shape_of(self, array: ArrayShape) -> Shape:
        """The array's shape as the kernel sees it, with one axis for a starred name."""
        return tuple(axis.value(self.values) for axis in array.lengths)

    def _spread(self, array: ArrayShape) -> list[Any]:
        """The array's axes, with the lengths that a starred name stands for in its place."""
        axes: list[Any] = [*array.lengths]
        if array.star is not None:
            axes[array.star : array.star + 1] = self._starred[axes[array.star].text]
        return axes

    def check(self, array: ArrayShape, shape: Shape) -> None:
        triples = zip(self._spread(array), shape, self.shape_of(array), strict=True)
        for k, (axis, found, expected) in enumerate(triples):
            if found == expected:
                continue
            if not isinstance(axis, Length):
                name = array.lengths[array.star or 0].text
                reason = f"*{name} is {self._starred[name]} (set by '{self._sources[name]}')"
            elif axis.text in self._sources:
                reason = f"{axis.text} is {expected} (set by '{self._sources[axis.text]}')"
            elif axis.text.isdecimal():
                reason = f"{array} needs {expected}"
            else:
                reason = f"{axis.text} is {expected}{self._ingredients(axis)}"
            raise ArgumentValueError(
                f"'{array.name}' has length {found} on axis {k}, but {reason}."
            )

    def _computed(self, length: Length, subject: str) -> Any:
        try:
            value = length.value(self.values)
        except ZeroDivisionError:
            fault = "divides by zero"
        else:
            if value < 0:
                fault = f"is {value}, but a length cannot be negative"
            elif type(value) is int and value > INT64.highest:
                fault = f"is {value}, which is too large for a length"
            else:
                return value
        raise ArgumentValueError(
            f"{subject} is given by {length.text}{self._ingredients(length)}. That {fault}."
        )

    def _ingredients(self, length: Length) -> str:
        names = dict.fromkeys(x.text for x in length.names() if x is not length)
        listed = ", ".join(f"{name} = {self.values[name]}" for name in names)
        return f", where {listed}" if names else ""
