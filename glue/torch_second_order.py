"""Second derivatives in PyTorch: right, or an error.

A gradient is always computed unseen, as one node. Only if that node is differentiated does the
author's backward run again, under autograd, watched for anything that autograd would miss.
"""

from __future__ import annotations

import contextvars
import itertools
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from mobula_ops._errors import OperatorError
from mobula_ops._operators.call import Call
from mobula_ops._operators.state import leaves
from mobula_ops.glue import torch_adapter, torch_formula
from mobula_ops.glue.protocol import Array, Unavailable, spread

# The operator whose backward is being watched. An operator that it calls answers for itself.
watched: contextvars.ContextVar[str | None] = contextvars.ContextVar("watched", default=None)

_ESCAPES = {"data_ptr", "item", "tolist", "numpy", "__array__", "__float__", "__dlpack__"}


@dataclass(frozen=True)
class Step:
    """One backward pass, as two functions from the same tensors to the same gradients."""

    unseen: Callable[[Sequence[Array]], Sequence[Array]]
    recorded: Callable[[Sequence[Array]], Sequence[Array]]


class Gradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(step: Step, *tensors: Array) -> tuple[Array, ...]:
        return tuple(step.unseen(tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.step = inputs[0]
        ctx.save_for_backward(*inputs[1:])
        ctx.save_for_forward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, *cotangents: Array) -> tuple[Array | None, ...]:
        needed = ctx.needs_input_grad[1:]
        with torch_adapter.without_autocast(cotangents[0].device.type):
            _, pullback = _linearised(ctx.step, ctx.saved_tensors, needed)
            return None, *spread(pullback(cotangents), needed)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Array | None) -> Any:
        """The pullback is linear, and so its own pullback is this."""
        tensors = torch_formula.primals(ctx.saved_tensors)
        needed = [t is not None and t.is_floating_point() for t in tangents]
        with torch.autograd.forward_ad._set_fwd_grad_enabled(True):
            results, pullback = _linearised(ctx.step, tensors, needed)
            pushforward = torch.func.vjp(pullback, tuple(map(torch.ones_like, results)))[1]
            return pushforward(tuple(itertools.compress(tangents, needed)))[0]

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[int | None], step: Step, *tensors: Array) -> Any:
        return map_samples(
            lambda *sample: Gradient.apply(step, *sample), info, in_dims[1:], tensors
        )


def _linearised(step: Step, tensors: Sequence[Array], needed: Sequence[bool]) -> Any:
    def gradients(*varied: Array) -> tuple[Array, ...]:
        pairs = zip(spread(varied, needed), tensors, strict=True)
        return tuple(step.recorded([fixed if x is None else x for x, fixed in pairs]))

    return torch.func.vjp(gradients, *itertools.compress(tensors, needed))


def map_samples(
    function: Callable[..., Sequence[Array]],
    info: Any,
    in_dims: Sequence[int | None],
    tensors: Sequence[Array],
) -> tuple[tuple[Array, ...], int]:
    """A vmap rule that holds for any operator: a loop."""

    def sample(tensor: Array, dim: int | None, k: int) -> Array:
        if dim is None:
            return tensor
        # An empty batch still needs the shapes of the results, which a sample of zeros gives.
        return tensor.select(dim, k) if info.batch_size else tensor.sum(dim, dtype=tensor.dtype)

    results = [
        function(*(sample(t, dim, k) for t, dim in zip(tensors, in_dims, strict=True)))
        for k in range(max(info.batch_size, 1))
    ]
    return tuple(torch.stack(column)[: info.batch_size] for column in zip(*results, strict=True)), 0


def recorded_backward(
    call: Call,
    state: dict[str, Any],
    gradients: Sequence[Array | None],
    wanted: Sequence[bool],
    inputs: Sequence[Any],
    outputs: Sequence[Any],
) -> list[Array]:
    """The wanted gradients. `call` has a new instance, and `state` is what forward left on it."""

    if torch_formula.is_formula(call):
        return torch_formula.gradients(call, inputs, gradients[0], wanted)

    def usable(value: Any, what: str) -> Any:
        if all(map(_is_discrete, leaves(value))):
            return value
        reason = refusal(call.name, f"reads {what}, which forward computed out of autograd's sight")
        return Unavailable(str(reason), getattr(value, "shape", ()))

    vars(call.instance).update({name: usable(v, f"self.{name}") for name, v in state.items()})
    hidden = [usable(y, "a hidden output") for y in outputs[call.visible :]]
    token = watched.set(call.name)
    try:
        with _Watch():
            results = call.backward(
                gradients, wanted, lambda: inputs, lambda: [*outputs[: call.visible], *hidden]
            )
    finally:
        watched.reset(token)
    return [result for result in results if result is not None]


def refusal(name: str, reason: str) -> OperatorError:
    return OperatorError(
        f"{name} has no second derivative: its backward {reason}. For one, compute the gradients "
        "from self.X, self.Y and dy with torch operations or other operators."
    )


def _is_discrete(value: Any) -> bool:
    """Whether it cannot vary smoothly with an input."""
    if isinstance(value, torch.Tensor):
        return not value.is_floating_point()
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biu"
    return value is None or isinstance(value, numbers.Integral | str | torch.dtype | torch.device)


class _Watch(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name, action = kwargs or {}, watched.get(), getattr(func, "__name__", "")
        # Of some arguments, only the shape, the dtype or the device is used.
        if action.startswith("new_") or action.endswith("_like"):
            read = [args[1:], kwargs]
        else:
            read = [args[:1]] if action == "to" or action.endswith("_as") else [args, kwargs]
        if name is None or not any(tensor.requires_grad for tensor in _floats(read)):
            return func(*args, **kwargs)
        if action in _ESCAPES:
            raise refusal(name, f"calls {action}()")
        result = func(*args, **kwargs)
        made = _floats(args[0] if action == "__setitem__" else result)
        # Without grad mode, an in-place change to a tensor that requires one goes unrecorded too.
        if made and not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in made)):
            raise refusal(name, "detaches a tensor, or turns autograd off")
        return result


def _floats(value: Any) -> list[Array]:
    return [x for x in leaves(value) if isinstance(x, torch.Tensor) and x.is_floating_point()]
