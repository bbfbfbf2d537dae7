"""Second derivatives in PyTorch. Each is either right or an error.

A gradient is always computed out of autograd's sight, as one node. Only if that node is
differentiated does backward run again, under autograd. A record's `differentiable_backward` is made
for that. Its plain `backward` is not, so that is watched for anything that autograd would miss.
"""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import torch

from mobula_ops._errors import OperatorError
from mobula_ops._memory.protocol import Array
from mobula_ops._memory.unavailable import Unavailable
from mobula_ops._operators.call import Call
from mobula_ops._operators.nested import leaves, spread, substituted
from mobula_ops._operators.record import Arrays, Flags, Saved
from mobula_ops.glue.torch import autocast, internals, transforms
from mobula_ops.glue.torch.symbolic import RECORDING
from mobula_ops.glue.torch.tensors import guard, guarded_by, is_float

# These methods take a tensor's values out of autograd's sight.
_ESCAPES = {"data_ptr", "item", "tolist", "numpy", "__array__", "__float__", "__dlpack__"}
_UNSEEN = "which forward computed out of autograd's sight"

# Takes a list of tensors, and gives the wanted gradients. Any None among those is ignored.
Backward = Callable[[Arrays], Arrays]


# This is no tuple, because torch.func would look inside one.
@dataclass(frozen=True)
class BackwardPass:
    unseen: Backward
    recorded: Backward
    # Takes a batch's size, each tensor's batch axis, and the tensors. It may give None.
    of_batch: Callable[..., Arrays | None] = lambda size, dims, tensors: None


def gradients(step: BackwardPass, tensors: Arrays, wanted: Flags) -> Arrays:
    """Runs `unseen` as a node of autograd, whose own derivatives are those of `recorded`."""
    return spread(_Gradient.apply(step, *map(_alive, tensors)), wanted)


def _alive(tensor: Array | None) -> Array | None:
    """Takes off the wrappers of transforms that have ended. torch itself takes off only one."""
    inner = tensor if tensor is None else internals.unwrap_if_dead(tensor)
    return tensor if inner is tensor else _alive(inner)


class _Gradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(step: BackwardPass, *tensors: Array) -> tuple[Array, ...]:
        return _present(step.unseen(tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.step = inputs[0]
        ctx.save_for_backward(*inputs[1:])
        ctx.save_for_forward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, *cotangents: Array) -> tuple[Array | None, ...]:
        needed = ctx.needs_input_grad[1:]

        def pull_back() -> Any:
            return _linearised(ctx.step, ctx.saved_tensors, needed)[1](cotangents)

        return None, *spread(autocast.run_without(cotangents[0].device.type, pull_back), needed)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Array | None) -> Any:
        """The pullback is linear, so the pullback of the pullback is forward mode."""
        tensors = transforms.primals(ctx.saved_tensors)
        needed = [t is not None and is_float(t) for t in tangents]
        with internals.forward_mode(True):
            results, pullback = _linearised(ctx.step, tensors, needed)
            pushforward = torch.func.vjp(pullback, tuple(map(torch.ones_like, results)))[1]
            return pushforward(tuple(itertools.compress(tangents, needed)))[0]

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[int | None], step: BackwardPass, *tensors: Array) -> Any:
        size, dims = info.batch_size, in_dims[1:]
        if results := step.of_batch(size, dims, tensors):
            return tuple(results), 0
        return transforms.map_samples(lambda *xs: _Gradient.apply(step, *xs), size, dims, tensors)


def _present(tensors: Arrays) -> tuple[Array, ...]:
    return tuple(tensor for tensor in tensors if tensor is not None)


def _linearised(step: BackwardPass, tensors: Arrays, needed: Flags) -> Any:
    def function(*varied: Array) -> tuple[Array, ...]:
        return _present(step.recorded(substituted(tensors, needed, varied)))

    return _vjp(function, *itertools.compress(tensors, needed))


