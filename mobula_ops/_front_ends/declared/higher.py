"""Forward mode and higher derivatives, for an operator whose gradient is derived.

Each derivative is a DerivativeOperator, whose own derivatives are again such operators. Below, J is
the Jacobian of the operator before any reversal, so a gradient operator computes J^T dy.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import compress
from typing import Any

from ..._compiler.request import Derivative
from ..._kernels.draft import Draft
from ..._kernels.remembered import Memo, remembered
from ..._kernels.runner import Runner
from ..._memory.protocol import Array
from ..._operators.call import Call
from ..._operators.nested import padded, spread
from ..._operators.record import (
    Arrays,
    Context,
    Flags,
    Input,
    Operations,
    Parameters,
    Record,
    Saved,
)
from . import planning
from .derivative_operator import DerivativeOperator
from .derived import Derived
from .residuals import with_residuals
from .scratch import runner_for


def rules_for(derived: Derived) -> dict[str, Any]:
    """The fields of the original operator's record that concern its derivatives."""

    def original(call: Context) -> tuple[DerivativeOperator, list[bool]]:
        visible = call.outputs[: len(call.outputs) - call.record.hidden_outputs]
        is_float = [y.dtype.is_float for y in visible]
        positions = tuple(k for k, flag in enumerate(is_float) if flag)
        return DerivativeOperator(derived, call.record, positions, Derivative((), False)), is_float

    def backward(
        call: Context, operations: Operations, dy: Arrays, wanted: Flags, saved: Saved
    ) -> list[Array]:
        operator, is_float = original(call)
        inputs = [*saved[0]]
        for k, x in enumerate(call.inputs):
            if x and inputs[k] is None:  # It was not saved, so only its description matters.
                zero = call.adapter.zeros(x._replace(shape=()))
                inputs[k] = operations.module.broadcast_to(zero, x.shape)
        dy = [*compress(dy, is_float)]
        return _pull_back(operator, call, operations, dy, wanted, (inputs, ()))[: len(wanted)]

    def tangents(
        call: Context, operations: Operations, inputs: Arrays, given: Arrays
    ) -> list[Array]:
        operator, is_float = original(call)
        return spread(_push_forward(operator, call, operations, inputs, given), is_float)

    return {
        "backward": planning.backward,
        "plan_backward": derived.plan_backward,
        "differentiable_backward": backward,
        "tangents": tangents,
        "reads_inputs": derived.reads_inputs,
        "with_residuals": functools.partial(with_residuals, derived),
        "saves_outputs": False,
    }


@functools.cache
def _record_of(operator: DerivativeOperator) -> Record:
    return Record(
        name=operator.derivative.kernel_name(operator.original.name),
        inputs=tuple(Input(f"array{k}", is_optional=True) for k in range(operator.input_count)),
        parameter_names=operator.original.parameter_names,
        start=operator.start,
        infer_shapes=operator.infer_shapes,
        infer_dtypes=operator.infer_dtypes,
        forward=functools.partial(planning.forward, operator.plan_forward),
        backward=planning.backward,
        plan_forward=operator.plan_forward,
        plan_backward=functools.partial(_plan_backward, operator),
        differentiable_backward=functools.partial(_pull_back, operator),
        tangents=functools.partial(_push_forward, operator),
        saves_outputs=False,
        may_write_inputs=False,
        may_be_random=False,
        may_wait=False,
    )


def _pull_back(
    operator: DerivativeOperator,
    call: Context,
    operations: Operations,
    given: Arrays,
    wanted: Flags,
    saved: Saved,
) -> list[Array]:
    """Reverse mode: the gradient of each input, given that of each output."""
    count, apply = len(operator.input_names), functools.partial(_apply, operator, call, operations)
    inputs, dy = padded(saved[0], count), saved[0][count:]
    pairs = zip(padded(wanted, count), padded(call.inputs, count), strict=True)
    flags = [bool(is_wanted and x and x.dtype.is_float) for is_wanted, x in pairs]
    chosen = tuple(compress(operator.input_names, flags))
    if not operator.derivative.is_reverse:
        return spread(apply([*inputs, *given], wanted=chosen), flags)

    # We need the gradient of <given, J^T dy>. That equals <J given, dy>, so `given` are tangents.
    varied, with_tangents = operator.derivative.wanted, [*inputs, *given]
    of_inputs = apply([*with_tangents, *_widened(call, operations, dy)], varied, chosen)
    of_dy = [None] * len(dy)
    if any(wanted[count:]):
        results = zip(
            apply(with_tangents, varied), call.inputs[count:], wanted[count:], strict=True
        )
        of_dy = [operations.cast(t, x.dtype) if x and flag else None for t, x, flag in results]
    return spread(of_inputs, flags) + of_dy


