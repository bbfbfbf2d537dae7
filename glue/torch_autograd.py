"""Records an operator call in PyTorch's autograd."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from mobula_ops._errors import OperatorError, warn
from mobula_ops._operators.call import Call
from mobula_ops._operators.parameters import NO_PARAMETERS
from mobula_ops.glue import torch_adapter, torch_formula, torch_second_order
from mobula_ops.glue.protocol import Array, Unavailable, spread

_forward_ad = torch.autograd.forward_ad
_detach = torch.Tensor.detach
_saved_tensor_hooks = torch._C._autograd._top_saved_tensors_default_hooks


def record(call: Call, inputs: Sequence[Array | None]) -> Sequence[Array]:
    is_enabled, records = torch.is_grad_enabled(), False
    if is_enabled:
        if call.parameters is not NO_PARAMETERS:
            warn_of_lost_gradients(call)
        for x in inputs:
            if x is not None and x.requires_grad:
                records = True
                break
    if records or _forward_ad._current_level >= 0:
        outputs: Sequence[Array] = _apply(call, records, *inputs)
    else:
        torch._C._set_grad_enabled(False)
        try:
            outputs = call.forward(inputs)
        finally:
            torch._C._set_grad_enabled(is_enabled)
    return outputs[: len(call.outputs) - call.definition.hidden_outputs]


def warn_of_lost_gradients(call: Call) -> None:
    for name, tensor in call.array_parameters() if torch.is_grad_enabled() else ():
        if tensor.requires_grad:
            warn(
                f"{call.name}(): parameter '{name}' requires a gradient, but only the inputs of "
                "forward get one. Make it an input, or detach it."
            )


class _Operator(torch.autograd.Function):  # type: ignore[misc]
    """An output is saved as a twin with a version counter of its own, so that `op(x).relu_()` is
    an error only if backward goes on to read it.

    The twins are extra outputs, which link a gradient to the inputs for a second derivative.
    """

    @staticmethod
    def forward(ctx: Any, call: Call, records: bool, *inputs: Array | None) -> tuple[Array, ...]:
        definition, outputs = call.definition, call.forward(inputs)
        count = len(outputs) - definition.hidden_outputs
        ctx.materialize_grads = False
        node = ctx.node = _Node()
        node.call = call
        if _forward_ad._current_level >= 0:
            ctx.save_for_forward(*inputs)
        if not records:
            return (*outputs[:count],)
        if call.instance.__dict__:
            node.state = {id(t): (t, torch_adapter.version(t)) for t in call.state_arrays()}
        saved, saved_outputs = inputs, outputs
        if not (definition.saves_all_inputs and definition.saves_outputs):
            saved, saved_outputs = definition.select_saved(inputs, outputs)  # type: ignore[assignment]
        # A hook, as for checkpointing, means that the memory should be let go.
        watch = _weak_alias if _saved_tensor_hooks(True) else _detach
        twins, node.watches = [], []
        for y in saved_outputs:
            twins.append(y if y is None else y.data)
            node.watches.append(y if y is None else (watch(y), y._version))
        if twins[0] is not None:
            links = twins[:count]
        else:
            links = (
                []
                if definition.saves_all_inputs
                else [torch.empty(0, dtype=torch.float32, device="cpu")]
            )
            twins += links
        ctx.to_save, node.links = (*saved, *twins), len(links)
        return (*outputs[:count], *links)

    @staticmethod
    def jvp(ctx: Any, _call: None, _records: None, *tangents: Array | None) -> Any:
        tangent = torch_formula.tangent(ctx.node.call, ctx.saved_tensors, tangents)
        return (tangent, torch.empty(0, dtype=torch.float32)) if ctx.node.links else tangent

    @staticmethod
    def backward(ctx: Any, *given: Array | None) -> tuple[Array | None, ...]:
        node: _Node | str = ctx.node
        if isinstance(node, str):
            raise OperatorError(
                f"Trying to backward through the graph a second time, but {node} has "
                "freed what it saved. Specify retain_graph=True in the first backward pass."
            )
        call, wanted = node.call, ctx.needs_input_grad[2:]
        count = len(given) - node.links
        gradients = [*given[:count]]
        for k, of_twin in enumerate(given[count:]):
            if of_twin is not None and node.watches[k]:
                gradients[k] = of_twin if gradients[k] is None else gradients[k] + of_twin
        if node.state:
            call.replace_state_arrays(node.checked)
        if torch.is_grad_enabled() or _forward_ad._current_level >= 0:
            results = _differentiable_backward(node, gradients, wanted, ctx.saved_tensors)
        else:
            unpacked: list[Array | None] = []

            def inputs() -> list[Array | None]:
                if not unpacked:  # Checkpointing allows one unpacking only.
                    unpacked.extend(ctx.saved_tensors)
                return unpacked[: len(wanted)]

            def outputs() -> list[Any]:
                return node.outputs(unpacked[len(inputs()) :])

            if torch._C._is_any_autocast_enabled():
                with torch_adapter.without_autocast(call.outputs[0].device.kind):
                    results = call.backward(gradients, wanted, inputs, outputs)
            else:
                results = call.backward(gradients, wanted, inputs, outputs)
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.node = call.name
        return None, None, *results


# `Function.apply` only adds what `record` has seen to, and takes as long again.
_apply = super(torch.autograd.Function, _Operator).apply


class _Node:
    """What backward needs beside the saved tensors."""

    call: Call
    links = 0
    # By id, each tensor on the instance, and its version.
    state: dict[int, tuple[Array, int]] | None = None
    # For each output that is saved, a tensor that shares its version counter, and its version.
    watches: list[tuple[Array, int] | None]

    def checked(self, name: str, tensor: Array) -> Array:
        _, version = (self.state or {}).get(id(tensor), (None, None))
        is_intact = version is None or version == torch_adapter.version(tensor)
        return tensor if is_intact else _modified(self.call, f"self.{name}", tensor)

    def outputs(self, twins: Sequence[Array | None]) -> list[Any]:
        return [
            _modified(self.call, f"its output {k}", y)
            if watch and watch[0]._version != watch[1]
            else y
            for k, (watch, y) in enumerate(zip(self.watches, twins, strict=False))
        ]


def _differentiable_backward(
    node: _Node,
    gradients: Sequence[Array | None],
    wanted: Sequence[bool],
    saved: Sequence[Array | None],
) -> list[Array | None]:
    call, values = node.call, [*gradients, *saved]
    is_present = [value is not None for value in values]

    def parts(tensors: Sequence[Array]) -> tuple[list[Any], list[Any], list[Any]]:
        items = spread(tensors, is_present)
        middle = call.visible + len(wanted)
        return items[: call.visible], items[call.visible : middle], node.outputs(items[middle:])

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


def _weak_alias(tensor: Array) -> Array:
    """It sees in-place changes to the tensor without keeping its memory alive."""
    alias = tensor.detach()
    alias.data = tensor.new_empty(0)
    return alias


def _modified(call: Call, what: str, tensor: Array) -> Unavailable:
    return Unavailable(
        "one of the variables needed for gradient computation has been modified by an inplace "
        f"operation: the backward of {call.name} reads {what}, which has changed since forward.",
        tuple(tensor.shape),
    )
