"""Runs a plan from Python."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from .._dtypes import INT64, DType
from .._errors import ArgumentValueError, OperatorError, about
from .._memory.protocol import Array, Description, Device, Shape
from .._source.signature import Form, Type
from .lengths import Lengths
from .plan import Allocation, Buffer, Copy, Fill, Launch, Number, Operand, Plan, Step
from .remembered import remembered
from .scalars import fitted
from .shapes import Length


class Allocating(Protocol):
    """What a runner needs of a framework's adapter."""

    def allocator(self, description: Description, is_zeroed: bool) -> Callable[[], Array]: ...
    def describe(self, array: Array) -> Description: ...
    def empty(self, description: Description) -> Array: ...
    def assign(self, target: Array, value: Array) -> None: ...
    def to_numpy(self, array: Array) -> Array: ...


class _Frame:
    """Gives each operand of a plan its place in the one list that a run keeps.

    That list has the arrays and the numbers that the run is given, and then the plan's `own`
    operands: its new arrays, its lengths and its constants.
    """

    def __init__(self, plan: Plan) -> None:
        self._first_number = len(plan.arguments)
        self._first_own = self._first_number + plan.number_count
        self._places = {x.name: k for k, x in enumerate(plan.arguments) if x}
        self.own: list[Operand] = []
        self.allocated = [self._place(None) for _ in plan.allocations]
        self._places |= zip((x.buffer.name for x in plan.allocations), self.allocated, strict=True)
        operands = [x.arguments if isinstance(x, Launch) else x for x in plan.steps]
        self.pickers = [picker([*map(self._place, x)]) for x in operands]
        self.results = picker([*map(self._place, (*plan.results, *plan.counters))])

    def _place(self, operand: Operand) -> int:
        if isinstance(operand, Buffer):
            return self._places[operand.name]
        if isinstance(operand, Number):
            return self._first_number + operand.position
        self.own.append(operand)
        return self._first_own + len(self.own) - 1


class Runner:
    """A plan for arrays of certain shapes, with every length worked out."""

    def __init__(self, plan: Plan, lengths: Lengths, adapter: Allocating, device: Device) -> None:
        """An error from this has no subject: the caller puts the operator's name in front."""
        self.plan, self.lengths, self.adapter, self.device = plan, lengths, adapter, device
        frame, values = remembered(_Frame, plan), lengths.values
        self._own = [x.value(values) if type(x) is Length else x for x in frame.own]
        allocators = map(self._allocator, plan.allocations)
        self._allocators = [*zip(frame.allocated, allocators, strict=True)]
        self._steps = [*zip(map(self._function, plan.steps), frame.pickers, strict=True)]
        self._results = frame.results

    def run(self, numbers: Sequence[Any], arrays: Sequence[Array]) -> Sequence[Array]:
        """Takes an item for each of the plan's numbers and arguments, and returns its results."""
        frame = [*arrays, *numbers, *self._own]
        for place, allocate in self._allocators:
            frame[place] = allocate()
        for function, pick in self._steps:
            function(*pick(frame))
        return self._results(frame)

    def given(self, numbers: Sequence[Any]) -> Runner:
        """The runner for these numbers, whose `lengths` has all that the plan needs."""
        return self

    def describe(self, buffer: Buffer) -> Description:
        return Description(buffer.dtype, self.lengths.shape_of(buffer.shape), self.device)

    def templates(self, launch: Launch) -> dict[str, Any]:
        """The keywords that choose the kernel's template arguments."""
        templates = {}
        for template in launch.kernel._signature.templates:
            x = launch.templates.get(template.name)
            if type(x) is Length:
                templates[template.name] = self._fitted(x, template.value_type, template.name)
            elif x is not None:  # The native launcher knows a dtype by its name.
                templates[template.name] = x.name if isinstance(x, DType) else x
        return templates

    def _allocator(self, allocation: Allocation) -> Callable[[], Array]:
        buffer, zeroed_unless = allocation
        _, shape, _ = description = self.describe(buffer)
        if math.prod(filter(None, shape)) * buffer.dtype.numpy.itemsize > INT64.highest:
            raise ArgumentValueError(f"'{buffer.name}' would be too large, with shape {shape}.")
        return self.adapter.allocator(description, zeroed_unless.value(self.lengths.values) == 0)

    def _function(self, step: Step) -> Callable[..., Any]:
        """It does the step, given the step's operands."""
        if isinstance(step, Launch):
            return self._launcher(step)
        if isinstance(step, Copy):
            return self.adapter.assign
        if isinstance(step, Fill):
            return lambda target, value: self.adapter.assign(target, np.array(value))
        return functools.partial(_require_zeros, self.adapter)

    def _launcher(self, launch: Launch) -> Callable[..., Any]:
        signature, lengths = launch.kernel._signature, self.lengths
        merged = []
        given = zip(signature.parameters, launch.arguments, strict=True)
        for k, (parameter, x) in enumerate(given):
            if type(x) is Length and parameter.type.dtype is not INT64:
                self._fitted(x, parameter.type, parameter.name)
            elif parameter.type.form is Form.VIEW and lengths.has_merged_axes(x.shape):
                merged.append((k, lengths.merged_shape_of(x.shape)))
        function: Callable[..., Any] = launch.kernel._for_plans
        if templates := self.templates(launch):
            function = functools.partial(function, **templates)
        if merged:
            function = functools.partial(_with_merged_axes, function, self.adapter, merged)
        return function

    def _fitted(self, length: Length, kind: Type | None, name: str) -> Any:
        """The length's value, which must fit the type of the kernel's parameter."""
        value = length.value(self.lengths.values)
        if kind and kind.dtype and not kind.dtype.lowest <= value <= kind.dtype.highest:
            with about(f"the kernel's `{kind} {name}`"):
                fitted(value, kind.dtype)
        return value


def picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """A quick function that gives the items at these places of a sequence."""
    if len(places) > 1:
        return operator.itemgetter(*places)
    # Given one place, itemgetter would return that item by itself.
    return operator.itemgetter(slice(places[0], places[0] + 1 or None) if places else slice(0))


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
