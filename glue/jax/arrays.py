"""How an operator's arrays are held in JAX's, and on which devices."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from mobula_ops._dtypes import DTYPES, numpy_storage
from mobula_ops._memory.protocol import Array, Description
from mobula_ops._operators.record import Arrays


def is_traced(array: Array) -> bool:
    return isinstance(array, jax.core.Tracer)


def platform_of(array: Array) -> str:
    return str(next(iter(array.devices())).platform)


def is_on_host(arrays: Arrays) -> bool:
    """Whether NumPy can read all these arrays now."""
    return not any(is_traced(x) or platform_of(x) != "cpu" for x in arrays)


def placed_like(values: Array, inputs: Arrays) -> Array:
    """A JAX array of these values, on the devices where JAX would put a result of those inputs."""
    committed = [x for x in inputs if not is_traced(x) and x.committed]
    if not committed:
        cpu = None if jax.default_backend() == "cpu" else jax.devices("cpu")[0]
        return jax.device_put(values, cpu)
    model = next((x for x in committed if x.shape == values.shape), committed[0])
    sharding = model.sharding
    if model.shape != values.shape and isinstance(sharding, NamedSharding):
        sharding = NamedSharding(sharding.mesh, PartitionSpec())
    return jax.device_put(values, sharding)


def is_lacking(description: Description) -> bool:
    """Whether JAX, as it is now set, has no such dtype."""
    return description.dtype.part.numpy.itemsize == 8 and not jax.config.jax_enable_x64


def narrowed(description: Description) -> Description:
    """What JAX makes of such an array."""
    name = description.dtype.name.replace("64", "32").replace("128", "64")
    return description._replace(dtype=DTYPES[name]) if is_lacking(description) else description


def holder_of(description: Description) -> Any:
    """The shape and the dtype of a JAX array with the very same bytes."""
    if is_lacking(description):
        return jax.ShapeDtypeStruct((*description.shape, 2), np.uint32)
    return jax.ShapeDtypeStruct(description.shape, numpy_storage(description.dtype))


def from_holder(holder: Array, description: Description) -> Array:
    """A read-only NumPy array of those bytes."""
    values = _reinterpreted(holder, numpy_storage(description.dtype), description.shape)
    values.flags.writeable = False
    return values


def to_holder(values: Array, holder: Any) -> Array:
    return _reinterpreted(values, holder.dtype, holder.shape)


def _reinterpreted(array: Array, dtype: Any, shape: tuple[int, ...]) -> Array:
    return np.asarray(array, order="C").reshape(-1).view(dtype).reshape(shape)
