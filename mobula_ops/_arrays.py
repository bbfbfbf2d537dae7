"""Helpers that let one `forward` run on every framework."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import Any

from ._debug import unwritten
from ._dtypes import as_dtype
from ._errors import ArgumentTypeError, ArgumentValueError, MobulaError, restated, summary
from ._memory.protocol import Array, Description
from ._memory.registry import ADAPTERS
from ._memory.unavailable import Unavailable
from ._operators.frameworks import FrameworkAdapter, adapter_of
from .glue import numpy_adapter  # noqa: F401  (It registers the complete adapter for NumPy.)


def size(x: Array) -> int:
    """The number of elements."""
    if (adapter := ADAPTERS.get(type(x))) and (count := adapter.size):
        return count(x)
    return math.prod(x.shape if isinstance(x, Unavailable) else _read(x, "size", "x")[1].shape)


def empty(shape: int | Iterable[int], like: Array, dtype: Any = None) -> Array:
    """An uninitialised array in the framework of `like`, on its device, by default of its dtype."""
    adapter, description = _plan("empty", shape, like, dtype)
    return adapter.as_type([unwritten.filled(adapter, adapter.empty(description))], type(like))[0]


def zeros(shape: int | Iterable[int], like: Array, dtype: Any = None) -> Array:
    """Like `empty`, but filled with zeros."""
    adapter, description = _plan("zeros", shape, like, dtype)
    return adapter.as_type([adapter.zeros(description)], type(like))[0]


def matmul(a: Array, b: Array) -> Array:
    """The framework's own matrix product, with NumPy's rules for vectors and batches."""
    (adapter, first), (other, second) = _read(a, "matmul", "a"), _read(b, "matmul", "b")
    if (adapter, first.dtype, first.device) != (other, second.dtype, second.device):
        raise ArgumentTypeError(
            f"matmul(): 'a' is {adapter.name} {first.dtype} on {first.device}, but 'b' is "
            f"{other.name} {second.dtype} on {second.device}. Convert one of them."
        )
    batches = zip(first.shape[-3::-1], second.shape[-3::-1], strict=False)
    if (
        not (first.shape and second.shape)
        or first.shape[-1] != second.shape[-2:][0]
        or any(m != n and 1 not in (m, n) for m, n in batches)
    ):
        raise ArgumentValueError(f"matmul(): cannot multiply {first.shape} by {second.shape}.")
    return adapter.as_type([adapter.matmul(a, b)], type(a))[0]


def _read(array: Array, function: str, parameter: str) -> tuple[FrameworkAdapter, Description]:
    try:
        adapter = adapter_of(array)
        return adapter, adapter.describe(array)
    except MobulaError as error:
        raise restated(error, f"{function}(): parameter '{parameter}'") from None


def _plan(
    function: str, shape: Any, like: Array, dtype: Any
) -> tuple[FrameworkAdapter, Description]:
    adapter, model = _read(like, function, "like")
    chosen = model.dtype if dtype is None else as_dtype(dtype)
    if chosen is None:
        raise ArgumentTypeError(f"{function}(): {dtype!r} is not a dtype that kernels can take.")
    try:
        lengths = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    except TypeError:
        raise ArgumentTypeError(
            f"{function}(): 'shape' must hold integers, but is {summary(shape)}."
        ) from None
    if min(lengths, default=0) < 0:
        raise ArgumentValueError(f"{function}(): the shape {lengths} has a negative length.")
    return adapter, Description(chosen, lengths, model.device)
