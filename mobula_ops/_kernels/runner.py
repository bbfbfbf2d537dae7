"""Runs a plan from Python."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from .._dtypes import INT64, DType
from .._errors import ArgumentValueError, OperatorError, about
from .._memory.protocol import Array, Description, Device, Shape
from .._source.signature import Form, Type
from .lengths import Lengths
from .plan import Buffer, Copy, Launch, Number, Operand, Plan, Step
from .scalars import fitted
from .shapes import Length

# Takes some items from a frame.
_Picker = Callable[[list[Any]], Sequence[Any]]


class Allocating(Protocol):
    """What a runner needs of a framework's adapter."""

    def allocator(self, description: Description, is_zeroed: bool) -> Callable[[], Array]: ...
    def describe(self, array: Array) -> Description: ...
    def empty(self, description: Description) -> Array: ...
    def assign(self, target: Array, value: Array) -> None: ...
    def to_numpy(self, array: Array) -> Array: ...


class Runner:
    """A plan for arrays of certain shapes, with every length worked out.

    A run lists all its operands in a *frame*: the arrays and the numbers that it is given, and then
    the new arrays and the constants. Each step picks its own from there.
    """

    def __init__(self, plan: Plan, lengths: Lengths, adapter: Allocating, device: Device) -> None:
        """An error from this has no subject: the caller puts the operator's name in front."""
        self.plan, self.lengths, self.adapter, self.device = plan, lengths, adapter, device
        self._first_own = len(plan.arguments) + plan.number_count
        self._places = {x.name: k for k, x in enumerate(plan.arguments) if x}
        self._own: list[Any] = []
        self._allocators = []
        for buffer, zeroed_unless in plan.allocations:
            _, shape, _ = description = self.describe(buffer)
            if math.prod(filter(None, shape)) * buffer.dtype.numpy.itemsize > INT64.highest:
                raise ArgumentValueError(f"'{buffer.name}' would be too large, with shape {shape}.")
            place = self._places[buffer.name] = self._place(None)
            is_zeroed = zeroed_unless.value(lengths.values) == 0
            self._allocators.append((place, adapter.allocator(description, is_zeroed)))
        self._steps = [*map(self._prepared, plan.steps)]
        self._results = self._picker(plan.results)

    def run(self, numbers: Sequence[Any], arrays: Sequence[Array]) -> Sequence[Array]:
        """Takes an item for each of the plan's numbers and arguments, and returns its results."""
        frame = [*arrays, *numbers, *self._own]
        for place, allocate in self._allocators:
            frame[place] = allocate()
        for function, pick in self._steps:
            function(*pick(frame))
        return self._results(frame)

    def describe(self, buffer: Buffer) -> Description:
        return Description(buffer.dtype, self.lengths.shape_of(buffer.shape), self.device)

    def _prepared(self, step: Step) -> tuple[Callable[..., Any], _Picker]:
        """The function that does a step, and the one that picks its arguments."""
        if isinstance(step, Launch):
            return self._launcher(step)
        if isinstance(step, Copy):
            return self.adapter.assign, self._picker(step)
        return functools.partial(_require_zeros, self.adapter), self._picker(step)

    def _launcher(self, launch: Launch) -> tuple[Callable[..., Any], _Picker]:
        signature, lengths = launch.kernel._signature, self.lengths
        arguments, merged = [*launch.arguments], []
        for k, (parameter, x) in enumerate(zip(signature.parameters, arguments, strict=True)):
            if type(x) is Length:
                arguments[k] = self._value(x, parameter.type, parameter.name)
            elif parameter.type.form is Form.VIEW and lengths.has_merged_axes(x.shape):
                merged.append((k, lengths.merged_shape_of(x.shape)))
        templates = {}
        for template in signature.templates:
            x = launch.templates.get(template.name)
            if type(x) is Length:
                templates[template.name] = self._value(x, template.value_type, template.name)
            elif x is not None:  # The native launcher knows a dtype by its name.
                templates[template.name] = x.name if isinstance(x, DType) else x
        function: Callable[..., Any] = launch.kernel
        if templates:
            function = functools.partial(function, **templates)
        if merged:
            function = functools.partial(_with_merged_axes, function, self.adapter, merged)
        return function, self._picker(arguments)

    def _value(self, length: Length, kind: Type | None, name: str) -> Any:
        value = length.value(self.lengths.values)
        if kind and kind.dtype and not kind.dtype.lowest <= value <= kind.dtype.highest:
            with about(f"the kernel's `{kind} {name}`"):
                fitted(value, kind.dtype)
        return value

    def _picker(self, operands: Sequence[Operand]) -> _Picker:
        places = [*map(self._place, operands)]
        if len(places) > 1:
            return operator.itemgetter(*places)
        # Given one place, itemgetter would return that item by itself.
        return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))

    def _place(self, operand: Operand) -> int:
        if type(operand) is Buffer:
            return self._places[operand.shape.name]
        if type(operand) is Number:
            return len(self.plan.arguments) + operand.position
        self._own.append(operand)
        return self._first_own + len(self._own) - 1


def _require_zeros(adapter: Allocating, array: Array, message: str) -> None:
    if adapter.to_numpy(array).any():
        raise OperatorError(message)


def _with_merged_axes(
    kernel: Callable[..., Any], adapter: Allocating, merged: list[tuple[int, Shape]], *given: Any
) -> None:
    arguments = [*given]
    for k, shape in merged:
        if 0 in shape:  # MXNet's reshape gives a length of 0 another meaning.
            arguments[k] = adapter.empty(adapter.describe(given[k])._replace(shape=shape))
        else:
            arguments[k] = given[k].reshape(shape)
    kernel(*arguments)
