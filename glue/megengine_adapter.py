"""MegEngine's eager tensors on the CPU. An operator sees them as read-only NumPy arrays."""

from __future__ import annotations

from typing import Any

import megengine
import numpy as np
from megengine.autodiff import Function, GradManager
from megengine.core._imperative_rt import core2
from megengine.core.autodiff.grad import Grad
from megengine.jit import tracing

from mobula_ops._errors import ArgumentTypeError, ArgumentValueError, OperatorError
from mobula_ops._memory.protocol import Array
from mobula_ops._operators.frameworks import Program
from mobula_ops._operators.record import Arrays, Flags
from mobula_ops.glue.hosted import HostAdapter, Step, narrowed


class MegEngineAdapter(HostAdapter):
    name = "MegEngine"
    array_type = megengine.Tensor

    def view(self, array: Array) -> Array:
        if tracing.is_tracing():
            raise ArgumentValueError(
                "is being traced, but megengine.jit.trace cannot see a kernel."
            )
        if not str(array.device.physical_name).startswith("cpu"):
            raise ArgumentValueError(
                f"is on {array.device}, but MegEngine is served only on the CPU."
            )
        if array.dtype.metadata:
            raise ArgumentTypeError("is quantised. Convert it with astype('float32').")
        # This waits for pending work. MegEngine caches the result, so it must not be written to.
        values = array.numpy().view()
        values.flags.writeable = False
        return values

    def _constant(self, array: Array) -> Array:
        if _is_attached(array):
            raise ArgumentValueError(
                "is being traced by a GradManager, which can follow only the inputs. Detach it."
            )
        return self.view(array)

    def wrap(self, values: Array) -> Array:
        return megengine.Tensor(narrowed(values, self.name), device=_cpu(), no_cache=True)

    def record(self, step: Step, inputs: Arrays) -> Arrays:
        wanted = [*map(_is_attached, inputs)]
        if not any(wanted):
            return super().record(step, inputs)
        # Only a second manager could ask for a second derivative.
        outputs = _Operator(step, wanted, inputs if len(Grad.stack) > 1 else ())(*inputs)
        return [y if np.dtype(y.dtype).kind == "f" else y.detach() for y in outputs]

    def pull_back(self, function: Program, inputs: Arrays, gradients: Arrays) -> Arrays | None:
        leaves = [x.detach() for x in inputs]
        with GradManager().attach(leaves) as manager:
            manager.backward([*function(*leaves)], [*gradients])
        return [x.grad for x in leaves]


def _is_attached(tensor: Array) -> bool:
    return core2.get_grad_key((tensor,)) is not None


def _cpu() -> str:
    default = str(megengine.get_default_device())
    is_cpu = default.startswith("cpu") or not megengine.is_cuda_available()
    return default if is_cpu else "cpu0"


class _Operator(Function):  # type: ignore[misc]
    def __init__(self, step: Step, wanted: Flags, watched: Arrays) -> None:
        super().__init__()
        self._step, self._wanted, self._watched = step, wanted, watched

    def forward(self, *inputs: Array) -> tuple[Array, ...]:
        outputs = self._step.forward([*map(ADAPTER.view, inputs)])
        self._shapes = [y.shape for y in outputs]
        return tuple(map(ADAPTER.wrap, outputs))

    def backward(self, *given: Array | None) -> tuple[Array | None, ...]:
        if all(gradient is None for gradient in given):
            return (None,) * len(self._wanted)
        # The gradient of a scalar comes with the shape (1,).
        pairs = zip(given, self._shapes, strict=True)
        dy = [g if g is None else ADAPTER.view(g).reshape(shape) for g, shape in pairs]
        found = self._step.backward(dy, self._wanted)
        sources = [*self._watched, *(gradient for gradient in given if gradient is not None)]
        return tuple(
            dx if dx is None else _Final(self._step.name)(ADAPTER.wrap(dx), *sources)
            for dx in found
        )


class _Final(Function):  # type: ignore[misc]
    """Refuses a second derivative. Without it, an outer manager would see a constant."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def forward(self, *inputs: Array) -> Any:
        self._count = len(inputs)
        return inputs[0]

    def backward(self, given: Array | None) -> tuple[None, ...]:
        if given is None:
            return (None,) * self._count
        raise OperatorError(f"{self._name} has no second derivative under MegEngine.")


ADAPTER = MegEngineAdapter()
