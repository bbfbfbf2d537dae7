"""The base of adapters whose operators run on NumPy views of the framework's arrays."""

from __future__ import annotations

import abc
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mobula_ops._dtypes import numpy_storage
from mobula_ops._errors import ArgumentTypeError, ArgumentValueError, MobulaError, restated
from mobula_ops._operators.call import Call
from mobula_ops._operators.definition import Definition
from mobula_ops._operators.numpy_gradients import Tape
from mobula_ops._operators.parameters import Parameters
from mobula_ops._operators.state import replaced
from mobula_ops.glue.numpy_adapter import ADAPTER as NUMPY
from mobula_ops.glue.protocol import Adapter, Array, Description, Seed, Shape, spread
from mobula_ops.glue.registry import adapter_of


class Step:
    """One call of an operator, on NumPy arrays. Its lists leave out the inputs that are absent."""

    def __init__(
        self, definition: Definition, parameters: Parameters, is_present: Sequence[bool]
    ) -> None:
        self.name = definition.name
        self._definition, self._parameters, self._is_present = definition, parameters, is_present
        self._lock = threading.Lock()

    def forward(self, inputs: Sequence[Array], *, keep: bool = True) -> list[Array]:
        """The outputs. With `keep`, it copies what the operator saves, and nothing else."""
        arrays = self._spread(inputs)
        if not keep:
            return [*NUMPY.apply(self._definition, arrays, self._parameters)]
        self._tape = Tape(Call(self._definition, NUMPY, self._parameters), arrays)
        results, self._tape.results = self._tape.results, []
        return results

    def backward(
        self, gradients: Sequence[Array | None], wanted: Sequence[bool]
    ) -> list[Array | None]:
        """From the outputs' gradients, where None is zeros, those of the wanted float inputs."""
        pairs = zip(self._tape.call.inputs, self._spread(wanted), strict=True)
        chosen = [bool(x and x.dtype.is_float and is_wanted) for x, is_wanted in pairs]
        call = self._tape.call
        if not (any(chosen) and any(y.dtype.is_float for y in call.outputs[: call.visible])):
            return [None] * len(wanted)
        with self._lock:
            results = self._tape.backward(gradients, chosen)
        return [*itertools.compress(results, self._is_present)]

    def _again(self) -> Step:
        return Step(self._definition, self._parameters, self._is_present)

    def _spread(self, values: Sequence[Any]) -> list[Any]:
        return spread(values, self._is_present)


class HostAdapter(Adapter):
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

    def record(self, step: Step, inputs: Sequence[Array]) -> Sequence[Array]:
        """Runs the step, tells the framework's autograd of it, and gives the outputs."""
        return [*map(self.wrap, step.forward([*map(self.view, inputs)], keep=False))]

    def pull_back(
        self,
        function: Callable[..., Sequence[Array]],
        inputs: Sequence[Array],
        gradients: Sequence[Array],
    ) -> Sequence[Array] | None:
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

    def zeros(self, description: Description) -> Array:
        return self.converted(np.zeros(()), description)

    def converted(self, value: Array, description: Description) -> Array:
        array = self.wrap(NUMPY.converted(self._values(value), description))
        if self.describe(array).dtype is not description.dtype:
            raise ArgumentTypeError(f"{self.name} has no arrays of {description.dtype}.")
        return array

    def matmul(self, a: Array, b: Array) -> Array:
        return a @ b

    def to_numpy(self, array: Array) -> Array:
        return NUMPY.to_numpy(self._values(array))

    def owns_memory(self, array: Array, is_buffer: bool) -> bool:
        return False

    def apply(
        self, definition: Definition, inputs: Sequence[Array | None], parameters: Parameters
    ) -> Sequence[Array]:
        try:
            subject = "a parameter"
            args, kwargs = replaced([*parameters], self.array_type, self._constant)
            for k, x in enumerate(inputs):
                subject = f"input '{definition.input_name(k)}'"
                if x is not None:
                    self._check(x)
        except MobulaError as error:
            raise restated(error, f"{definition.name}(): {subject}") from None
        step = Step(definition, Parameters(args, kwargs), [x is not None for x in inputs])
        given = (x for x in inputs if x is not None)
        return self.record(
            step, [self.wrap(x.copy()) if isinstance(x, np.ndarray) else x for x in given]
        )

    def differentiate(
        self,
        definition: Definition,
        inputs: Sequence[Any],
        parameters: Parameters,
        wanted: Sequence[bool],
        seed: Seed,
        passes: int,
    ) -> tuple[Sequence[Array], Sequence[Array | None]]:
        outputs = self.apply(definition, inputs, parameters)
        floats = [k for k, y in enumerate(outputs) if self.describe(y).dtype.is_float]
        if not (floats and any(wanted)):
            return outputs, []

        def repeated(*varied: Array) -> list[Array]:
            pairs = zip(spread(varied, wanted), inputs, strict=True)
            given = [fixed if x is None else x for x, fixed in pairs]
            runs = [self.apply(definition, given, parameters) for _ in range(passes)]
            return [run[k] for run in runs for k in floats]

        gradients = self.seeds(outputs, seed)[1] * passes
        found = self.pull_back(repeated, [*itertools.compress(inputs, wanted)], gradients)
        return outputs, [] if found is None else spread(found, wanted)

    def _constant(self, array: Array) -> Array:
        """The view of a parameter, which gets no gradient."""
        return self.view(array)

    def _check(self, array: Array) -> None:
        if (other := adapter_of(array)) not in (self, NUMPY):
            raise ArgumentTypeError(
                f"is a {other.name} array, but this call is on {self.name}. Convert it."
            )
        other.describe(array)

    def _values(self, array: Array) -> Array:
        is_numpy = isinstance(array, np.ndarray | np.generic)
        return np.asarray(array) if is_numpy else self.view(array)


def narrowed(values: Array, name: str) -> Array:
    """For a framework with no 64-bit types. Floats are rounded, but integers must fit."""
    if values.dtype.itemsize < 8:
        return values
    result = values.astype(f"{values.dtype.kind}4")
    if values.dtype.kind != "f" and (result != values).any():
        raise ArgumentValueError(f"A result does not fit {result.dtype}, which {name} gives it.")
    return result


def placeholder(description: Description) -> Array:
    """A NumPy array of that shape and dtype, which takes no memory."""
    return np.broadcast_to(np.zeros((), numpy_storage(description.dtype)), description.shape)
