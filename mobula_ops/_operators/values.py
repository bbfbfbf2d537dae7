"""Puts whatever an author offers as a result, such as a number or a NumPy array, into an array.

Each `label` names the result, and is the subject of an error's message.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .._dtypes import from_numpy
from .._errors import MobulaError, OperatorError, restated, summary
from .._memory.protocol import Array, Description
from .._memory.unavailable import Unavailable
from .arrays import ArrayAdapter
from .frameworks import adapter_for

# The values of `req`, which says how a result is to be stored, in the order of MXNet's codes.
REQUESTS = ("null", "write", "inplace", "add")


def store(adapter: ArrayAdapter, target: Array, value: Any, label: str, adds: bool = False) -> None:
    """Broadcasts and casts `value`, and writes it to `target` or adds it."""
    description = adapter.describe(target)
    source = broadcastable(adapter, value, description, label)
    if adds:
        source = target + adapter.converted(source, description)
    adapter.assign(target, source)


def broadcastable(adapter: ArrayAdapter, value: Any, target: Description, label: str) -> Array:
    """Like `as_array`, but raises unless the array can be broadcast and cast to the target."""
    source, (dtype, shape, _) = as_array(adapter, value, label), target
    if "complex" in str(source.dtype) and not dtype.is_complex:
        raise OperatorError(f"{label} is {dtype}, and cannot hold complex numbers. Take a part.")
    given = tuple(source.shape)
    padded = (1,) * len(given) + shape
    if any(got not in (1, want) for got, want in zip(given[::-1], padded[::-1], strict=False)):
        raise OperatorError(f"{label} has shape {given}, which does not broadcast to {shape}.")
    return source


def as_array(adapter: ArrayAdapter, value: Any, label: str) -> Array:
    """The value as an array of the adapter's framework or of NumPy."""
    if isinstance(value, Unavailable):
        value.refuse()
    other = adapter_for(type(value))
    try:
        if isinstance(value, adapter.array_type):
            adapter.describe(value)
            return value
        if other and other.takes_numpy:
            return other.to_numpy(value)
    except MobulaError as error:
        raise restated(error, label) from None
    if other is None or isinstance(value, np.ndarray):
        try:
            array = np.asarray(value)
        except (TypeError, ValueError, RuntimeError):
            pass
        else:
            if from_numpy(array.dtype):
                return array
    raise OperatorError(
        f"{label} must be a {adapter.name} array or a number, not {summary(value)}."
    )
