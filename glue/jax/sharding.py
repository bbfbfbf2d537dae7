"""What `jax.shard_map` must be told about an operator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from mobula_ops._memory.protocol import Array
from mobula_ops._operators.record import Arrays


def varying_together(arrays: Arrays) -> list[Array]:
    """Tells `shard_map` that each array differs between devices wherever one of the others does.

    JAX's own operations do this to their inputs. Its transpose is what sums the gradient of an
    input that all devices share.
    """
    axes = frozenset[Any]().union(*map(_varying_axes, arrays))
    return [_vary(x, (*more,)) if (more := axes - _varying_axes(x)) else x for x in arrays]


def gathered(array: Array) -> Array:
    """On a mesh with explicit axes, gives every device the whole of the array.

    On any other mesh, the compiler does this by itself.
    """
    sharding = jax.typeof(array).sharding
    if not any(sharding.spec):
        return array
    reshard = getattr(jax, "reshard", None) or jax.experimental.shard.reshard
    return reshard(array, NamedSharding(sharding.mesh, PartitionSpec()))


def result_types(holders: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
    """The types of a primitive's results, which differ between devices as its operands do."""
    types, model = [], next((x for x in operands if not x.sharding.mesh.empty), operands[0])
    for holder in holders:
        sharding = model.sharding.update(spec=PartitionSpec(*[None] * len(holder.shape)))
        changes = {"shape": holder.shape, "dtype": holder.dtype, "weak_type": False}
        types.append(model.update(**changes, sharding=sharding))
    return types


def _varying_axes(array: Array) -> frozenset[Any]:
    kind = jax.typeof(array)
    return kind.manual_axis_type.varying if hasattr(kind, "manual_axis_type") else kind.vma  # type: ignore[no-any-return]


def _vary(array: Array, axes: tuple[Any, ...]) -> Array:
    if hasattr(jax.lax, "pcast"):
        return jax.lax.pcast(array, axes, to="varying")
    return jax.lax.pvary(array, axes)
