"""JAX arrays on the CPU. An operator is a custom_vjp, which sees them as read-only NumPy arrays."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from mobula_ops._dtypes import from_numpy, unsupported_dtype
from mobula_ops._errors import ArgumentValueError
from mobula_ops._memory.protocol import CPU, Array, Description
from mobula_ops._operators import in_place
from mobula_ops._operators.frameworks import Program
from mobula_ops._operators.record import Arrays, Flags, Parameters, Record
from mobula_ops.glue.hosted import HostAdapter, Step, narrowed
from mobula_ops.glue.jax.callbacks import Callbacks
from mobula_ops.glue.jax.sharding import varying_together


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class _Kept:
    """What forward hands to backward, besides arrays."""

    wanted: Flags
    # The step, if forward had values and ran at once. None if forward ran in a callback.
    step: Step | None


class JaxAdapter(HostAdapter):
    name = "JAX"
    array_type = jax.Array

    def describe(self, array: Array) -> Description:
        dtype = from_numpy(array.dtype) if isinstance(array.dtype, np.dtype) else None
        if dtype is None:
            raise unsupported_dtype(array.dtype)
        if isinstance(array, jax.Array) and not _is_traced(array):
            if array.is_deleted():
                raise ArgumentValueError("has been deleted, or donated to a compiled function.")
            if elsewhere := [device for device in array.devices() if device.platform != "cpu"]:
                raise ArgumentValueError(
                    f"is on {elsewhere[0]}, but JAX is served only on the CPU."
                )
        return Description(dtype, tuple(array.shape), CPU)

    def view(self, array: Array) -> Array:
        if _is_traced(array):
            raise ArgumentValueError(
                "is being traced by JAX, which can follow only the inputs of an operator."
            )
        self.describe(array)
        values = np.asarray(array).view()
        values.flags.writeable = False
        return values

    def wrap(self, values: Array) -> Array:
        values = values if jax.config.jax_enable_x64 else narrowed(values, "JAX without x64")
        return jax.device_put(values, jax.devices("cpu")[0])

    def apply(self, record: Record, inputs: Arrays, parameters: Parameters) -> Arrays:
        if record.is_in_place:
            record = in_place.on_copies(record, self.name)
        return super().apply(record, inputs, parameters)

    def record(self, step: Step, inputs: Arrays) -> Arrays:
        inputs = _with_weak_types_settled(inputs)
        if not any(map(_is_traced, inputs)):
            return super().record(step, inputs)
        inputs = varying_together(inputs, inputs)
        callbacks = Callbacks(step, [*map(self.describe, inputs)])

        def plain(*given: Array) -> Arrays:
            xs = [*map(jnp.asarray, given)]
            if any(map(_is_traced, xs)):
                return callbacks.forward(xs)[0]
            return HostAdapter.record(self, step, xs)

        def forward(*primals: Any) -> tuple[Arrays, Any]:
            xs, wanted = [jnp.asarray(p.value) for p in primals], [p.perturbed for p in primals]
            if any(map(_is_traced, xs)):
                outputs, saved = callbacks.forward(xs, saves=True)
                return outputs, (_Kept(wanted, None), saved)
            own = step._again()
            outputs = [*map(self.wrap, own.forward([*map(self.view, xs)]))]
            return outputs, (_Kept(wanted, own), None)

        def backward(residuals: Any, cotangents: Arrays) -> tuple[Array | None, ...]:
            kept, saved = residuals
            dy = [None if _is_zero(gradient) else jnp.asarray(gradient) for gradient in cotangents]
            if kept.step is None:
                return tuple(callbacks.backward(saved, dy, kept.wanted))
            if any(map(_is_traced, dy)):
                return tuple(callbacks.backward_of(kept.step, dy, kept.wanted))
            found = kept.step.backward([g if g is None else self.view(g) for g in dy], kept.wanted)
            return tuple(g if g is None else self.wrap(g) for g in found)

        function = jax.custom_vjp(plain)
        function.defvjp(forward, backward, symbolic_zeros=True)
        return function(*inputs)  # type: ignore[no-any-return]

    def pull_back(self, function: Program, inputs: Arrays, gradients: Arrays) -> Arrays | None:
        return jax.vjp(function, *inputs)[1]([*gradients])  # type: ignore[no-any-return]

    def checking(self) -> Any:
        return (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True)


def _is_traced(array: Array) -> bool:
    return isinstance(array, jax.core.Tracer)


def _with_weak_types_settled(inputs: Arrays) -> Arrays:
    """An input that was a Python float takes the dtype of the other floats, as JAX does."""
    floats = [jnp.issubdtype(x.dtype, jnp.floating) for x in inputs]
    weak = [
        is_float and x.weak_type and x.ndim == 0 for x, is_float in zip(inputs, floats, strict=True)
    ]
    strong = {x.dtype for k, x in enumerate(inputs) if floats[k] and not weak[k]}
    if len(strong) != 1:
        return inputs
    return [x.astype(*strong) if is_weak else x for x, is_weak in zip(inputs, weak, strict=True)]


def _is_zero(gradient: Array) -> bool:
    return (
        isinstance(gradient, SymbolicZero) or getattr(gradient, "dtype", None) == jax.dtypes.float0
    )


ADAPTER = JaxAdapter()
