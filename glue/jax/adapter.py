"""The adapter for JAX. On the CPU, an operator that runs at once sees read-only NumPy arrays."""

from __future__ import annotations

import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mobula_ops._dtypes import from_numpy, unsupported_dtype
from mobula_ops._errors import ArgumentTypeError, ArgumentValueError, about
from mobula_ops._memory.protocol import CPU, Array, Description
from mobula_ops._operators import in_place
from mobula_ops._operators.frameworks import Program, halves_of
from mobula_ops._operators.record import Arrays, Parameters, Record
from mobula_ops.glue.hosted import HostAdapter, Step, narrowed
from mobula_ops.glue.jax.arrays import is_on_host, is_traced, placed_like, platform_of
from mobula_ops.glue.jax.derivatives import Differentiable, run_at_once
from mobula_ops.glue.jax.passes import Passes
from mobula_ops.glue.jax.sharding import gathered, varying_together


class JaxAdapter(HostAdapter):
    name = "JAX"
    array_type = jax.Array

    def describe(self, array: Array) -> Description:
        dtype = from_numpy(array.dtype) if isinstance(array.dtype, np.dtype) else None
        if dtype is None:
            raise unsupported_dtype(array.dtype)
        if isinstance(array, jax.Array) and not is_traced(array) and array.is_deleted():
            raise ArgumentValueError("has been deleted, or donated to a compiled function.")
        return Description(dtype, tuple(array.shape), CPU)

    def view(self, array: Array) -> Array:
        if is_traced(array):
            raise ArgumentValueError(
                "is being traced by JAX, which can follow only the inputs of an operator."
            )
        self.describe(array)
        if isinstance(array, jax.Array) and platform_of(array) != "cpu":
            raise ArgumentValueError(
                "is on a GPU, where JAX can run only operators that are made from C++ alone."
            )
        values = np.asarray(array).view()
        values.flags.writeable = False
        return values

    def tracking(self, array: Array) -> str | None:
        return "is being traced by JAX" if is_traced(array) else None

    def wrap(self, values: Array) -> Array:
        values = values if jax.config.jax_enable_x64 else narrowed(values, "JAX without x64")
        return placed_like(values, ())

    def check_in_place(self, record: Record, inputs: Arrays, parameters: Parameters) -> None:
        """Only copies are written."""

    def apply(self, record: Record, inputs: Arrays, parameters: Parameters) -> Arrays:
        if record.is_in_place:
            record = in_place.on_copies(record, self.name)
        try:
            return super().apply(record, inputs, parameters)
        except ArgumentTypeError as error:
            if jax.config.jax_enable_x64 or not re.search(r"needs (u?int|float)64", str(error)):
                raise
            raise ArgumentTypeError(
                f"{error} JAX has that dtype only with jax_enable_x64."
            ) from None

    def record(self, step: Step, inputs: Arrays) -> Arrays:
        inputs, record = [*map(gathered, _with_weak_types_settled(inputs))], step._record
        if is_on_host(inputs):
            return run_at_once(step, inputs, keep=False)
        for x in () if record.plan_forward else inputs:
            if not is_traced(x):
                with about(f"{record.name}(): an input"):
                    self.view(x)
        passes = Passes(record, step._parameters, step._spread([*map(self.describe, inputs)]))
        return Differentiable(step, passes)(varying_together(inputs))

    def drawn_seed(self, beside: Array | None) -> Array:
        raise ArgumentTypeError("is needed on JAX, which has no global generator. Pass a key.")

    def fixed_seed(self, seed: int, beside: Array | None) -> Array:
        return jnp.asarray(halves_of(seed))

    def seed_from_array(self, seed: Array, beside: Array | None) -> Array:
        is_old_key = seed.dtype == jnp.uint32 and seed.ndim == 1
        if is_old_key or jnp.issubdtype(seed.dtype, jax.dtypes.prng_key):
            return jax.random.bits(seed, (2,), jnp.uint32).view(jnp.int32)
        if seed.ndim == 0 and jnp.issubdtype(seed.dtype, jnp.integer):
            high = seed >> 32 if seed.dtype.itemsize == 8 else jnp.where(seed < 0, -1, 0)
            return jnp.stack([seed.astype(jnp.int32), high.astype(jnp.int32)])
        return super().seed_from_array(seed, beside)

    def pull_back(self, function: Program, inputs: Arrays, gradients: Arrays) -> Arrays | None:
        return jax.vjp(function, *inputs)[1]([*gradients])  # type: ignore[no-any-return]

    def checking(self) -> Any:
        return (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True)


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


ADAPTER = JaxAdapter()
