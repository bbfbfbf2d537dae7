"""The JAX primitive that runs one rule of an operator."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from mobula_ops._errors import NoCompilerError
from mobula_ops._kernels.native import NeedsPython
from mobula_ops._memory.protocol import Array, Description
from mobula_ops._operators.record import Arrays, Flags
from mobula_ops.glue.jax import callbacks, ffi
from mobula_ops.glue.jax.arrays import (
    from_holder,
    holder_of,
    is_on_host,
    placed_like,
    to_holder,
)
from mobula_ops.glue.jax.sharding import gathered, result_types

# Takes the size of a batch, the arrays, and a flag for each that has the batch as its first axis.
# Returns the results of all items, or None if it has no better way than a loop.
Batcher = Callable[[int, Arrays, Flags], Arrays | None]
# Takes the arrays and their tangents, and returns the results and theirs. None stands for zero.
Jvp = Callable[[Arrays, Arrays], tuple[Arrays, Arrays]]
# This stands for the platform under jax.export, whichever that is.
EXPORT = "export"


@dataclasses.dataclass(frozen=True, eq=False)
class Pass:
    """A rule, with the descriptions of its arrays. It takes and gives their holders."""

    rule: callbacks.Rule
    arguments: Sequence[Description]
    results: Sequence[Description]
    # Gives the same results as the rule, by a plan for a device.
    planned: ffi.Planned | None = None
    batcher: Batcher = lambda size, arrays, flags: None
    # Gives the same results too, by a call that an exported library serves.
    exported: Callable[[Arrays], Arrays] | None = None

    @functools.cached_property
    def holders(self) -> list[Any]:
        return [*map(holder_of, self.results)]

    def run(self, platform: str, arrays: Arrays) -> Arrays:
        if platform == EXPORT and self.exported:
            return self.exported(arrays)
        if is_on_host(arrays):
            results = self.rule([*map(from_holder, arrays, self.arguments)])
            return [placed_like(y, arrays) for y in map(to_holder, results, self.holders)]
        if self.planned and platform in ffi.PLATFORMS:
            with contextlib.suppress(NeedsPython, NoCompilerError):
                return ffi.call(self.planned, self.holders, platform, arrays)
        return callbacks.call(self.rule, self.arguments, self.holders, platform, arrays)


def bind(name: str, make_pass: Callable[[], Pass], jvp: Jvp | None, arrays: Arrays) -> list[Array]:
    """Calls a pass. It is made only when it is needed, since `jvp` may do without it.

    `custom_jvp` cannot serve here, because JAX drops its rule when it differentiates a scan.
    """
    get = functools.cache(make_pass)
    call = _Call(
        name,
        lambda platform, given: get().run(platform, given),
        lambda: get().holders,
        lambda size, given, flags: get().batcher(size, given, flags),
        jvp,
    )
    return [*_RULE.bind(*arrays, call=call)]


def bind_function(
    name: str,
    run: Callable[[str, Arrays], Arrays],
    holders: Sequence[Any],
    batcher: Batcher,
    jvp: Jvp | None,
    arrays: Arrays,
) -> list[Array]:
    """The same for a function that takes the platform and the arrays."""
    return [*_RULE.bind(*arrays, call=_Call(name, run, lambda: holders, batcher, jvp))]


@dataclasses.dataclass(frozen=True, eq=False)
class _Call:
    """The primitive's parameter. JAX tells the platform only when it compiles."""

    name: str
    run: Callable[[str, Arrays], Arrays]
    holders: Callable[[], Sequence[Any]]
    batcher: Batcher
    jvp: Any

    def __repr__(self) -> str:
        return self.name


def _run(*arrays: Array, call: _Call) -> list[Array]:
    given = [*map(jnp.asarray, arrays)]
    devices = [device for x in given for device in x.devices() if device.platform != "cpu"]
    if not devices:
        return [*call.run("cpu", given)]
    is_nvidia = "cuda" in devices[0].client.platform_version.lower()
    return [*call.run("cuda" if is_nvidia else devices[0].platform, given)]


def _jvp(arrays: Arrays, tangents: Arrays, *, call: _Call) -> tuple[Arrays, Arrays]:
    given = [None if _is_zero(tangent) else jnp.asarray(tangent) for tangent in tangents]
    results, found = call.jvp([*map(jnp.asarray, arrays)], given)
    zeros = (ad.Zero(jax.typeof(y).to_tangent_aval()) for y in results)
    return [*results], [zero if t is None else t for t, zero in zip(found, zeros, strict=True)]


def _is_zero(tangent: Array) -> bool:
    return type(tangent) is ad.Zero or jax.typeof(tangent).dtype == jax.dtypes.float0


def _batch(arrays: Arrays, axes: Sequence[int | None], *, call: _Call) -> tuple[Arrays, list[int]]:
    pairs = zip(map(gathered, arrays), axes, strict=True)
    arrays = [x if d is None else jnp.moveaxis(x, d, 0) for x, d in pairs]
    flags = [axis is not None for axis in axes]
    size, in_axes = arrays[flags.index(True)].shape[0], [0 if flag else None for flag in flags]

    def run(platform: str, given: Arrays) -> Arrays:
        results = call.batcher(size, given, flags)
        return results or jax.vmap(functools.partial(call.run, platform), (in_axes,))([*given])

    holders = [jax.ShapeDtypeStruct((size, *y.shape), y.dtype) for y in call.holders()]
    jvp = call.jvp and jax.vmap(call.jvp, (in_axes, in_axes))
    whole = _Call(call.name, run, lambda: holders, lambda size, given, flags: None, jvp)
    return _RULE.bind(*arrays, call=whole), [0] * len(holders)


def _lowering(platform: str) -> Any:
    def lower(context: Any, *values: Any, call: _Call) -> Any:
        chosen = EXPORT if context.module_context.lowering_parameters.for_export else platform
        rule = mlir.lower_fun(lambda *arrays: call.run(chosen, arrays), multiple_results=True)
        return rule(context, *values)

    return lower


_RULE = Primitive("mobula")
_RULE.multiple_results = True
_RULE.def_impl(_run)
_RULE.def_abstract_eval(lambda *types, call: result_types(call.holders(), types))
ad.primitive_jvps[_RULE] = _jvp
batching.primitive_batchers[_RULE] = _batch
mlir.register_lowering(_RULE, _lowering("other"))
for _platform in ffi.PLATFORMS:
    mlir.register_lowering(_RULE, _lowering(_platform), _platform)
