"""One application of an operator: its own instance, its forward, and later its backward."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from .._errors import ArgumentTypeError, ArgumentValueError, MobulaError, OperatorError, restated
from ..glue.protocol import CPU, Adapter, Array, Description, Unavailable
from ..glue.registry import adapter_of
from .buffers import Buffers
from .definition import Definition, Parameters
from .inference import infer_outputs
from .members import Frame

Saved = Callable[[], Sequence[Array | None]]

# State that is nested deeper is not looked into. This also ends a list that holds itself.
_STATE_DEPTH = 4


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
        # Set by the adapter, before forward, if a backward may follow.
        self.records = False
        self.inputs: list[Description | None] = []
        self.outputs: list[Description] = []
        self._definition = definition
        self._adapter = adapter
        self._parameters = parameters
        self._frame = Frame(self.name, adapter, {})
        self.instance = definition.instance_class.__new__(definition.instance_class)
        self.instance._mobula_frame = self._frame
        definition.initialise(self.instance, parameters)
        for name, value in (attributes or {}).items():
            setattr(self.instance, name, value)

    @property
    def visible(self) -> int:
        return len(self.outputs) - self._definition.hidden_outputs

    def prepare(self, inputs: Sequence[Array | None]) -> None:
        """Checks the inputs, and works out what the outputs will be."""
        self.inputs = [None if x is None else self._describe(k, x) for k, x in enumerate(inputs)]
        devices = {x.device: k for k, x in enumerate(self.inputs) if x}
        if len(devices) > 1:
            places = (f"'{self._definition.input_name(k)}' is on {d}" for d, k in devices.items())
            raise ArgumentValueError(f"{self.name}(): {' and '.join(places)}. Move them together.")
        if not devices:
            arrays = (array for _, array in self.array_parameters())
            devices = {self._adapter.describe(array).device: 0 for array in arrays}
        device = next(iter(devices), CPU)
        self.outputs = infer_outputs(self._definition, self.instance, self.inputs, device)

    def forward(self, inputs: Sequence[Array | None]) -> list[Array]:
        """All outputs, the hidden ones last."""
        count = len(self.outputs)
        buffers = Buffers(self._adapter, self.outputs, _output_labels(self.name, count))
        given, req = list(inputs), ["write"] * max(len(inputs), count)
        self._frame.lists = {"X": lambda: given, "Y": buffers, "req": lambda: req}
        try:
            arguments = self._definition.forward_arguments(inputs)
            returned = buffers.offer(self.instance.forward(*arguments))
        finally:
            self._frame.lists = {}
        if returned > count:
            raise OperatorError(
                f"{self.name}.forward returned {returned} values, but infer_shape declares {count}."
            )
        results = buffers.results([True] * count, is_kept=self.records)
        for k, description in enumerate(self.outputs):
            if results[k] is None and (0 not in description.shape or None in description.shape):
                raise OperatorError(
                    f"{self.name}.forward neither wrote to self.Y[{k}] nor returned that output."
                )
        outputs = [buffers[k] if y is None else y for k, y in enumerate(results)]
        self.outputs = [
            declared._replace(shape=tuple(y.shape)) if None in declared.shape else declared
            for declared, y in zip(self.outputs, outputs, strict=True)
        ]
        return outputs

    def select_saved(
        self, inputs: Sequence[Array | None], outputs: Sequence[Array]
    ) -> tuple[list[Array | None], list[Array | None]]:
        """The same lists, with None for each array that backward does not need."""
        definition = self._definition
        if not definition.has_backward:
            return [None] * len(inputs), [None] * len(outputs)
        return (
            [x if definition.is_saved(k) else None for k, x in enumerate(inputs)],
            [
                y if definition.saves_outputs or k >= self.visible else None
                for k, y in enumerate(outputs)
            ],
        )

    def backward(
        self,
        gradients: Sequence[Array | None],
        wanted: Sequence[bool],
        saved_inputs: Saved,
        saved_outputs: Saved,
    ) -> list[Array | None]:
        """A gradient for each wanted input. A None among `gradients` stands for zeros."""
        definition, adapter = self._definition, self._adapter
        if not definition.has_backward:
            raise OperatorError(f"{self.name} has no backward method, so it gives no gradient.")
        dy = [
            adapter.zeros(output) if gradient is None else adapter.direct(gradient)
            for gradient, output in zip(gradients, self.outputs, strict=False)
        ]
        labels = [
            f"{self.name}: the gradient of '{definition.input_name(k)}'" for k in range(len(wanted))
        ]
        buffers = Buffers(adapter, self.inputs, labels)
        req = ["write" if is_wanted else "null" for is_wanted in wanted]
        self._frame.lists = {
            "X": _once(lambda: self._restored_inputs(saved_inputs())),
            "Y": _once(lambda: self._restored_outputs(saved_outputs())),
            "dX": buffers,
            "dY": lambda: dy,
            "req": lambda: req,
        }
        takes_gradients = definition.takes_gradients
        try:
            buffers.offer(
                self.instance.backward(*dy) if takes_gradients else self.instance.backward()
            )
        except TypeError:
            if takes_gradients and (reason := definition.mismatch("backward", dy, {})):
                raise OperatorError(
                    f"{self.name}.backward must take {len(dy)} gradients, one for each output: "
                    f"{reason}."
                ) from None
            raise
        finally:
            self._frame.lists = {}
        results = buffers.results(wanted, is_kept=True)
        if not takes_gradients and any(wanted) and all(result is None for result in results):
            raise OperatorError(f"{self.name} is forward-only: its backward gives no gradient.")
        return [
            adapter.zeros(x) if result is None and is_wanted and x else result
            for result, is_wanted, x in zip(results, wanted, self.inputs, strict=True)
        ]

    def array_parameters(self) -> Iterator[tuple[str, Array]]:
        args, kwargs = self._parameters.args, self._parameters.kwargs
        for index, value in enumerate((*args, *kwargs.values())):
            if isinstance(value, self._adapter.array_type):
                names = [*self._definition.parameter_names(), *args][: len(args)]
                yield str([*names, *kwargs][index]), value

    def state_arrays(self) -> list[Array]:
        """The framework's arrays among the instance's attributes."""
        found: list[Array] = []
        self.replace_state_arrays(lambda _, array: (found.append(array), array)[1])  # type: ignore[func-returns-value]
        return found

    def replace_state_arrays(self, replace: Callable[[str, Array], Any]) -> None:
        """Calls `replace(attribute's name, array)` on each, and keeps what it returns."""
        state = vars(self.instance)
        for name, value in state.items():
            state[name] = _replaced(value, self._adapter.array_type, replace, name, _STATE_DEPTH)

    def _describe(self, index: int, array: Array) -> Description:
        try:
            adapter = adapter_of(array)
            if adapter is not self._adapter:
                raise ArgumentTypeError(
                    f"is a {adapter.name} array, but this call is on {self._adapter.name}. "
                    "Convert it."
                )
            return adapter.describe(array)
        except MobulaError as error:
            subject = f"{self.name}(): input '{self._definition.input_name(index)}'"
            raise restated(error, subject) from None

    def _restored_inputs(self, saved: Sequence[Array | None]) -> list[Any]:
        restored = list(saved)
        for k, described in enumerate(self.inputs):
            if saved[k] is None and described is not None:
                name = self._definition.input_name(k)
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


def _once(fetch: Callable[[], list[Any]]) -> Callable[[], list[Any]]:
    """A much cheaper functools.cache, for one call's lifetime."""
    fetched: list[list[Any]] = []

    def get() -> list[Any]:
        if not fetched:
            fetched.append(fetch())
        return fetched[0]

    return get


def _replaced(
    value: Any, array_type: type, replace: Callable[[str, Array], Any], name: str, depth: int
) -> Any:
    """A container is rebuilt, never changed, since it may be the caller's."""
    if isinstance(value, array_type):
        return replace(name, value)
    if depth == 0 or not isinstance(value, list | tuple | dict):
        return value
    old = list(value.values() if isinstance(value, dict) else value)
    new = [_replaced(item, array_type, replace, name, depth - 1) for item in old]
    if all(a is b for a, b in zip(old, new, strict=True)):
        return value
    if isinstance(value, dict):
        return dict(zip(value, new, strict=True))
    return value._make(new) if hasattr(value, "_make") else type(value)(new)
