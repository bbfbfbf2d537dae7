"""Records an operator call in PyTorch's autograd."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from mobula_ops._errors import OperatorError, warn
from mobula_ops._operators.call import Call, as_result
from mobula_ops._operators.parameters import NO_PARAMETERS
from mobula_ops.glue import torch_adapter, torch_formula, torch_second_order
from mobula_ops.glue.protocol import Array, Unavailable, spread

_forward_ad = torch.autograd.forward_ad
_is_grad_enabled = torch.is_grad_enabled
_is_any_autocast_on = torch._C._is_any_autocast_enabled
_keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph
_saved_tensor_hooks = torch._C._autograd._top_saved_tensors_default_hooks


def record(node: Node, inputs: Sequence[Array | None]) -> Any:
    """One output comes back bare, and several as a tuple."""
    is_enabled = _is_grad_enabled()
    if is_enabled:
        if node.parameters is not NO_PARAMETERS:
            warn_of_lost_gradients(node)
        for x in inputs:
            if x is not None and x.requires_grad:
                node.is_recorded = True
                break
    if node.is_recorded or _forward_ad._current_level >= 0:
        outputs = _apply(node, *inputs)
        if type(outputs) is not tuple:
            return outputs
    else:
        torch._C._set_grad_enabled(False)
        try:
            outputs = node.forward(inputs)
        finally:
            torch._C._set_grad_enabled(is_enabled)
    return as_result(outputs[: node.visible])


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
    def forward(ctx: Any, node: Node, *inputs: Array | None) -> Any:
        definition, outputs = node.definition, node.forward(inputs)
        ctx.node, ctx.materialize_grads = node, False
        if _forward_ad._current_level >= 0:
            ctx.save_for_forward(*inputs)
        if not node.is_recorded:
            return (*outputs[: node.visible],)
        if node.instance.__dict__:
            node.state = {id(t): (t, torch_adapter.version(t)) for t in node.state_arrays()}
        is_blind = getattr(definition.authored, "backward", False) is definition.blind_backward
        if is_blind and definition.saves_all_inputs and len(outputs) == 1:
            ctx.to_save = inputs
            return outputs[0]
        saved, saved_outputs = definition.select_saved(inputs, outputs)
        if is_blind:
            saved_outputs[: node.visible] = [None] * node.visible
        twins, links = node.watch(saved_outputs)
        ctx.to_save = (*saved, *twins)
        return (*outputs[: node.visible], *links)

    @staticmethod
    def jvp(ctx: Any, _node: None, *tangents: Array | None) -> Any:
        tangent = torch_formula.tangent(ctx.node, ctx.saved_tensors, tangents)
        return (tangent, torch.empty(0, dtype=torch.float32)) if ctx.node.links else tangent

    @staticmethod
    def backward(ctx: Any, *given: Array | None) -> tuple[Array | None, ...]:
        node: Node | str = ctx.node
        if isinstance(node, str):
            raise OperatorError(
                f"Trying to backward through the graph a second time, but {node} has "
                "freed what it saved. Specify retain_graph=True in the first backward pass."
            )
        wanted = ctx.needs_input_grad[1:]
        gradients = node.with_twins(given) if node.links else given
        if node.state:
            node.replace_state_arrays(node.checked)
        if _is_grad_enabled() or _forward_ad._current_level >= 0:
            results = _differentiable_backward(node, gradients, wanted, ctx.saved_tensors)
        else:
            unpacked: list[Array | None] = []

            def inputs() -> list[Array | None]:
                if not unpacked:  # Checkpointing allows one unpacking only.
                    unpacked.extend(ctx.saved_tensors)
                return unpacked[: len(wanted)]

            def outputs() -> list[Any]:
                return node.unchanged(unpacked[len(inputs()) :])

            if _is_any_autocast_on():
                with torch_adapter.without_autocast(node.outputs[0].device.kind):
                    results = node.backward(gradients, wanted, inputs, outputs)
            else:
                results = node.backward(gradients, wanted, inputs, outputs)
        if not _keeps_graph():
            ctx.node = node.definition.name
        return None, *results


# `Function.apply` only adds what `record` has seen to, and takes as long again.
_apply = super(torch.autograd.Function, _Operator).apply
# The engine's own way to backward first looks for other spellings of it, on every call.
_Operator._backward_cls.apply = _Operator.backward


class Node(Call):
    """A call, with what its backward needs beside the saved tensors."""

    is_recorded = False
    links = 0
    # By id, each tensor on the instance, and its version.
    state: dict[int, tuple[Array, int]] | None = None
    # For each output that is saved, a tensor that shares its version counter, and its version.
    watches: Sequence[tuple[Array, int] | None] = ()

    def watch(
        self, outputs: Sequence[Array | None]
    ) -> tuple[list[Array | None], list[Array | None]]:
        """For the outputs that backward needs: the twins to save, and those to return."""
        # A hook, as for checkpointing, means that the memory should be let go.
        alias = _weak_alias if _saved_tensor_hooks(True) else torch.Tensor.detach
        self.watches = [y if y is None else (alias(y), y._version) for y in outputs]
        twins = [y if y is None else y.data for y in outputs]
        if twins[0] is not None:
            links = twins[: self.visible]
        elif self.definition.saves_all_inputs:
            links = []
        else:
            links = [torch_adapter.allocate((0,), (1,), torch.float32)]
            twins += links
        self.links = len(links)
        return twins, links

    def with_twins(self, given: Sequence[Array | None]) -> list[Array | None]:
        """Each output's gradient, with its twin's added."""
        gradients = [*given[: self.visible]]
        for k, of_twin in enumerate(given[self.visible :]):
            if of_twin is not None and self.watches[k]:
                gradients[k] = of_twin if gradients[k] is None else gradients[k] + of_twin
        return gradients

    def checked(self, name: str, tensor: Array) -> Array:
        _, version = (self.state or {}).get(id(tensor), (None, None))
        is_intact = version is None or version == torch_adapter.version(tensor)
        return tensor if is_intact else _modified(self, f"self.{name}", tensor)

    def unchanged(self, twins: Sequence[Array | None]) -> list[Any]:
        """The outputs for backward: None if not saved, and a stand-in if changed since."""
        found: list[Any] = [None] * len(self.outputs)
        for k, watch in enumerate(self.watches):
            if watch:
                is_intact = watch[0]._version == watch[1]
                found[k] = twins[k] if is_intact else _modified(self, f"its output {k}", twins[k])
        return found


def _differentiable_backward(
    node: Node,
    gradients: Sequence[Array | None],
    wanted: Sequence[bool],
    saved: Sequence[Array | None],
) -> list[Array | None]:
    values = [*gradients, *saved]
    is_present = [value is not None for value in values]

    def parts(tensors: Sequence[Array]) -> tuple[list[Any], list[Any], list[Any]]:
        items = spread(tensors, is_present)
        middle = node.visible + len(wanted)
        return items[: node.visible], items[node.visible : middle], node.unchanged(items[middle:])

    def unseen(tensors: Sequence[Array]) -> list[Array]:
        dy, inputs, outputs = parts(tensors)
        with torch_adapter.without_autocast(node.outputs[0].device.kind):
            results = node.backward(dy, wanted, lambda: inputs, lambda: outputs)
        return [result for result in results if result is not None]

    def recorded(tensors: Sequence[Array]) -> list[Array]:
        dy, inputs, outputs = parts(tensors)
        with torch._C._DisableFuncTorch():  # So that the tensors that __init__ makes are plain.
            renewed = node.renewed(torch_adapter.RECORDING)
            state = node.left_state(renewed)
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
