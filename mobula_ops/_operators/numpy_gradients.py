"""Gradients for NumPy and CuPy, which have no autograd: `mobula.vjp`, and instances."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _stored
from .._errors import ArgumentTypeError, ArgumentValueError, MobulaError, OperatorError, restated
from ..glue import numpy_adapter
from ..glue.protocol import Adapter, Array, Description, Seed
from ..glue.registry import adapter_for_type, summary
from .buffers import store
from .call import Call, as_result
from .definition import Definition
from .members import REQUESTS
from .parameters import Parameters

if TYPE_CHECKING:
    from .operator import Operator


class Tape:
    """A finished forward. NumPy cannot tell when an array changes, so what is saved is copied."""

    def __init__(self, call: Call, inputs: Sequence[Array | None]) -> None:
        self.call = call
        call.prepare(inputs)
        outputs = call.forward(inputs)
        self.inputs, self.outputs = (
            [None if array is None else call.adapter.copy(array) for array in arrays]
            for arrays in call.definition.select_saved(inputs, outputs)
        )
        shares = call.adapter.module.may_share_memory
        present = [x for x in inputs if x is not None]
        call.replace_state_arrays(
            lambda _, a: a.copy() if any(shares(a, x) for x in present) else a,
            spares_parameters=True,
        )
        self.results: list[Array] = outputs[: call.visible]

    def take_result(self) -> Any:
        results, self.results = self.results, []
        return as_result(results)

    def was_run_on(self, inputs: Sequence[Any]) -> bool:
        """False if that cannot be told, because an input was not saved."""

        def contents(x: Any) -> Any:
            return (
                (x.dtype, x.shape, x.tobytes())
                if isinstance(x, self.call.adapter.array_type)
                else x
            )

        is_whole = [x is None for x in self.inputs] == [x is None for x in self.call.inputs]
        return is_whole and [*map(contents, inputs)] == [*map(contents, self.inputs)]

    def backward(
        self, gradients: Sequence[Any], wanted: Sequence[bool], outputs: Sequence[Any] = ()
    ) -> list[Array | None]:
        call = self.call
        dy = self._like_outputs(gradients, "gradient")
        saved = self._like_outputs(outputs, "value") if outputs else []
        saved += self.outputs[len(saved) :]
        return call.backward(dy, wanted, lambda: self.inputs, lambda: saved)

    def _like_outputs(self, values: Sequence[Any], what: str) -> list[Array | None]:
        call = self.call
        if len(values) != call.visible:
            raise ArgumentTypeError(
                f"{call.name} has {call.visible} outputs and needs one {what} for each, but "
                f"{len(values)} were given."
            )
        return [
            None
            if value is None
            else _conformed(call.adapter, value, output, f"{call.name}: the {what} of output {k}")
            for k, (value, output) in enumerate(zip(values, call.outputs, strict=False))
        ]


def _conformed(adapter: Adapter, value: Any, description: Description, label: str) -> Array:
    """Always a copy, so that a backward that works in place cannot change the caller's array."""
    if np.shape(value) not in ((), description.shape):
        raise ArgumentValueError(
            f"{label} has shape {np.shape(value)}, but that output has {description.shape}."
        )
    array = adapter.empty(description)
    store(adapter, array, value, label)
    return array


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def differentiate(
    call: Call, inputs: Sequence[Array | None], wanted: Sequence[bool], seed: Seed, passes: int
) -> tuple[Sequence[Array], Sequence[Array | None]]:
    """As Adapter.differentiate."""
    tape, adapter = Tape(call, inputs), call.adapter
    dy = [
        seed(k, y) if y.dtype.is_float else None for k, y in enumerate(call.outputs[: call.visible])
    ]
    if not any(wanted) or all(gradient is None for gradient in dy):
        return tape.results, []
    gradients = tape.backward(dy, wanted)
    for _ in range(passes - 1):
        for total, more in zip(gradients, tape.backward(dy, wanted), strict=True):
            if total is not None:
                store(adapter, total, more, call.name, adds=True)
    return tape.results, gradients


def vjp(operator: Operator, /, *args: Any, **kwargs: Any) -> tuple[Any, Callable[..., Any]]:
    """Runs an operator on NumPy or CuPy arrays, and returns its result and a pullback.

    The pullback takes one gradient for each output, and returns a tuple with one for each input.
    That of an integer or absent input is None.
    """
    definition = getattr(operator, "_definition", None)
    if not isinstance(definition, Definition):
        raise ArgumentTypeError(f"vjp() takes a registered operator, not {summary(operator)}.")
    inputs, parameters = definition.split(args, kwargs)
    found = adapter_for_type(type(inputs[0])) if inputs else None
    adapter = found if isinstance(found, numpy_adapter.NumpyAdapter) else numpy_adapter.ADAPTER
    tape = Tape(Call(definition, adapter, parameters), inputs)
    wanted = [x is not None and x.dtype.is_float for x in tape.call.inputs]
    # One instance cannot run two backward passes at once.
    lock = threading.Lock()

    def pullback(*gradients: Any) -> tuple[Array | None, ...]:
        given = _as_list(gradients[0]) if len(gradients) == 1 < tape.call.visible else gradients
        with lock:
            return tuple(tape.backward(given, wanted))

    return tape.take_result(), pullback


