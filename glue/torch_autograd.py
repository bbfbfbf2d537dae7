"""Records an operator call in PyTorch's autograd."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from mobula_ops._errors import OperatorError, warn
from mobula_ops._operators.call import Call, once
from mobula_ops.glue import torch_adapter, torch_formula, torch_second_order
from mobula_ops.glue.protocol import Array, Unavailable, spread


def record(call: Call, inputs: Sequence[Array | None]) -> Sequence[Array]:
    warn_of_lost_gradients(call)
    records = torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs)
    # Even with nothing to record, since it is `apply` that sees to forward mode.
    outputs: Sequence[Array] = _Operator.apply(call, records, *inputs)
    return outputs[: call.visible]


def warn_of_lost_gradients(call: Call) -> None:
    for name, tensor in call.array_parameters() if torch.is_grad_enabled() else ():
        if tensor.requires_grad:
            warn(
                f"{call.name}(): parameter '{name}' requires a gradient, but only the inputs of "
                "forward get one. Make it an input, or detach it."
            )


class _Operator(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, call: Call, records: bool, *inputs: Array | None) -> tuple[Array, ...]:
        outputs = call.forward(inputs)
        visible = outputs[: call.visible]
        ctx.set_materialize_grads(False)
        if torch.autograd.forward_ad._current_level >= 0:
            ctx.call, ctx.records = call, records
            ctx.save_for_forward(*inputs)
        if not records:
            return tuple(visible)
        ctx.call, ctx.operator_name = call, call.name
        saved_inputs, saved_outputs = call.definition.select_saved(inputs, outputs)
        # An output is saved as a twin with a version counter of its own, so that `op(x).relu_()`
        # is an error only if backward goes on to read it.
        ctx.watches = [None if y is None else _Watch(y) for y in saved_outputs]
        twins = [None if y is None else y.data for y in saved_outputs]
        ctx.state_versions = {id(t): (t, torch_adapter.version(t)) for t in call.state_arrays()}
        # Extra outputs, which link a gradient to the inputs for the sake of a second derivative.
        if twins[0] is not None:
            links = twins[: call.visible]
        else:
            links = [torch.empty(0, dtype=torch.float32, device="cpu")]
            twins += links
        ctx.save_for_backward(*saved_inputs, *twins)
        return (*visible, *links)

    @staticmethod
    def jvp(ctx: Any, _call: None, _records: None, *tangents: Array | None) -> Any:
        tangent = torch_formula.tangent(ctx.call, ctx.saved_tensors, tangents)
        return (tangent, torch.empty(0, dtype=torch.float32)) if ctx.records else tangent

    @staticmethod
    def backward(ctx: Any, *given: Array | None) -> tuple[Array | None, ...]:
        call: Call | None = ctx.call
        if call is None:
            raise OperatorError(
                f"Trying to backward through the graph a second time, but {ctx.operator_name} has "
                "freed what it saved. Specify retain_graph=True in the first backward pass."
            )
        wanted, watches, versions = ctx.needs_input_grad[2:], ctx.watches, ctx.state_versions
        gradients = list(given[: call.visible])
        for k, of_twin in enumerate(given[call.visible :]):
            if of_twin is not None and watches[k]:
                gradients[k] = of_twin if gradients[k] is None else gradients[k] + of_twin

        def checked(name: str, tensor: Array) -> Array:
            _, version = versions.get(id(tensor), (None, None))
            is_intact = version is None or version == torch_adapter.version(tensor)
            return tensor if is_intact else _modified(call, f"self.{name}", tensor)

        if versions:
            call.replace_state_arrays(checked)
        if torch.is_grad_enabled() or torch.autograd.forward_ad._current_level >= 0:
            results = _differentiable_backward(call, gradients, wanted, watches, ctx.saved_tensors)
        else:
            # Checkpointing allows one unpacking only.
            unpack = once(lambda: ctx.saved_tensors)
            with torch_adapter.without_autocast(call.outputs[0].device.kind):
                results = call.backward(
                    gradients,
                    wanted,
                    lambda: unpack()[: len(wanted)],
                    lambda: _checked_outputs(call, watches, unpack()[len(wanted) :]),
                )
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.call = ctx.state_versions = None
        return None, None, *results


def _differentiable_backward(
    call: Call,
    gradients: Sequence[Array | None],
    wanted: Sequence[bool],
    watches: Sequence[_Watch | None],
    saved: Sequence[Array | None],
) -> list[Array | None]:
    values = [*gradients, *saved]
    is_present = [value is not None for value in values]

    def parts(tensors: Sequence[Array]) -> tuple[list[Any], list[Any], list[Any]]:
        items = spread(tensors, is_present)
        middle = call.visible + len(wanted)
        outputs = _checked_outputs(call, watches, items[middle:])
        return items[: call.visible], items[call.visible : middle], outputs

    def unseen(tensors: Sequence[Array]) -> list[Array]:
        dy, inputs, outputs = parts(tensors)
        with torch_adapter.without_autocast(call.outputs[0].device.kind):
            results = call.backward(dy, wanted, lambda: inputs, lambda: outputs)
        return [result for result in results if result is not None]

    def recorded(tensors: Sequence[Array]) -> list[Array]:
        dy, inputs, outputs = parts(tensors)
        with torch._C._DisableFuncTorch():  # So that the tensors that __init__ makes are plain.
            renewed = call.renewed(torch_adapter.RECORDING)
            state = call.left_state(renewed)
        return torch_second_order.recorded_backward(renewed, state, dy, wanted, inputs, outputs)

    step = torch_second_order.Step(unseen, recorded)
    tensors = [value for value in values if value is not None]
    return spread(torch_second_order.Gradient.apply(step, *tensors), wanted)


def _checked_outputs(
    call: Call, watches: Sequence[_Watch | None], twins: Sequence[Array | None]
) -> list[Any]:
    return [
        _modified(call, f"its output {k}", y) if watch and watch.has_changed() else y
        for k, (watch, y) in enumerate(zip(watches, twins, strict=False))
    ]


class _Watch:
    """Sees in-place changes to a tensor without keeping its memory alive."""

    def __init__(self, tensor: Array) -> None:
        self._probe = tensor.detach()
        self._probe.data = tensor.new_empty(0)
        self._version = self._probe._version

    def has_changed(self) -> bool:
        return bool(self._probe._version != self._version)


def _modified(call: Call, what: str, tensor: Array) -> Unavailable:
    return Unavailable(
        "one of the variables needed for gradient computation has been modified by an inplace "
        f"operation: the backward of {call.name} reads {what}, which has changed since forward.",
        tuple(tensor.shape),
    )
