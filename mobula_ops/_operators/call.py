"""One application of an operator: its own instance, its forward, and later its backward."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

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
from ..glue.protocol import CPU, Adapter, Array, Description, Device, Unavailable
from ..glue.registry import adapter_of
from .buffers import Buffers
from .inference import Inference
from .parameters import NO_PARAMETERS, Parameters
from .state import arrays_among, is_same, replaced

if TYPE_CHECKING:
    from .definition import Definition

Saved = Callable[[], Sequence[Array | None]]

_MOST_INFERENCES = 64
_NO_LISTS: Mapping[str, Any] = MappingProxyType({})


class Call:
    """It holds no input or output. The adapter keeps those, in the way that its autograd needs."""

    # Each is replaced, never changed: other calls may share it.
    inputs: Sequence[Description | None] = ()
    outputs: Sequence[Description] = ()
    _before_forward: Mapping[str, Any] = _NO_LISTS

    def __init__(
        self,
        definition: Definition,
        adapter: Adapter,
        parameters: Parameters,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        self.definition = definition
        self.adapter = adapter
        self.parameters = parameters
        cls = definition.instance_class
        instance = self.instance = cls.__new__(cls)
        instance._mobula_adapter, instance._mobula_lists = adapter, _NO_LISTS
        if parameters is not NO_PARAMETERS or definition.has_init:
            definition.initialise(instance, parameters)
        if attributes:
            for name, value in attributes.items():
                setattr(instance, name, value)

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def visible(self) -> int:
        return len(self.outputs) - self.definition.hidden_outputs

    def prepare(self, inputs: Sequence[Array | None], outline: object = None) -> None:
        """Checks the inputs, and works out what the outputs will be.

        An `outline` is a key that stands for the inputs' descriptions, and spares making them.
        """
        known = self.definition.inferences
        inference = known.get(outline)
        if inference is None:
            device = self._describe(inputs)
            if not self.adapter.has_memory:  # Its lengths may be symbolic.
                inference = Inference(self.inputs, device)
            else:
                if len(known) >= _MOST_INFERENCES:
                    known.clear()
                key = outline or (*self.inputs, device)
                inference = known.get(key) or known.setdefault(key, Inference(self.inputs, device))
        self.inputs = inference.inputs
        self.outputs = inference.outputs(self.definition, self.instance)

    def _describe(self, inputs: Sequence[Array | None]) -> Device:
        adapter, device = self.adapter, None
        found: list[Description | None] = []
        self.inputs = found
        for x in inputs:
            if x is None:
                found.append(None)
                continue
            try:
                if not isinstance(x, adapter.array_type):
                    raise ArgumentTypeError(
                        f"is a {adapter_of(x).name} array, but this call is on {adapter.name}. "
                        "Convert it."
                    )
                description = adapter.describe(x)
            except MobulaError as error:
                subject = f"{self.name}(): input '{self.definition.input_name(len(found))}'"
                raise restated(error, subject) from None
            found.append(description)
            if device is None:
                device = description.device
            elif description.device != device:
                self._refuse_two_devices()
        if device is None:
            arrays = (array for _, array in self.array_parameters())
            device = next((adapter.describe(array).device for array in arrays), CPU)
        return device

    def _refuse_two_devices(self) -> None:
        devices = {x.device: k for k, x in enumerate(self.inputs) if x}
        places = (f"'{self.definition.input_name(k)}' is on {d}" for d, k in devices.items())
        raise ArgumentValueError(f"{self.name}(): {' and '.join(places)}. Move them together.")

    def forward(self, inputs: Sequence[Array | None], is_checked: bool = False) -> list[Array]:
        """All outputs, the hidden ones last."""
        declared, instance, adapter = self.outputs, self.instance, self.adapter
        count = len(declared)
        labels = _output_labels(self.definition.name, count)
        if config.DEBUG and not is_checked:
            return unwritten.checked(adapter, labels, partial(self.forward, inputs, True))
        buffers = Buffers(adapter, declared, labels)
        if instance.__dict__:
            self._before_forward = instance.__dict__.copy()
        instance._mobula_lists = {
            "X": [*inputs],
            "Y": buffers,
            "req": self._all_written,
            "device": declared[0].device,
        }
        try:
            if not all(self.inputs):
                inputs = self.definition.forward_arguments(inputs)
            offered = [instance.forward(*inputs)]
        finally:
            instance._mobula_lists = _NO_LISTS
        if offered[0] is None and count == 1 and (output := buffers.taken(0)) is not None:
            return [output]
        returned = buffers.offer(offered.pop())
        if returned > count:
            raise OperatorError(
                f"{self.name}.forward returned {returned} values, but infer_shape declares {count}."
            )
        outputs = buffers.results()
        for k in range(count):
            if outputs[k] is None:
                if 0 not in declared[k].shape or None in declared[k].shape:
                    reason = f"neither wrote to self.Y[{k}] nor returned that output"
                    raise OperatorError(f"{self.name}.forward {reason}.")
                outputs[k] = buffers[k]
        if returned:
            self.settle_shapes(outputs)
        return outputs

    def _all_written(self) -> list[str]:
        return ["write"] * max(len(self.inputs), len(self.outputs))

    def settle_shapes(self, arrays: Sequence[Array]) -> None:
        """Takes the lengths that depend on the data from the outputs, or from their gradients."""
        settled = [*self.outputs]
        for k, (declared, array) in enumerate(zip(settled, arrays, strict=False)):
            if None in declared.shape:
                settled[k] = declared._replace(shape=tuple(array.shape))
        self.outputs = settled

    def backward(
        self,
        gradients: Sequence[Array | None],
        wanted: Sequence[bool],
        saved_inputs: Saved,
        saved_outputs: Saved,
        is_checked: bool = False,
    ) -> list[Array | None]:
        """A gradient for each wanted input. A None among `gradients` stands for zeros."""
        definition, adapter, instance = self.definition, self.adapter, self.instance
        if not definition.has_backward:
            raise OperatorError(f"{self.name} has no backward method, so it gives no gradient.")
        labels = definition.gradient_labels(len(wanted))
        if config.DEBUG and not is_checked:
            run = partial(self.backward, gradients, wanted, saved_inputs, saved_outputs, True)
            return unwritten.checked(adapter, labels, run)
        dy = [*gradients]
        for k, gradient in enumerate(dy):
            dy[k] = adapter.zeros(self.outputs[k]) if gradient is None else adapter.direct(gradient)
        buffers = Buffers(adapter, self.inputs, labels)
        instance._mobula_lists = {
            "X": partial(self._restored_inputs, saved_inputs),
            "Y": partial(self._restored_outputs, saved_outputs),
            "dX": buffers,
            "dY": dy,
            "device": self.outputs[0].device,
            "req": partial(_requests, wanted),
        }
        takes_gradients = definition.takes_gradients
        try:
            returned = buffers.offer(instance.backward(*(dy if takes_gradients else ())))
        except TypeError:
            if takes_gradients and (reason := definition.mismatch("backward", dy, {})):
                raise OperatorError(
                    f"{self.name}.backward must take {len(dy)} gradients, one for each output: "
                    f"{reason}."
                ) from None
            raise
        finally:
            instance._mobula_lists = _NO_LISTS
        if returned > definition.most_inputs:
            warn(
                f"{self.name}.backward returned {returned} gradients, more than forward has inputs."
            )
        results = buffers.results(wanted)
        if not takes_gradients and any(wanted) and all(result is None for result in results):
            raise OperatorError(f"{self.name} is forward-only: its backward gives no gradient.")
        for k, x in enumerate(self.inputs):
            if results[k] is None and wanted[k] and x:
                results[k] = adapter.zeros(x)
        return results

    def array_parameters(self) -> list[tuple[str, Array]]:
        kind, parameters = self.adapter.array_type, self.parameters
        if not arrays_among((*parameters.args, *parameters.kwargs.values()), kind):
            return []
        named = self.definition.named(parameters)
        return [(name, array) for name, value in named for array in arrays_among([value], kind)]

    def state_arrays(self) -> list[Array]:
        """The framework's arrays among the instance's attributes."""
        return arrays_among(self.instance.__dict__.values(), self.adapter.array_type)

    def replace_state_arrays(
        self, replace: Callable[[str, Array], Any], *, spares_parameters: bool = False
    ) -> None:
        """Calls `replace(attribute's name, array)` on each, and keeps what it returns."""
        state, parameters = vars(self.instance), self.parameters
        spared = (*parameters.args, *parameters.kwargs.values()) if spares_parameters else ()
        for name, value in state.items():
            if not any(value is parameter for parameter in spared):
                kind = self.adapter.array_type
                state[name] = replaced(value, kind, partial(replace, name))

    def renewed(self, adapter: Adapter) -> Call:
        """The same call with a new instance, on which forward has not run."""
        call = Call(self.definition, adapter, self.parameters)
        call.inputs = self.inputs
        Inference(self.inputs, CPU).outputs(self.definition, call.instance)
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

    def _restored_inputs(self, saved: Saved) -> list[Any]:
        restored = [*saved()]
        if self.definition.saves_all_inputs:
            return restored
        for k, described in enumerate(self.inputs):
            if restored[k] is None and described is not None:
                name = self.definition.input_name(k)
                reason = f"{self.name}.backward reads the input '{name}'. Add that to `saves`."
                restored[k] = Unavailable(reason, described.shape)
        return restored

    def _restored_outputs(self, saved: Saved) -> list[Any]:
        reason = f"{self.name}.backward reads an output, but `saves_outputs` is false."
        return [
            Unavailable(reason, described.shape) if y is None else y
            for y, described in zip(saved(), self.outputs, strict=True)
        ]


def as_result(outputs: Sequence[Array]) -> Any:
    """One output comes back bare, and several as a tuple."""
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _requests(wanted: Sequence[bool]) -> list[str]:
    return ["write" if is_wanted else "null" for is_wanted in wanted]


@cache
def _output_labels(name: str, count: int) -> list[str]:
    return [f"{name}: output {k}" for k in range(count)]
