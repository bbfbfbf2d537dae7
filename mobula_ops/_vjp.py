"""`mobula.vjp`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ._front_ends.operator import Operator, record_of
from ._memory.protocol import Array
from ._operators import in_place
from ._operators.arguments import split
from ._operators.call import Call, as_result
from ._operators.frameworks import adapter_for
from ._operators.seeds import with_seed
from ._operators.tape import run_on_tape
from .glue import numpy_adapter


def vjp(operator: Operator, /, *args: Any, **kwargs: Any) -> tuple[Any, Callable[..., Any]]:
    """Runs an operator on NumPy or CuPy arrays, and returns its result and a pullback.

    The pullback takes one gradient for each output, and returns a tuple with one for each input.
    An input gets None if it is absent, if it holds integers, or if the operator's backward kernel
    does not declare its gradient.
    """
    record = record_of(operator, "vjp")
    inputs, parameters = split(record, args, kwargs)
    if record.is_in_place:
        raise in_place.no_gradient(record, "Call it without vjp.")
    found = adapter_for(type(inputs[0])) if inputs else None
    adapter = found if isinstance(found, numpy_adapter.NumpyAdapter) else numpy_adapter.ADAPTER
    count = len(inputs)
    inputs, parameters = with_seed(record, adapter, inputs, parameters)
    outputs, tape = run_on_tape(Call(record, adapter, parameters), inputs)
    call = tape.call
    wanted = [
        x is not None and x.dtype.is_float and record.input(k).has_gradient
        for k, x in enumerate(call.inputs)
    ]

    def pullback(*gradients: Any) -> tuple[Array | None, ...]:
        if len(gradients) == 1 < call.visible and isinstance(gradients[0], list | tuple):
            gradients = tuple(gradients[0])
        return tuple(tape.backward(gradients, wanted)[:count])

    return as_result(outputs), pullback
