"""Tells JAX the derivatives of one call of an operator, by the rules of its record."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp

from mobula_ops._dtypes import DType, from_numpy, numpy_storage
from mobula_ops._errors import OperatorError
from mobula_ops._memory.protocol import CPU, Array, Description, Shape
from mobula_ops._operators.frameworks import adapter_for
from mobula_ops._operators.nested import spread
from mobula_ops._operators.record import Arrays, Flags, Operations, Parameters, Record
from mobula_ops.glue import hosted
from mobula_ops.glue.jax.arrays import from_holder, is_on_host, is_traced, placed_like
from mobula_ops.glue.jax.linear import LinearMap, jvp_of
from mobula_ops.glue.jax.passes import Passes
from mobula_ops.glue.jax.primitive import Pass, bind
from mobula_ops.glue.jax.summing import summed

# Takes the inputs and the residuals, the flags of the wanted gradients, and a gradient or None for
# each visible output. Returns the wanted gradients.
_Backward = Callable[[Arrays, Flags, Arrays], Arrays]


def _apply(record: Record, inputs: Arrays, parameters: Parameters) -> Arrays:
    adapter: Any = adapter_for(jax.Array)
    return adapter.apply(record, inputs, parameters)  # type: ignore[no-any-return]


def _cast(array: Array, dtype: DType) -> Array:
    return array.astype(jax.dtypes.canonicalize_dtype(numpy_storage(dtype)))


_OPERATIONS = Operations(jnp, _apply, _cast)


class Differentiable:
    def __init__(self, step: hosted.Step, passes: Passes) -> None:
        self._step, self._passes, self._record = step, passes, passes.record
        self._backward_name = f"{step.name}_backward"

    def __call__(self, inputs: Arrays) -> Arrays:
        return bind(self._record.name, lambda: self._passes.forward(saves=False), self._jvp, inputs)

    def _jvp(self, inputs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        if self._record.plan_forward or not is_on_host(inputs):
            saving = Differentiable(self._step, self._passes.with_residuals())
            results, found = saving._saving_jvp(inputs, tangents)
            return results[: self._passes.model.visible], found[: self._passes.model.visible]
        # A class that can run at once keeps its state for backward, so forward is not repeated.
        step = self._step._again()
        outputs = run_at_once(step, inputs, keep=True)
        backward = functools.partial(self._backward_of_step, step)
        return outputs, self._tangents(backward, inputs, tangents, outputs)

    def _saving_jvp(self, inputs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        """What is saved gets no tangents, so a backward that reads it has no derivative."""
        passes = self._passes
        # An outer transform may differentiate this forward pass too.
        results = bind(
            self._record.name, lambda: passes.forward(saves=True), self._saving_jvp, inputs
        )
        outputs, fixed = results[: passes.model.visible], [*inputs, *passes.residuals(results)]
        of_batch = self._backward_of_batch if self._record.plan_forward else None
        found = self._tangents(self._backward, fixed, tangents, outputs, of_batch)
        return results, [*found, *[None] * (len(results) - len(outputs))]

    def _tangents(
        self,
        backward: _Backward,
        fixed: Arrays,
        tangents: Arrays,
        outputs: Arrays,
        of_batch: Any = None,
    ) -> list[Array]:
        """Each output's tangent, or None. `fixed` has the inputs and then the residuals."""
        passes, wanted = self._passes, [tangent is not None for tangent in tangents]
        is_float = [jnp.issubdtype(y.dtype, jnp.inexact) for y in outputs]
        if not (any(wanted) and any(is_float)):
            return [None] * len(outputs)

        def forward(fixed: Arrays, given: Arrays) -> Arrays:
            inputs = spread(fixed, passes.is_present)
            given = spread(spread(passes.after_forward(fixed, given), wanted), passes.is_present)
            return [*compress(passes.model.tangents(_OPERATIONS, inputs, given), is_float)]

        def transpose(fixed: Arrays, gradients: Arrays) -> Arrays:
            return hosted.conjugated(
                backward(fixed, wanted, spread(hosted.conjugated(gradients), is_float))
            )

        def transpose_batch(fixed: Arrays, gradients: Arrays, fronts: Sequence[Shape]) -> Arrays:
            dy = spread(hosted.conjugated(gradients), is_float)
            return hosted.conjugated(of_batch(fixed, wanted, dy, fronts))

        holders = [jax.ShapeDtypeStruct(y.shape, y.dtype) for y in compress(outputs, is_float)]
        linear = LinearMap(
            self._record.name, forward, transpose, len(fixed), holders, of_batch and transpose_batch
        )
        return spread(linear(fixed, [*compress(tangents, wanted)]), is_float)

    def _backward(self, fixed: Arrays, wanted: Flags, gradients: Arrays) -> Arrays:
        passes, is_given = self._passes, [dy is not None for dy in gradients]

        def from_operators(arrays: Arrays) -> Arrays:
            rule, inputs = self._record.differentiable_backward, spread(arrays, passes.is_present)
            if rule is None:
                raise self._no_second_derivative()
            pairs = zip(spread(arrays[len(fixed) :], is_given), passes.visible, strict=True)
            dy = [jnp.zeros(y.shape, numpy_storage(y.dtype)) if g is None else g for g, y in pairs]
            dy = [*passes.after_forward(arrays[: len(fixed)], dy)]
            flags = spread(wanted, passes.is_present, False)
            return [*compress(rule(passes.model, _OPERATIONS, dy, flags, (inputs, ())), flags)]

        jvp = functools.partial(jvp_of, from_operators)
        arrays = [*fixed, *compress(gradients, is_given)]
        return bind(self._backward_name, lambda: passes.backward(wanted, is_given), jvp, arrays)

    def _backward_of_batch(
        self, fixed: Arrays, wanted: Flags, gradients: Arrays, fronts: Sequence[Shape]
    ) -> Arrays:
        is_given, count = [dy is not None for dy in gradients], len(fixed)

        def of_item(arrays: Arrays) -> Arrays:
            return self._backward(arrays[:count], wanted, spread(arrays[count:], is_given))

        item, arrays = (
            self._passes.backward(wanted, is_given),
            [*fixed, *compress(gradients, is_given)],
        )
        return summed(self._backward_name, item, of_item, arrays, fronts)

    def _backward_of_step(
        self, step: hosted.Step, inputs: Arrays, wanted: Flags, gradients: Arrays
    ) -> Arrays:
        """The gradients may be traced although forward has run at once, as under jax.jacrev."""
        is_given = [dy is not None for dy in gradients]
        if not any(is_given):
            return [*map(jnp.zeros_like, compress(inputs, wanted))]

        def rule(given: Arrays) -> Arrays:
            return [*compress(step.backward(spread(given, is_given), wanted), wanted)]

        def refuse(*_: Arrays) -> Any:
            raise self._no_second_derivative()

        given = [*compress(gradients, is_given)]
        results = [*compress(self._passes.inputs, wanted)]
        backward = Pass(rule, [*map(_description, given)], results)
        found = bind(self._backward_name, lambda: backward, refuse, given)
        pairs = zip(found, compress(inputs, wanted), strict=True)
        return [dx if is_traced(x) or is_traced(dx) else placed_like(dx, [x]) for dx, x in pairs]

    def _no_second_derivative(self) -> OperatorError:
        return OperatorError(
            f"{self._record.name} has no second derivative under JAX. Only an operator whose "
            "gradient is derived from its C++ has one."
        )


def run_at_once(step: hosted.Step, inputs: Arrays, keep: bool) -> list[Array]:
    """Runs forward on arrays that NumPy can read."""
    outputs = step.forward([from_holder(x, _description(x)) for x in inputs], keep=keep)
    if not jax.config.jax_enable_x64:
        outputs = [hosted.narrowed(y, "JAX without x64") for y in outputs]
    return [placed_like(y, inputs) for y in outputs]


def _description(array: Array) -> Description:
    dtype: Any = from_numpy(array.dtype)
    return Description(dtype, array.shape, CPU)
