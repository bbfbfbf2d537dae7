"""Runs a rule from inside a traced JAX function, by a callback into Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from mobula_ops._memory.protocol import Array, Description
from mobula_ops._operators.record import Arrays
from mobula_ops.glue.jax.arrays import from_holder, to_holder

# A function from NumPy arrays to new ones.
Rule = Callable[[Arrays], Arrays]


def call(
    rule: Rule,
    arguments: Sequence[Description],
    holders: Sequence[Any],
    platform: str,
    arrays: Arrays,
) -> list[Array]:
    """`holders` has the shape and the dtype of each result.

    64-bit values travel as pairs of words. A callback's thread does not see a
    `with jax.enable_x64()`, and would round them.
    """
    in_words = [_in_words(holder) for holder in holders]

    def run(*words: Array) -> list[Array]:
        results = rule([*map(from_holder, words, arguments)])
        return [*map(to_holder, results, in_words)]

    words = [_bitcast(x, np.uint32) if x.dtype.itemsize == 8 else x for x in arrays]
    found = _callback(run, in_words, platform, words)
    return [_bitcast(y, holder.dtype) for y, holder in zip(found, holders, strict=True)]


def _callback(
    function: Callable[..., Arrays], holders: Sequence[Any], platform: str, arrays: Arrays
) -> Any:
    """`pure_callback` can deadlock on a CPU, when it waits for the thread that it runs on."""
    if platform != "cpu":  # The other kind would be given a GPU's memory.
        return jax.pure_callback(function, holders, *arrays, vmap_method="sequential")

    def fill(_context: Any, targets: Sequence[Any], *buffers: Any) -> None:
        for target, values in zip(targets, function(*map(np.asarray, buffers)), strict=True):
            np.copyto(np.asarray(target), values, casting="no")

    return buffer_callback(fill, holders, vmap_method="sequential")(*arrays)


def _in_words(holder: Any) -> Any:
    is_wide = holder.dtype.itemsize == 8
    return jax.ShapeDtypeStruct((*holder.shape, 2), np.uint32) if is_wide else holder


def _bitcast(array: Array, dtype: Any) -> Array:
    return array if array.dtype == dtype else jax.lax.bitcast_convert_type(array, dtype)
