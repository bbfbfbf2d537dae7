"""Runs a backward pass for a batch, in which an input that the items share gets one gradient.

Every array has the batch's axes in front, with a length of 1 where the items share it.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from mobula_ops._errors import NoCompilerError
from mobula_ops._kernels.native import NeedsPython
from mobula_ops._memory.protocol import Array, Shape
from mobula_ops._operators.record import Arrays
from mobula_ops.glue.jax import ffi
from mobula_ops.glue.jax.linear import jvp_of
from mobula_ops.glue.jax.primitive import Pass, bind_function


def summed(
    name: str,
    item: Pass,
    of_item: Callable[[Arrays], Arrays],
    arrays: Arrays,
    fronts: Sequence[Shape],
) -> list[Array]:
    """`of_item` runs the pass for one item. `fronts` has the batch's axes of each gradient."""
    rank = len(fronts[0])
    batch = jnp.broadcast_shapes(*fronts, *(x.shape[:rank] for x in arrays))
    pairs = [*zip(fronts, item.holders, strict=True)]
    holders = [jax.ShapeDtypeStruct((*front, *y.shape), y.dtype) for front, y in pairs]

    def item_by_item(given: Arrays) -> Arrays:
        """This has a whole gradient for each item, but works anywhere."""
        results = _mapped(of_item, rank)(
            [jnp.broadcast_to(x, (*batch, *x.shape[rank:])) for x in given]
        )
        shared = ([k for k in range(rank) if front[k] == 1] for front in fronts)
        return [y.sum(axes, keepdims=True) for y, axes in zip(results, shared, strict=True)]

    def run(platform: str, given: Arrays) -> Arrays:
        if item.planned and platform in ffi.PLATFORMS and any(x != batch for x in fronts):
            with contextlib.suppress(NeedsPython, NoCompilerError):
                return ffi.call_for_batch(item.planned, holders, platform, given, batch)
        return item_by_item(given)

    def batcher(size: int, given: Arrays, flags: Sequence[bool]) -> Arrays:
        given = [x if flag else x[None] for x, flag in zip(given, flags, strict=True)]
        return summed(name, item, of_item, given, [(size, *front) for front in fronts])

    return bind_function(
        name, run, holders, batcher, functools.partial(jvp_of, item_by_item), arrays
    )


def _mapped(function: Callable[[Arrays], Arrays], rank: int) -> Callable[[Arrays], Arrays]:
    for _ in range(rank):
        function = jax.vmap(function)
    return function
