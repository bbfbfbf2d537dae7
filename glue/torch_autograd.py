"""Records an operator call in PyTorch's autograd."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from mobula_ops._errors import OperatorError, warn
from mobula_ops.glue.protocol import Array, Unavailable

if TYPE_CHECKING:
    from mobula_ops._operators.call import Call


def record(call: Call, inputs: Sequence[Array | None]) -> Sequence[Array]:
    if torch.is_grad_enabled():
        for name, tensor in call.array_parameters():
            if tensor.requires_grad:
                warn(
                    f"{call.name}(): parameter '{name}' requires a gradient, but only the inputs "
                    "of forward get one. Make it an input, or detach it."
                )
        call.records = any(tensor is not None and tensor.requires_grad for tensor in inputs)
    # Even with nothing to record, since it is `apply` that refuses forward-mode derivatives.
    outputs: Sequence[Array] = _Operator.apply(call, *inputs)
    return outputs[: call.visible]


class _Operator(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Array | None) -> tuple[Array, ...]:
        outputs = call.forward(inputs)
        visible = outputs[: call.visible]
        if not call.records:
            return tuple(visible)
        ctx.call, ctx.operator_name = call, call.name
        ctx.set_materialize_grads(False)
        saved_inputs, saved_outputs = call.select_saved(inputs, outputs)
        # Saved under a version counter of their own, so that `op(x).relu_()` is an error only if
        # backward goes on to read the output.
        ctx.watches = [None if y is None else _Watch(y) for y in saved_outputs]
        saved = [*saved_inputs, *(None if y is None else y.data for y in saved_outputs)]
        ctx.state_versions = {id(t): (t, _version(t)) for t in call.state_arrays()}
        if any(kept is not given for kept, given in zip(saved_inputs, inputs, strict=True)):
            # An extra output, through which a gradient can be linked to the released inputs.
            anchor = torch.empty(0, dtype=torch.float32, device="cpu")
            saved.append(anchor)
            visible.append(anchor)
        ctx.save_for_backward(*saved)
        return tuple(visible)

    @staticmethod
    def backward(ctx: Any, *gradients: Array | None) -> tuple[Array | None, ...]:
        call: Call | None = ctx.call
        if call is None:
            raise OperatorError(
                f"Trying to backward through the graph a second time, but {ctx.operator_name} has "
                "freed what it saved. Specify retain_graph=True in the first backward pass."
            )
        wanted = ctx.needs_input_grad[1:]
        # Checkpointing allows one unpacking only.
        unpack = functools.cache(lambda: ctx.saved_tensors)

        def saved_outputs() -> list[Array | None]:
            pairs = zip(ctx.watches, unpack()[len(wanted) :], strict=False)
            return [
                _modified(call, f"its output {k}", y) if watch and watch.has_changed() else y
                for k, (watch, y) in enumerate(pairs)
            ]

        def checked(name: str, tensor: Array) -> Array:
            _, version = ctx.state_versions.get(id(tensor), (None, None))
            is_intact = version is None or version == _version(tensor)
            return tensor if is_intact else _modified(call, f"self.{name}", tensor)

        if ctx.state_versions:
            call.replace_state_arrays(checked)
        with torch.no_grad():
            results = call.backward(
                gradients[: call.visible], wanted, lambda: unpack()[: len(wanted)], saved_outputs
            )
        if torch.is_grad_enabled():
            links = [t for t in (*gradients, *unpack()) if t is not None and t.requires_grad]
            results = _NoSecondDerivative.apply(call.name, results, *links)
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.call = ctx.state_versions = None
        return None, *results


class _NoSecondDerivative(torch.autograd.Function):  # type: ignore[misc]
    """Stands between a gradient and all that it depends on.

    `once_differentiable` links to nothing, so autograd can prune it and drop a term in silence.
    """

    @staticmethod
    def forward(ctx: Any, name: str, gradients: list[Array | None], *links: Array) -> Any:
        ctx.operator_name = name
        return tuple(gradients)

    @staticmethod
    def backward(ctx: Any, *gradients: Array) -> Any:
        raise OperatorError(
            f"{ctx.operator_name} has no second derivative: autograd cannot see into its backward."
        )


class _Watch:
    """Sees in-place changes to a tensor without keeping its memory alive."""

    def __init__(self, tensor: Array) -> None:
        self._probe = tensor.detach()
        self._probe.data = tensor.new_empty(0)
        self._version = self._probe._version

    def has_changed(self) -> bool:
        return bool(self._probe._version != self._version)


def _version(tensor: Array) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def _modified(call: Call, what: str, tensor: Array) -> Unavailable:
    return Unavailable(
        "one of the variables needed for gradient computation has been modified by an inplace "
        f"operation: the backward of {call.name} reads {what}, which has changed since forward.",
        tuple(tensor.shape),
    )
