"""The base of adapters whose operators run on NumPy views of the framework's arrays."""

from __future__ import annotations

import abc
import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mobula_ops._errors import ArgumentTypeError, ArgumentValueError, about
from mobula_ops._memory.protocol import Array, Description, Shape
from mobula_ops._operators import in_place
from mobula_ops._operators.arguments import describe_input
from mobula_ops._operators.call import Call
from mobula_ops._operators.frameworks import FrameworkAdapter, Program, adapter_for
from mobula_ops._operators.nested import replaced, spread
from mobula_ops._operators.record import Arrays, Flags, Parameters, Record
from mobula_ops._operators.tape import run_on_tape
from mobula_ops.glue.numpy_adapter import ADAPTER as NUMPY


class Step:
    """One call of an operator, on NumPy arrays. Its lists leave out the inputs that are absent."""

    def __init__(self, record: Record, parameters: Parameters, is_present: Flags) -> None:
        self.name = record.name
        self._record, self._parameters, self._is_present = record, parameters, is_present

    def forward(self, inputs: Arrays, *, keep: bool = True) -> list[Array]:
        """Gives the outputs. With `keep`, it also copies the arrays that backward needs."""
        arrays = self._spread(inputs)
        with naming_writes(self.name):
            if not keep:
                return [*NUMPY.apply(self._record, arrays, self._parameters)]
            outputs, self._tape = run_on_tape(Call(self._record, NUMPY, self._parameters), arrays)
        return outputs

    def backward(self, gradients: Arrays, wanted: Flags) -> list[Array | None]:
        """Gives the gradients of the wanted floating-point inputs. A None stands for zeros."""
        pairs = zip(self._tape.call.inputs, self._spread(wanted), strict=True)
        chosen = [bool(x and x.dtype.is_float and is_wanted) for x, is_wanted in pairs]
        call = self._tape.call
        if not (any(chosen) and any(y.dtype.is_float for y in call.outputs[: call.visible])):
            return [None] * len(wanted)
        results = self._tape.backward(gradients, chosen)
        return [*itertools.compress(results, self._is_present)]

    def _again(self) -> Step:
        return Step(self._record, self._parameters, self._is_present)

    def _spread(self, values: Sequence[Any]) -> list[Any]:
        return spread(values, self._is_present)


class HostAdapter(FrameworkAdapter):
    """Derive from it, set `name` and `array_type`, and write `view` and `wrap`.

    Write `record` too for a framework with an autograd, and `pull_back` to have that checked.
    """

    module = np
    has_strides = False
    takes_numpy = True

    @abc.abstractmethod
    def view(self, array: Array) -> Array:
        """A NumPy array of the same memory. It must be read-only unless kernels may write to it."""

    @abc.abstractmethod
    def wrap(self, values: Array) -> Array:
        """The framework's array for a NumPy array, which nothing else refers to."""

    def record(self, step: Step, inputs: Arrays) -> Arrays:
        """Runs the step, tells the framework's autograd of it, and gives the outputs."""
        return [*map(self.wrap, step.forward([*map(self.view, inputs)], keep=False))]

    def pull_back(self, function: Program, inputs: Arrays, gradients: Arrays) -> Arrays | None:
        """The inputs' gradients by the framework's autograd, given those of function's results."""
        return None

    def describe(self, array: Array) -> Description:
        return NUMPY.describe(self._values(array))

    def address(self, array: Array, writes: bool) -> int:
        values = self._values(array)
        if writes and not values.flags.writeable:
            raise ArgumentValueError(
                f"is a {self.name} array that must not be changed, but the kernel may write to it. "
                "Pass a NumPy array, declare an input const, or wrap the kernel in an operator."
            )
        return NUMPY.address(values, writes)

    def for_kernel(self, array: Array, writes: bool) -> Array:
        values = self._values(array)
        if writes:
            self.address(values, writes)
        return values

    def strides(self, array: Array) -> Shape | None:
        return NUMPY.strides(self._values(array))

    def copy(self, array: Array) -> Array:
        return self.wrap(NUMPY.copy(self._values(array)))

    def assign(self, target: Array, value: Array) -> None:
        self.address(target, writes=True)
        NUMPY.assign(self._values(target), self._values(value))

    def empty(self, description: Description) -> Array:
        return self.zeros(description)

    def converted(self, value: Array, description: Description) -> Array:
        array = self.wrap(NUMPY.converted(self._values(value), description))
        if self.describe(array).dtype is not description.dtype:
            raise ArgumentTypeError(f"{self.name} has no arrays of {description.dtype}.")
        return array

    def to_numpy(self, array: Array) -> Array:
        return NUMPY.to_numpy(self._values(array))

    def apply(self, record: Record, inputs: Arrays, parameters: Parameters) -> Arrays:
        with about(f"{record.name}(): a parameter"):
            args, kwargs = replaced([*parameters], self.array_type, self._constant, record.parts_of)
        for k, x in enumerate(inputs):
            if x is not None:
                describe_input(record, NUMPY if adapter_for(type(x)) is NUMPY else self, k, x)
        for k in record.written(inputs):
            with about(f"{record.name}(): input '{record.input(k).name}'"):
                if isinstance(inputs[k], np.ndarray):
                    raise ArgumentTypeError(f"is written in place, so must be a {self.name} array.")
        step = Step(record, Parameters(args, kwargs), [x is not None for x in inputs])
        given = (x for x in inputs if x is not None)
        outputs = self.record(
            step, [self.wrap(x.copy()) if isinstance(x, np.ndarray) else x for x in given]
        )
        return in_place.with_aliases(record, inputs, outputs)

    def accumulate(self, function: Program, inputs: Arrays, dy: Arrays, passes: int) -> Any:
        def repeated(*varied: Array) -> list[Array]:
            return [y for _ in range(passes) for y in function(*varied)]

        found = self.pull_back(repeated, inputs, conjugated(dy) * passes)
        return found and conjugated(found)

    def _constant(self, array: Array) -> Array:
        """The view of a parameter, which gets no gradient."""
        return self.view(array)

    def _values(self, array: Array) -> Array:
        is_numpy = isinstance(array, np.ndarray | np.generic)
        return np.asarray(array) if is_numpy else self.view(array)


@contextlib.contextmanager
def naming_writes(name: str) -> Iterator[None]:
    """Adds the operator's name to the error of a forward that writes to a read-only view."""
    try:
        yield
    except ValueError as error:
        if "read-only" not in str(error):
            raise
        raise ArgumentValueError(
            f"{name}.forward may not write to this framework's arrays: {error}"
        ) from error


def narrowed(values: Array, name: str) -> Array:
    """Converts 64-bit values for a framework without them. Integers must fit in 32 bits."""
    if values.real.itemsize < 8:
        return values
    result = values.astype(f"{values.dtype.kind}{values.itemsize // 2}")
    if values.dtype.kind not in "fc" and (result != values).any():
        raise ArgumentValueError(f"A result does not fit {result.dtype}, which {name} gives it.")
    return result


def conjugated(gradients: Arrays) -> list[Array]:
    """JAX's and autograd's complex gradients are the conjugates of those that backward has."""
    return [
        g.conj() if getattr(getattr(g, "dtype", None), "kind", "") == "c" else g for g in gradients
    ]
