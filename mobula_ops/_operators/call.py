"""One application of an operator: its own instance, its forward, and later its backward."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from .. import config
from .._debug import unwritten
from .._errors import (
    ArgumentTypeError,
    ArgumentValueError,
    MobulaError,
    OperatorError,
    restated,
    warn,
)
from ..glue.protocol import CPU, Adapter, Array, Description, Unavailable
from ..glue.registry import adapter_of
from .buffers import Buffers
from .definition import Definition, Parameters
from .inference import infer_outputs
from .members import Frame
from .state import is_same, leaves, replaced

Saved = Callable[[], Sequence[Array | None]]


class Call:
    """It holds no input or output. The adapter keeps those, in the way that its autograd needs."""

    def __init__(
        self,
        definition: Definition,
        adapter: Adapter,
        parameters: Parameters,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = definition.name
        self.inputs: list[Description | None] = []
        self.outputs: list[Description] = []
        self.definition = definition
        self.adapter = adapter
        self.parameters = parameters
        self._before_forward: dict[str, Any] = {}
        self._frame = Frame(self.name, adapter, {})
        self.instance = definition.instance_class.__new__(definition.instance_class)
        self.instance._mobula_frame = self._frame
        definition.initialise(self.instance, parameters)
        for name, value in (attributes or {}).items():
            setattr(self.instance, name, value)

    @property
    def visible(self) -> int:
        return len(self.outputs) - self.definition.hidden_outputs

    def prepare(self, inputs: Sequence[Array | None]) -> None:
        """Checks the inputs, and works out what the outputs will be."""
        self.inputs = [None if x is None else self._describe(k, x) for k, x in enumerate(inputs)]
        devices = {x.device: k for k, x in enumerate(self.inputs) if x}
        if len(devices) > 1:
            places = (f"'{self.definition.input_name(k)}' is on {d}" for d, k in devices.items())
            raise ArgumentValueError(f"{self.name}(): {' and '.join(places)}. Move them together.")
        if not devices:
            arrays = (array for _, array in self.array_parameters())
            devices = {self.adapter.describe(array).device: 0 for array in arrays}
        device = next(iter(devices), CPU)
        self.outputs = infer_outputs(self.definition, self.instance, self.inputs, device)

    def forward(self, inputs: Sequence[Array | None]) -> list[Array]:
        """All outputs, the hidden ones last."""
        if config.DEBUG:
            labels = _output_labels(self.name, len(self.outputs))
            return unwritten.checked(self.adapter, labels, lambda: self._forward(inputs))
        return self._forward(inputs)

    def _forward(self, inputs: Sequence[Array | None]) -> list[Array]:
        count, device = len(self.outputs), self.outputs[0].device
        buffers = Buffers(self.adapter, self.outputs, _output_labels(self.name, count))
        self._before_forward = dict(vars(self.instance))
        given, req = list(inputs), ["write"] * max(len(inputs), count)
        self._frame.lists = {
            "X": lambda: given,
            "Y": buffers,
            "req": lambda: req,
            "device": lambda: device,
        }
        try:
            arguments = self.definition.forward_arguments(inputs)
            returned = buffers.offer(self.instance.forward(*arguments))
        finally:
            self._frame.lists = {}
        if returned > count:
            raise OperatorError(
                f"{self.name}.forward returned {returned} values, but infer_shape declares {count}."
            )
        results = buffers.results([True] * count)
        for k, description in enumerate(self.outputs):
            if results[k] is None and (0 not in description.shape or None in description.shape):
                raise OperatorError(
                    f"{self.name}.forward neither wrote to self.Y[{k}] nor returned that output."
                )
        outputs = [buffers[k] if y is None else y for k, y in enumerate(results)]
        self.settle_shapes(outputs)
        return outputs

    def settle_shapes(self, arrays: Sequence[Array]) -> None:
        """Takes the lengths that depend on the data from the outputs, or from their gradients."""
        for k, (declared, array) in enumerate(zip(self.outputs, arrays, strict=False)):
            if None in declared.shape:
                self.outputs[k] = declared._replace(shape=tuple(array.shape))

    def backward(
        self,
        gradients: Sequence[Array | None],
        wanted: Sequence[bool],
        saved_inputs: Saved,
        saved_outputs: Saved,
    ) -> list[Array | None]:
        """A gradient for each wanted input. A None among `gradients` stands for zeros."""
        definition = self.definition
        if not definition.has_backward:
            raise OperatorError(f"{self.name} has no backward method, so it gives no gradient.")
        labels = [
            f"{self.name}: the gradient of '{definition.input_name(k)}'" for k in range(len(wanted))
        ]
        run = functools.partial(
            self._backward, gradients, wanted, labels, saved_inputs, saved_outputs
        )
        return unwritten.checked(self.adapter, labels, run) if config.DEBUG else run()

    def _backward(
        self,
        gradients: Sequence[Array | None],
        wanted: Sequence[bool],
        labels: Sequence[str],
        saved_inputs: Saved,
        saved_outputs: Saved,
    ) -> list[Array | None]:
        definition, adapter = self.definition, self.adapter
        dy = [
            adapter.zeros(output) if gradient is None else adapter.direct(gradient)
            for gradient, output in zip(gradients, self.outputs, strict=False)
        ]
        buffers = Buffers(adapter, self.inputs, labels)
        req = ["write" if is_wanted else "null" for is_wanted in wanted]
        self._frame.lists = {
            "X": once(lambda: self._restored_inputs(saved_inputs())),
            "Y": once(lambda: self._restored_outputs(saved_outputs())),
            "dX": buffers,
            "dY": lambda: dy,
            "device": lambda: self.outputs[0].device,
            "req": lambda: req,
        }
        takes_gradients = definition.takes_gradients
        try:
            returned = buffers.offer(self.instance.backward(*(dy if takes_gradients else ())))
        except TypeError:
            if takes_gradients and (reason := definition.mismatch("backward", dy, {})):
                raise OperatorError(
                    f"{self.name}.backward must take {len(dy)} gradients, one for each output: "
                    f"{reason}."
                ) from None
            raise
        finally:
            self._frame.lists = {}
        if returned > definition.most_inputs:
            warn(
                f"{self.name}.backward returned {returned} gradients, more than forward has inputs."
            )
        results = buffers.results(wanted)
        if not takes_gradients and any(wanted) and all(result is None for result in results):
            raise OperatorError(f"{self.name} is forward-only: its backward gives no gradient.")
        return [
            adapter.zeros(x) if result is None and is_wanted and x else result
            for result, is_wanted, x in zip(results, wanted, self.inputs, strict=True)
        ]

    def array_parameters(self) -> Iterator[tuple[str, Array]]:
        kind, parameters = self.adapter.array_type, self.parameters
        if any(isinstance(leaf, kind) for leaf in leaves([parameters.args, parameters.kwargs])):
            for name, value in self.definition.named(parameters):
                yield from ((name, leaf) for leaf in leaves(value) if isinstance(leaf, kind))

    def state_arrays(self) -> list[Array]:
        """The framework's arrays among the instance's attributes."""
        found = (leaf for value in vars(self.instance).values() for leaf in leaves(value))
        return [leaf for leaf in found if isinstance(leaf, self.adapter.array_type)]

    def replace_state_arrays(
        self, replace: Callable[[str, Array], Any], *, spares_parameters: bool = False
    ) -> None:
        """Calls `replace(attribute's name, array)` on each, and keeps what it returns."""
        state, parameters = vars(self.instance), self.parameters
        spared = (*parameters.args, *parameters.kwargs.values()) if spares_parameters else ()
        for name, value in state.items():
            if not any(value is parameter for parameter in spared):
                kind = self.adapter.array_type
                state[name] = replaced(value, kind, functools.partial(replace, name))

    def renewed(self, adapter: Adapter) -> Call:
        """The same call with a new instance, on which forward has not run."""
        call = Call(self.definition, adapter, self.parameters)
        call.inputs = self.inputs
        infer_outputs(self.definition, call.instance, self.inputs, CPU)
        call.outputs = self.outputs
        return call

    def left_state(self, unused: Call) -> dict[str, Any]:
        """What forward has set, or has changed from how it is in a like call that is unused."""
        initial, before = vars(unused.instance), self._before_forward
        return {
            name: value
            for name, value in vars(self.instance).items()
            if value is not self.adapter.module
            and not (
                name in initial and before.get(name) is value and is_same(value, initial[name])
            )
        }

    def _describe(self, index: int, array: Array) -> Description:
        try:
            adapter = adapter_of(array)
            if not isinstance(array, self.adapter.array_type):
                raise ArgumentTypeError(
                    f"is a {adapter.name} array, but this call is on {self.adapter.name}. "
                    "Convert it."
                )
            return self.adapter.describe(array)
        except MobulaError as error:
            subject = f"{self.name}(): input '{self.definition.input_name(index)}'"
            raise restated(error, subject) from None

    def _restored_inputs(self, saved: Sequence[Array | None]) -> list[Any]:
        restored = list(saved)
        for k, described in enumerate(self.inputs):
            if saved[k] is None and described is not None:
                name = self.definition.input_name(k)
                reason = f"{self.name}.backward reads the input '{name}'. Add that to `saves`."
                restored[k] = Unavailable(reason, described.shape)
        return restored

    def _restored_outputs(self, saved: Sequence[Array | None]) -> list[Any]:
        reason = f"{self.name}.backward reads an output, but `saves_outputs` is false."
        return [
            Unavailable(reason, described.shape) if y is None else y
            for y, described in zip(saved, self.outputs, strict=True)
        ]


def as_result(outputs: Sequence[Array]) -> Any:
    """One output comes back bare, and several as a tuple."""
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


@functools.cache
def _output_labels(name: str, count: int) -> list[str]:
    return [f"{name}: output {k}" for k in range(count)]


def once(fetch: Callable[[], list[Any]]) -> Callable[[], list[Any]]:
    """A much cheaper functools.cache, for one call's lifetime."""
    fetched: list[list[Any]] = []

    def get() -> list[Any]:
        if not fetched:
            fetched.append(fetch())
        return fetched[0]

    return get
