"""The JAX primitive for an operator's linear map from tangents to tangents.

Forward mode runs that map, and reverse mode runs its transpose, which is the backward pass. With
`custom_vjp` in its place, an operator could not have both modes.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from mobula_ops._memory.protocol import Array, Shape
from mobula_ops._operators.nested import substituted
from mobula_ops._operators.record import Arrays
from mobula_ops.glue.jax.sharding import gathered, result_types


@dataclasses.dataclass(frozen=True, eq=False)
class LinearMap:
    name: str
    # Both take the fixed arrays, in which the map is not linear, and then a list of the others.
    forward: Callable[[Arrays, Arrays], Arrays]
    # Its list has None for a gradient of zero.
    transpose: Callable[[Arrays, Arrays], Arrays]
    fixed_count: int
    # The shape and the dtype of each result.
    holders: Sequence[Any]
    # The transpose for a batch, as in summing.py. It also takes each result's axes of the batch.
    transpose_batch: Callable[[Arrays, Arrays, Sequence[Shape]], Arrays] | None = None

    def __call__(self, fixed: Arrays, tangents: Arrays) -> Arrays:
        return _LINEAR.bind(*fixed, *tangents, linear=self)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return self.name


def jvp_of(function: Callable[[Arrays], Arrays], arrays: Arrays, tangents: Arrays) -> Any:
    """`jax.jvp`, for a function of a list. A tangent is None for an array that does not vary."""
    flags = [tangent is not None for tangent in tangents]

    def of_varied(*varied: Array) -> Arrays:
        return function(substituted(arrays, flags, varied))

    return jax.jvp(of_varied, (*compress(arrays, flags),), (*compress(tangents, flags),))


def _run(*arrays: Array, linear: LinearMap) -> list[Array]:
    return [*linear.forward(arrays[: linear.fixed_count], arrays[linear.fixed_count :])]


def _jvp(arrays: Arrays, tangents: Arrays, *, linear: LinearMap) -> Any:
    given = [None if type(tangent) is ad.Zero else tangent for tangent in tangents]
    return jvp_of(lambda xs: _run(*xs, linear=linear), arrays, given)


def _transpose(gradients: Arrays, *arrays: Array, linear: LinearMap) -> list[Array]:
    given = [None if type(gradient) is ad.Zero else gradient for gradient in gradients]
    count = linear.fixed_count
    pairs = zip(arrays[count:], linear.transpose(arrays[:count], given), strict=True)
    return [None] * count + [dx if ad.is_undefined_primal(x) else None for x, dx in pairs]


def _batch(arrays: Arrays, axes: Sequence[int | None], *, linear: LinearMap) -> Any:
    count, arrays = linear.fixed_count, [*map(gathered, arrays)]
    size = next(x.shape[d] for x, d in zip(arrays, axes, strict=True) if d is not None)
    fixed_axes, is_shared = [*axes[:count]], [d is None for d in axes[count:]]
    of_batch = linear.transpose_batch and functools.partial(
        _transpose_batch, linear.transpose_batch, size, fixed_axes, is_shared
    )
    pairs = zip(arrays[count:], axes[count:], strict=True)
    tangents = [x if d is None else jnp.moveaxis(x, d, 0) for x, d in pairs]
    if not of_batch:  # Every tangent gets the batch, and the transpose of that sums its gradients.
        flagged = zip(tangents, is_shared, strict=True)
        tangents = [jnp.broadcast_to(x, (size, *x.shape)) if flag else x for x, flag in flagged]
        is_shared = [False] * len(tangents)

    def for_each(function: Callable[[Arrays, Arrays], Arrays], other_axes: Any) -> Any:
        mapped = jax.vmap(function, (fixed_axes, other_axes), axis_size=size)
        return lambda fixed, others: mapped([*fixed], [*others])

    forward = for_each(linear.forward, [None if flag else 0 for flag in is_shared])
    transpose = for_each(linear.transpose, 0)
    if of_batch and any(is_shared):
        transpose = functools.partial(of_batch, fronts=[()] * len(tangents))
    holders = [jax.ShapeDtypeStruct((size, *y.shape), y.dtype) for y in linear.holders]
    whole = LinearMap(linear.name, forward, transpose, count, holders, of_batch)
    return whole(arrays[:count], tangents), [0] * len(holders)


def _transpose_batch(
    of_items: Callable[[Arrays, Arrays, Sequence[Shape]], Arrays],
    size: int,
    fixed_axes: Sequence[int | None],
    is_shared: Sequence[bool],
    fixed: Arrays,
    gradients: Arrays,
    fronts: Sequence[Shape],
) -> Arrays:
    """Puts one more axis of a batch behind those that are in front already."""
    rank = len(fronts[0])
    fixed = [
        jnp.expand_dims(x, rank) if d is None else jnp.moveaxis(x, d + rank, rank)
        for x, d in zip(fixed, fixed_axes, strict=True)
    ]
    fronts = [(*x, 1 if flag else size) for x, flag in zip(fronts, is_shared, strict=True)]
    results = zip(of_items(fixed, gradients, fronts), is_shared, strict=True)
    return [y.squeeze(rank) if flag else y for y, flag in results]


_LINEAR = Primitive("mobula_linear")
_LINEAR.multiple_results = True
_LINEAR.def_impl(_run)
_LINEAR.def_abstract_eval(lambda *types, linear: result_types(linear.holders, types))
ad.primitive_jvps[_LINEAR] = _jvp
ad.primitive_transposes[_LINEAR] = _transpose
batching.primitive_batchers[_LINEAR] = _batch
mlir.register_lowering(_LINEAR, mlir.lower_fun(_run, multiple_results=True))