def _vjp(function: Callable[..., Arrays], *tensors: Array) -> Any:
    """`torch.func.vjp`, which refuses to run under saved-tensor hooks, or else its plain twin."""
    if internals.is_transformed() or internals.forward_level() >= 0:
        return torch.func.vjp(function, *tensors)
    with torch.enable_grad():
        # One tensor may depend on another. Aliases keep each derivative a partial one.
        aliases = [
            x.view_as(x) if x.requires_grad else x.detach().requires_grad_() for x in tensors
        ]
        results = function(*aliases)

    def pullback(cotangents: Arrays) -> Arrays:
        varies = [y.requires_grad for y in results]
        if not any(varies):
            return [*map(torch.zeros_like, aliases)]
        outputs, given = ([*itertools.compress(x, varies)] for x in (results, cotangents))
        options = {"create_graph": torch.is_grad_enabled(), "materialize_grads": True}
        return torch.autograd.grad(outputs, aliases, given, **options)  # type: ignore[no-any-return]

    return results, pullback


def renewed(finished: Call) -> Call:
    """A new call for `recorded_backward`, with the discrete parts of what forward left."""
    record = finished.record
    with internals.without_transforms():  # The tensors that a new state holds must be plain.
        call = finished.renewed(RECORDING)
        if rules := record.state_rules:
            refusals = {
                label: str(refusal(record.name, f"reads {label}, {_UNSEEN}"))
                for label, values in rules.left_by_forward(finished, call).items()
                if not all(map(_is_discrete, values))
            }
            rules.carry_over(finished, call, refusals)
    return call


def recorded_backward(call: Call, dy: Arrays, wanted: Flags, saved: Saved) -> Arrays:
    """Runs backward under autograd. The call's adapter must be RECORDING."""
    record, (inputs, outputs) = call.record, saved
    if record.differentiable_backward:
        dy = [call.adapter.zeros(call.outputs[k]) if g is None else g for k, g in enumerate(dy)]
        return record.differentiable_backward(call, transforms.OPERATIONS, dy, wanted, saved)
    reason = str(refusal(record.name, f"reads a hidden output, {_UNSEEN}"))
    outputs = [
        y if k < call.visible or _is_discrete(y) else Unavailable(reason, call.outputs[k].shape)
        for k, y in enumerate(outputs)
    ]
    watch = _Watch(record.name)
    with guarded_by(watch), watch:
        return call.backward(dy, wanted, lambda: (inputs, outputs))


def is_watching() -> bool:
    """Whether this is inside a backward pass that is being differentiated."""
    return isinstance(guard.get(), _Watch)


def refusal(name: str, reason: str) -> OperatorError:
    return OperatorError(
        f"{name} has no second derivative: its backward {reason}. For one, compute the gradients "
        "from self.X, self.Y and dy with torch operations or other operators."
    )


def _is_discrete(value: Any) -> bool:
    """Whether a value is of a kind that cannot vary smoothly with an input."""
    if isinstance(value, torch.Tensor):
        return not is_float(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biu"
    return value is None or isinstance(value, numbers.Integral | str | torch.dtype | torch.device)


class _Watch(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Refuses whatever autograd would miss: as a guard a kernel, and as a mode a torch function."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def __call__(self, tensor: Array, writes: bool) -> NoReturn:
        raise refusal(self._name, "calls a kernel")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, action = kwargs or {}, getattr(func, "__name__", "")
        # Of some arguments, only the shape, the dtype or the device is used.
        if action.startswith("new_") or action.endswith("_like"):
            read = [args[1:], kwargs]
        else:
            read = [args[:1]] if action == "to" or action.endswith("_as") else [args, kwargs]
        # Another operator that backward calls lifts the guard, because it answers for itself.
        if guard.get() is not self or not any(tensor.requires_grad for tensor in _floats(read)):
            return func(*args, **kwargs)
        if action in _ESCAPES:
            raise refusal(self._name, f"calls {action}()")
        result = func(*args, **kwargs)
        made = _floats(args[0] if action == "__setitem__" else result)
        # Without grad mode, an in-place change to a tensor that requires one goes unrecorded too.
        if made and not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in made)):
            raise refusal(self._name, "detaches a tensor, or turns autograd off")
        return result


def _floats(value: Any) -> list[Array]:
    return [x for x in leaves(value) if isinstance(x, torch.Tensor) and is_float(x)]
