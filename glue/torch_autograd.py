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
        outputs: Sequence[Array] = _apply((call, records, None), *inputs)
        if len(outputs) == 1:
            return outputs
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
    """An output is not saved as such, so that `op(x).relu_()` fails only if backward reads it.

    A second derivative needs the outputs that backward reads to be linked to the inputs. If all the
    inputs are saved, a replay makes that link when it is needed. Otherwise, or if hooks must see
    all that is saved, each output has a twin, which is an extra output.
    """

    @staticmethod
    def forward(ctx: Any, job: tuple[Call, bool, Any], *inputs: Array | None) -> tuple[Array, ...]:
        call, records, replayed = job
        definition = call.definition
        outputs = replayed or call.forward(inputs)
        visible = (*outputs[: -definition.hidden_outputs or None],)
        ctx.materialize_grads = False
        node = ctx.node = _Node()
        node.call, node.is_replay = call, replayed is not None
        if _forward_ad._current_level >= 0:
            ctx.save_for_forward(*inputs)
        if not records:
            return visible
        if call.instance.__dict__:
            node.state = {id(t): (t, torch_adapter.version(t)) for t in call.state_arrays()}
        if replayed or (definition.saves_all_inputs and _saved_tensor_hooks(True) is None):
            ctx.to_save, node.kept = inputs, []
            for y in (
                outputs if definition.saves_outputs else definition.select_saved((), outputs)[1]
            ):
                node.kept.append(y if y is None else (y.detach(), y._version))
            return visible
        saved_inputs, saved_outputs = definition.select_saved(inputs, outputs)
        node.watches = [None if y is None else _Watch(y) for y in saved_outputs]
        twins = [None if y is None else y.data for y in saved_outputs]
        if twins[0] is not None:
            links = twins[: call.visible]
        else:
            links = [torch.empty(0, dtype=torch.float32, device="cpu")]
            twins += links
        ctx.save_for_backward(*saved_inputs, *twins)
        return (*visible, *links)

    @staticmethod
    def jvp(ctx: Any, _job: None, *tangents: Array | None) -> Any:
        tangent = torch_formula.tangent(ctx.node.call, ctx.saved_tensors, tangents)
        return (tangent, torch.empty(0, dtype=torch.float32)) if ctx.node.watches else tangent

    @staticmethod
    def backward(ctx: Any, *given: Array | None) -> tuple[Array | None, ...]:
        node: _Node | str = ctx.node
        if isinstance(node, str):
            raise OperatorError(
                f"Trying to backward through the graph a second time, but {node} has "
                "freed what it saved. Specify retain_graph=True in the first backward pass."
            )
        call, wanted = node.call, ctx.needs_input_grad[1:]
        gradients = [*given]
        if node.watches:
            del gradients[call.visible :]
            for k, of_twin in enumerate(given[call.visible :]):
                if of_twin is not None and node.watches[k]:
                    gradients[k] = of_twin if gradients[k] is None else gradients[k] + of_twin
        if node.state:
            call.replace_state_arrays(node.checked)
        if node.is_replay and all(gradient is None for gradient in gradients):
            results: list[Array | None] = [None] * len(wanted)
        elif torch.is_grad_enabled() or _forward_ad._current_level >= 0:
            saved = ctx.saved_tensors
            inputs = saved[: len(wanted)]
            outputs = node.linked(inputs, node.outputs(saved[len(wanted) :]))
            link = saved[len(wanted) + len(outputs) :]
            results = _differentiable_backward(call, gradients, wanted, [*inputs, *outputs, *link])
        elif node.watches or torch._C._is_any_autocast_enabled():
            # Checkpointing allows one unpacking only.
            unpacked: list[Array | None] = []

            def unpack() -> list[Array | None]:
                unpacked[:] = unpacked or ctx.saved_tensors
                return unpacked

            with torch_adapter.without_autocast(call.outputs[0].device.kind):
                results = call.backward(
                    gradients,
                    wanted,
                    lambda: unpack()[: len(wanted)],
                    lambda: node.outputs(unpack()[len(wanted) :] if node.watches else ()),
                )
        else:
            results = call.backward(gradients, wanted, lambda: ctx.saved_tensors, node.outputs)
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.node = call.name
        return None, *results


# `Function.apply` only adds what `record` has seen to, and takes as long again.
_apply = super(torch.autograd.Function, _Operator).apply


class _Node:
    """What backward needs beside the saved tensors."""

    call: Call
    is_replay: bool
    # By id, each tensor on the instance, and its version.
    state: dict[int, tuple[Array, int]] | None = None
    # For each output, (itself, its version) or else a watch on its twin. None if it is not saved.
    kept: Any = ()
    watches: Sequence[_Watch | None] = ()

    def checked(self, name: str, tensor: Array) -> Array:
        _, version = (self.state or {}).get(id(tensor), (None, None))
        is_intact = version is None or version == torch_adapter.version(tensor)
        return tensor if is_intact else _modified(self.call, f"self.{name}", tensor)

    def outputs(self, twins: Sequence[Array | None] = ()) -> list[Any]:
        found = [(y, w and w.has_changed()) for w, y in zip(self.watches, twins, strict=False)]
        found += [(k[0], k[0]._version != k[1]) if k else (None, False) for k in self.kept]
        return [
            _modified(self.call, f"its output {k}", y) if has_changed else y
            for k, (y, has_changed) in enumerate(found)
        ]

    def linked(self, inputs: Sequence[Array | None], outputs: list[Any]) -> list[Any]:
        if not (self.kept and self.kept[0]):
            return outputs
        replayed = [kept[0].detach() for kept in self.kept if kept]
        fresh = _apply((self.call, True, replayed), *inputs)
        pairs = zip([*fresh, *outputs[len(fresh) :]], outputs, strict=True)
        return [y if isinstance(y, Unavailable) else linked for linked, y in pairs]


def _differentiable_backward(
    call: Call,
    gradients: Sequence[Array | None],
    wanted: Sequence[bool],
    saved: Sequence[Any],
) -> list[Array | None]:
    values = [*gradients, *saved]
    is_present = [isinstance(value, torch.Tensor) for value in values]

    def parts(tensors: Sequence[Array]) -> tuple[list[Any], list[Any], list[Any]]:
        pairs = zip(spread(tensors, is_present), values, strict=True)
        items = [value if tensor is None else tensor for tensor, value in pairs]
        middle = call.visible + len(wanted)
        return (
            items[: call.visible],
            items[call.visible : middle],
            items[middle:][: len(call.outputs)],
        )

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
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    return spread(torch_second_order.Gradient.apply(step, *tensors), wanted)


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