class NumpyInstance:
    """An operator with its parameters set. `backward` belongs to this thread's last `forward`.

    Other attributes are those of that call's instance. One that is set here is set on each
    later call's instance too.
    """

    _mobula: _InstanceState

    def __init__(self, operator: Operator, adapter: Adapter, /, *args: Any, **kwargs: Any) -> None:
        vars(self)["_mobula"] = _InstanceState(operator, adapter, Parameters(args, kwargs))

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        state = self._mobula
        state.set_tape(None)  # If this forward fails, backward must not use the one before.
        state.set_tape(tape := Tape(*state.planned(args, kwargs)))
        return tape.take_result()

    __call__ = forward

    def backward(
        self,
        out_grad: Any = None,
        in_data: Any = None,
        out_data: Any = None,
        in_grad: Any = None,
        req: Any = None,
    ) -> Any:
        """One gradient comes back bare, and several as a list.

        `out_grad` defaults to ones. `req` says for each input whether its gradient is written to
        `in_grad`, added to it, or not wanted.
        """
        state = self._mobula
        name, tape = state.operator.__name__, state.tape
        if in_data is not None:
            call, inputs = state.planned(_as_list(in_data), {})
            has_numbers = call.parameters is not state.parameters
            if tape is None or has_numbers or not tape.was_run_on(inputs):
                tape = Tape(call, inputs)
        if tape is None:
            raise OperatorError(f"{name}.backward() needs a forward first, or `in_data`.")
        described = tape.call.inputs
        requests = _per_input(name, "req", req or "write", len(described), repeats=True)
        if any(request not in REQUESTS for request in requests):
            raise ArgumentValueError(f"{name}.backward(): each req must be in {REQUESTS}: {req!r}.")
        targets = _per_input(name, "in_grad", in_grad, len(described), repeats=in_grad is None)
        wanted = [x is not None and r != "null" for x, r in zip(described, requests, strict=True)]
        for k, (target, description) in enumerate(zip(targets, described, strict=True)):
            if target is not None and description is not None and wanted[k]:
                _check_target(
                    state.adapter, target, description, f"{name}.backward(): in_grad[{k}]"
                )

        gradients = [1] * tape.call.visible if out_grad is None else _as_list(out_grad)
        results = tape.backward(gradients, wanted, [] if out_data is None else _as_list(out_data))
        for k, target in enumerate(targets):
            if target is not None:
                if wanted[k]:
                    store(state.adapter, target, results[k], name, adds=requests[k] == "add")
                results[k] = target
        return results[0] if len(results) == 1 else results

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_mobula":
            raise AttributeError(name)
        state = self._mobula
        return getattr((state.tape.call if state.tape else state.unused).instance, name)

    def __setattr__(self, name: str, value: Any) -> None:
        state = self._mobula
        state.attributes[name] = value
        for call in (state.unused, *([state.tape.call] if state.tape else [])):
            setattr(call.instance, name, value)

    def __repr__(self) -> str:
        return f"<NumPy instance of the operator {self._mobula.operator.__name__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        state = self._mobula
        return _stored.instance_recipe(
            state.operator, state.adapter.array_type, state.parameters, state.attributes
        )


class _InstanceState:
    def __init__(self, operator: Operator, adapter: Adapter, parameters: Parameters) -> None:
        self.operator = operator
        self.adapter = adapter
        self.parameters = parameters
        self.attributes: dict[str, Any] = {}
        self._thread = threading.local()
        self._latest: Tape | None = None
        # Checks the parameters now, and answers for attributes until the first forward.
        self.unused = self._new_call(parameters)

    @property
    def tape(self) -> Tape | None:
        return getattr(self._thread, "tape", self._latest)

    def set_tape(self, tape: Tape | None) -> None:
        self._thread.tape = self._latest = tape

    def _new_call(self, parameters: Parameters) -> Call:
        return Call(self.operator._definition, self.adapter, parameters, self.attributes)

    def planned(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Call, list[Any]]:
        """A new call, and its inputs."""
        definition, parameters = self.operator._definition, self.parameters
        inputs, surplus = definition.split(args, kwargs)
        if surplus.kwargs and surplus.kwargs.keys() <= set(definition.input_names):
            merged = Parameters(parameters.args, {**parameters.kwargs, **surplus.kwargs})
            return self._new_call(merged), inputs
        if surplus.args or surplus.kwargs:
            name = self.operator.__name__
            raise ArgumentTypeError(
                f"{name}.forward() takes only inputs, but was given {len(surplus.args)} more by "
                f"position and {list(surplus.kwargs)} by name. Parameters go in "
                f"{name}[np.ndarray](...)."
            )
        return self._new_call(parameters), inputs


def _per_input(name: str, parameter: str, value: Any, count: int, repeats: bool) -> list[Any]:
    """Items for optional inputs that were left out are dropped."""
    if repeats and not isinstance(value, list | tuple):
        return [value] * count
    items = _as_list(value)
    if len(items) < count:
        raise ArgumentValueError(
            f"{name}.backward(): {parameter} has {len(items)} items, but there are {count} inputs."
        )
    return items[:count]


def _check_target(adapter: Adapter, target: Any, description: Description, label: str) -> None:
    try:
        if not isinstance(target, adapter.array_type):
            raise ArgumentTypeError(f"must be a {adapter.name} array, not {summary(target)}.")
        dtype, shape, _ = adapter.describe(target)
        adapter.address(target, writes=True)
        if shape != description.shape:
            raise ArgumentValueError(f"has shape {shape}, but its input has {description.shape}.")
        if description.dtype.is_float and not dtype.is_float:
            raise ArgumentTypeError(
                f"is {dtype}, which cannot hold a {description.dtype} gradient."
            )
    except MobulaError as error:
        raise restated(error, label) from None
