"""`Op[np.ndarray](parameters)`, which is MobulaOP's way to a gradient on NumPy and CuPy."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

from .. import _stored
from .._errors import ArgumentTypeError, ArgumentValueError, OperatorError, about, summary
from .._front_ends.operator import Operator
from .._memory.protocol import Description
from .._operators.arguments import split
from .._operators.call import Call, as_result
from .._operators.frameworks import FrameworkAdapter
from .._operators.record import Parameters
from .._operators.seeds import own_items, with_seed, without_seed
from .._operators.tape import Tape, run_on_tape
from .._operators.values import REQUESTS, store


class NumpyInstance:
    """An operator with its parameters set. `backward` belongs to this thread's last `forward`.

    Other attributes are those of that call's instance. One that is set here is set on each
    later call's instance too.
    """

    _mobula: _InstanceState

    def __init__(
        self, operator: Operator, adapter: FrameworkAdapter, /, *args: Any, **kwargs: Any
    ) -> None:
        vars(self)["_mobula"] = _InstanceState(operator, adapter, Parameters(args, kwargs))

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        state = self._mobula
        state.set_tape(None)  # If this forward fails, backward must not use the one before.
        outputs, tape = run_on_tape(*state.planned(args, kwargs))
        state.set_tape(tape)
        return as_result(outputs)

    __call__ = forward

    def backward(
        self,
        out_grad: Any = None,
        in_data: Any = None,
        out_data: Any = None,
        in_grad: Any = None,
        req: Any = None,
    ) -> Any:
        """Returns a single gradient by itself, or several as a list.

        `out_grad` defaults to ones. `req` says for each input whether its gradient is written to
        `in_grad`, added to it, or not wanted.
        """
        state = self._mobula
        name, tape = state.operator.__name__, state.tape
        if in_data is not None:
            # The gradient is that of the last forward pass, so it needs the same random numbers.
            seed = {"seed": tape.inputs[-1]} if tape and tape.call.record.takes_seed else {}
            call, inputs = state.planned(_as_list(in_data), seed)
            has_numbers = call.parameters is not state.parameters
            if tape is None or has_numbers or not _was_run_on(tape, inputs):
                tape = run_on_tape(call, inputs)[1]
        if tape is None:
            raise OperatorError(f"{name}.backward() needs a forward first, or `in_data`.")
        described = own_items(tape.call.record, tape.call.inputs)
        declared = map(tape.call.record.input, range(len(described)))
        req = req or ["write" if x.has_gradient else "null" for x in declared]
        requests = _per_input(name, "req", req, len(described), repeats=True)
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
        outputs = [] if out_data is None else _as_list(out_data)
        unwanted = [False] * (len(tape.call.inputs) - len(wanted))
        results = tape.backward(gradients, wanted + unwanted, outputs)[: len(wanted)]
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
        return getattr((state.tape.call if state.tape else state.unused).state, name)

    def __setattr__(self, name: str, value: Any) -> None:
        state = self._mobula
        state.attributes[name] = value
        setattr(state.unused.state, name, value)
        if state.tape:
            call = state.tape.call
            if call.snapshot:
                call.snapshot.restore()
            setattr(call.state, name, value)
            call.keep_state()

    def __repr__(self) -> str:
        return f"<NumPy instance of the operator {self._mobula.operator.__name__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        state = self._mobula
        return _stored.reduce_instance(
            state.operator, state.adapter.array_type, state.parameters, state.attributes
        )


class _InstanceState:
    def __init__(
        self, operator: Operator, adapter: FrameworkAdapter, parameters: Parameters
    ) -> None:
        self.operator = operator
        self.adapter = adapter
        self.parameters = parameters
        self.attributes: dict[str, Any] = {}
        self._thread = threading.local()
        self._latest: Tape | None = None
        # This call checks the parameters now, and supplies attributes until the first forward.
        self.unused = self._new_call(parameters)

    @property
    def tape(self) -> Tape | None:
        return getattr(self._thread, "tape", self._latest)

    def set_tape(self, tape: Tape | None) -> None:
        self._thread.tape = self._latest = tape

    def _new_call(self, parameters: Parameters) -> Call:
        record = self.operator._record
        call = Call(record, self.adapter, without_seed(record, parameters))
        for name, value in self.attributes.items():
            setattr(call.state, name, value)
        return call

    def planned(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Call, list[Any]]:
        """Makes a new call, and sorts out its inputs. A number among them becomes a parameter."""
        record, parameters = self.operator._record, self.parameters
        inputs, surplus = split(record, args, kwargs)
        if record.takes_seed:  # The seed may be given with the parameters or with the inputs.
            default = parameters.kwargs.get("seed")
            inputs, surplus = with_seed(record, self.adapter, inputs, surplus, default)
        if surplus.kwargs and surplus.kwargs.keys() <= set(record.input_names):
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


def _was_run_on(tape: Tape, inputs: Sequence[Any]) -> bool:
    """False if that cannot be told, because an input was not saved."""

    def contents(x: Any) -> Any:
        return (x.dtype, x.shape, x.tobytes()) if isinstance(x, tape.call.adapter.array_type) else x

    is_whole = [x is None for x in tape.inputs] == [x is None for x in tape.call.inputs]
    return is_whole and [*map(contents, inputs)] == [*map(contents, tape.inputs)]


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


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


def _check_target(
    adapter: FrameworkAdapter, target: Any, description: Description, label: str
) -> None:
    with about(label):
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
