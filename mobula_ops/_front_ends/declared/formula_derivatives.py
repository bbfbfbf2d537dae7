"""A formula's optional rules: derivatives of any order, forward mode, and batching.

Each partial derivative of a formula is an operator of the same kind, so a framework can go on
differentiating whatever is made from those.
"""

from __future__ import annotations

from ..._dtypes import DType
from ..._kernels.binding import ABSENT
from ..._memory.protocol import Array, Shape
from ..._operators.record import Arrays, Batch, Context, Flags, Operations, Parameters, Saved
from ..classes.inherited import Declared

# These parameters turn the operator into one of its own partial derivatives, with a chosen dtype.
# Exported graphs store their names. They are the two fixed values of a call.
ORDER, DTYPE = "mobula_order", "mobula_dtype"


def backward(
    formula: Declared,
    call: Context,
    operations: Operations,
    dy: Arrays,
    wanted: Flags,
    saved: Saved,
) -> list[Array]:
    gradients: list[Array] = [None] * len(wanted)
    for k, x in enumerate(call.inputs):
        if x and wanted[k]:
            term = _term(formula, call, operations, saved[0], k, dy[0])
            gradients[k] = operations.cast(_summed_to(x.shape, term), x.dtype)
    return gradients


def tangents(
    formula: Declared, call: Context, operations: Operations, inputs: Arrays, given: Arrays
) -> list[Array]:
    terms = [
        _term(formula, call, operations, inputs, k, t) for k, t in enumerate(given) if t is not None
    ]
    return [operations.cast(sum(terms[1:], terms[0]), call.outputs[0].dtype)]


def batch(formula: Declared, call: Context, size: int, is_batched: Flags) -> Batch:
    """The batch is one more axis to broadcast along, in front of all the output's axes."""
    (output,) = call.outputs
    shapes: list[Shape | None] = [None] * len(call.inputs)
    for k, x in enumerate(call.inputs):
        if x and is_batched[k]:
            shapes[k] = (size, *[1] * (len(output.shape) - len(x.shape)), *x.shape)
    return Batch(formula.record, _derivative(call, output.dtype), shapes)


def _derivative(call: Context, dtype: DType, *inputs: int) -> Parameters:
    """The parameters that give this call's derivative by those inputs, in this dtype."""
    pairs = zip(call.record.input_names, call.values.numbers, strict=True)
    numbers = {name: x for name, x in pairs if x is not ABSENT}
    order = tuple(sorted((*call.values.fixed[0], *inputs)))
    return Parameters((), {**numbers, ORDER: order, DTYPE: dtype.name})


def _term(
    formula: Declared, call: Context, operations: Operations, inputs: Arrays, k: int, weight: Array
) -> Array:
    """The derivative by input k, times a weight. As in the kernel, a zero weight gives zero."""
    widened = [
        operations.cast(x, found.dtype.accumulator) if found and found.dtype.is_float else x
        for x, found in zip(inputs, call.inputs, strict=True)
    ]
    parameters = _derivative(call, call.outputs[0].dtype.accumulator, k)
    slope, module = operations.apply(formula.record, widened, parameters)[0], operations.module
    return module.where(module.isfinite(slope) | (weight != 0), slope, 0) * weight


def _summed_to(shape: Shape, array: Array) -> Array:
    """Sums over the axes along which an input of this shape was broadcast."""
    padded = (1,) * (array.ndim - len(shape)) + shape
    axes = tuple(d for d, length in enumerate(padded) if length != array.shape[d])
    return (array.sum(axis=axes) if axes else array).reshape(shape)