def _push_forward(
    operator: DerivativeOperator,
    call: Context,
    operations: Operations,
    arrays: Arrays,
    given: Arrays,
) -> list[Array]:
    """Forward mode: the tangent of each output, given that of each input or None."""
    count, apply = len(operator.input_names), functools.partial(_apply, operator, call, operations)
    inputs, dy, tangents = padded(arrays, count), arrays[count:], padded(given, count)
    has_tangent, wanted = [t is not None for t in tangents], operator.derivative.wanted
    varied = tuple(compress(operator.input_names, has_tangent))
    with_tangents = [*inputs, *compress(tangents, has_tangent)]
    results = apply([*with_tangents, *_widened(call, operations, dy)], varied, wanted)
    if any(t is not None for t in given[count:]):
        # J^T dy is linear in dy, so the tangents of dy add a term of the same form.
        pairs = zip(dy, given[count:], strict=True)
        of_dy = [operations.module.zeros_like(g) if t is None else t for g, t in pairs]
        terms = apply([*inputs, *of_dy], wanted=wanted)
        results = [a + b for a, b in zip(results, terms, strict=True)]
    described = [y for y in call.outputs if y.dtype.is_float]
    return [operations.cast(t, y.dtype) for t, y in zip(results, described, strict=False)]


def _apply(
    operator: DerivativeOperator,
    call: Context,
    operations: Operations,
    arrays: Arrays,
    varied: tuple[str, ...] | None = None,
    wanted: tuple[str, ...] | None = None,
) -> Sequence[Array]:
    """Calls a derivative of the operator, which leaves out any reversal of the operator's own.

    With `varied`, forward mode is applied once more, for those inputs. With `wanted`, the result is
    then reversed, for those inputs' gradients.
    """
    if wanted == ():
        return []
    tangents = operator.derivative.tangents
    if varied is not None:
        tangents += (varied,)
    derivative = Derivative(tangents, wanted is not None, wanted)
    record = _record_of(operator._replace(derivative=derivative))
    return operations.apply(record, arrays, call.parameters)


def _plan_backward(operator: DerivativeOperator, call: Context, wanted: Flags) -> Runner:
    """Reverse mode as one plan, which includes those of the operators that `_pull_back` calls."""
    forward = operator.plan_forward(call)
    memo = remembered(Memo, forward, (*wanted,))
    if memo.value is None:
        draft = Draft([*call.inputs, *[None] * len(call.outputs), *call.outputs])

        def apply(record: Any, inputs: Arrays, parameters: Parameters) -> Arrays:
            inner = Call(record, call.adapter, parameters)
            inner.infer(tuple(x and forward.describe(x) for x in inputs), call.device)
            return draft.include(record.plan_forward(inner).plan, inputs)

        inputs, dy = draft.arguments[: len(wanted)], draft.arguments[-len(call.outputs) :]
        operations = Operations(call.adapter.module, apply, draft.converted)
        results = _pull_back(operator, call, operations, dy, wanted, (inputs, ()))
        memo.value = runner_for(draft.finished(results[: len(wanted)]), forward)
    return memo.value  # type: ignore[no-any-return]


def _widened(call: Context, operations: Operations, dy: Arrays) -> list[Array]:
    """A tangent operator's outputs, and so their gradients, are never of 16 bits."""
    described = call.inputs[len(call.inputs) - len(dy) :]
    return [
        operations.cast(g, x.dtype.accumulator) for g, x in zip(dy, described, strict=True) if x
    ]
