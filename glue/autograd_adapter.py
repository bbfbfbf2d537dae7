"""The `autograd` package, which traces NumPy code by putting its arrays in boxes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import autograd
import numpy as np
from autograd.extend import defjvp_argnums, defvjp_argnums, primitive
from autograd.numpy.numpy_boxes import ArrayBox
from autograd.tracer import getval

from mobula_ops._errors import ArgumentValueError, OperatorError
from mobula_ops._memory.protocol import Array, Description
from mobula_ops._operators import writes
from mobula_ops._operators.frameworks import Program
from mobula_ops._operators.record import Arrays
from mobula_ops.glue.hosted import HostAdapter, Step, conjugated
from mobula_ops.glue.numpy_adapter import ADAPTER as NUMPY


class AutogradAdapter(HostAdapter):
    name = "autograd"
    array_type = ArrayBox

    def describe(self, array: Array) -> Description:
        return NUMPY.describe(np.asarray(getval(array)))

    def view(self, array: Array) -> Array:
        raise ArgumentValueError(
            "is being traced by autograd, which can follow only the inputs of an operator."
        )

    def tracking(self, array: Array) -> str | None:
        return "is being traced by autograd"

    def wrap(self, values: Array) -> Array:
        return values

    def record(self, step: Step, inputs: Arrays) -> Arrays:
        given = writes.labelled(step._record, step._spread(inputs))
        traced = [(label, np.asarray(getval(x))) for label, x in given if isinstance(x, ArrayBox)]
        with writes.refused(step._record, NUMPY, traced, "autograd"):
            outputs = _forward(*inputs, step=step)
        return [outputs[k] if _is_float(y) else y for k, y in enumerate(getval(outputs))]

    def pull_back(self, function: Program, inputs: Arrays, gradients: Arrays) -> Arrays | None:
        traced = autograd.make_vjp(lambda xs: autograd.builtins.list(function(*xs)))
        return traced([*inputs])[0]([*gradients])  # type: ignore[no-any-return]


def _is_float(array: Array) -> bool:
    return NUMPY.describe(array).dtype.is_float


def _run_forward(*inputs: Array, step: Step) -> tuple[Array, ...]:
    # A Python float takes the dtype of the other floats.
    dtypes = {x.dtype for x in inputs if isinstance(x, np.ndarray) and _is_float(x)}
    common = dtypes.pop() if len(dtypes) == 1 else None
    return tuple(
        step.forward([np.asarray(x, common if type(x) is float else None) for x in inputs])
    )


def _run_backward(dy: Arrays, *inputs: Array, step: Step, wanted: Sequence[int]) -> Any:
    found = conjugated(step.backward(conjugated(dy), [k in wanted for k in range(len(inputs))]))
    return tuple(np.zeros(np.shape(inputs[k])) if found[k] is None else found[k] for k in wanted)


def _pullback(wanted: Sequence[int], _outputs: Any, inputs: Arrays, named: Any) -> Any:
    # The inputs that an outer trace follows are passed on, so that a second derivative is noticed.
    held = [x if isinstance(x, ArrayBox) else np.broadcast_to(0, np.shape(x)) for x in inputs]

    def pull(dy: Arrays) -> list[Array]:
        found = _backward(dy, *held, wanted=wanted, **named)
        return [found[k] for k in range(len(wanted))]

    return pull


def _refuse(*arguments: Any) -> NoReturn:
    name = arguments[-1]["step"].name
    raise OperatorError(f"{name} has no second derivative and no forward mode under autograd.")


_forward, _backward = primitive(_run_forward), primitive(_run_backward)
defvjp_argnums(_forward, _pullback)
defvjp_argnums(_backward, lambda *arguments: lambda _: _refuse(*arguments))
defjvp_argnums(_forward, _refuse)
defjvp_argnums(_backward, _refuse)

ADAPTER = AutogradAdapter()
