"""Runs a plan from inside a traced JAX function, through XLA's foreign function interface.

templates/plan/xla.cpp is the handler, and no Python runs in between.
"""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mobula_ops._kernels import reports
from mobula_ops._kernels.native import NativeRunner, helpers
from mobula_ops._memory.protocol import CPU, Array, Device, Shape
from mobula_ops._operators.record import Arrays

_TARGET = "mobula_plan"
# For each platform on which kernels run: XLA's name for it, and the device to plan for. The
# handler puts in the real GPU's number.
PLATFORMS = {"cpu": ("cpu", CPU), "cuda": ("CUDA", Device("cuda", 0))}

# A compiled function holds only a plan's digest, so each is kept for good.
_kept: dict[int, tuple[NativeRunner, Array]] = {}


# Takes a device, and the position of each result that is instead to be added to a further argument.
Planned = Callable[[Device, Sequence[int]], NativeRunner]


def call(planned: Planned, holders: Sequence[Any], platform: str, arrays: Arrays) -> list[Array]:
    """`holders` has the shape and the dtype of each result."""
    runner = planned(PLATFORMS[platform][1], ())
    results = [*holders, *_scratch(runner)]
    digest = _keep(runner, platform, [*arrays, *results], len(results[0].shape), 0)
    # The handler loops over any axes that vmap puts in front.
    function = jax.ffi.ffi_call(_TARGET, results, vmap_method="expand_dims")
    return [*function(*arrays, plan=digest)][: len(holders)]


def call_for_batch(
    planned: Planned, holders: Sequence[Any], platform: str, arrays: Arrays, batch: Shape
) -> list[Array]:
    """All have the batch's axes in front. A result gets the sum along those that are 1 in it."""
    rank = len(batch)
    summed = [k for k, y in enumerate(holders) if y.shape[:rank] != batch]
    runner = planned(PLATFORMS[platform][1], summed)
    totals = [
        jnp.zeros(holders[k].shape, jnp.promote_types(holders[k].dtype, "f4")) for k in summed
    ]
    own = [y for k, y in enumerate(holders) if k not in summed]
    # The handler takes the batch from the first result, for which the plan gives a receipt.
    results = [jax.ShapeDtypeStruct((*batch, 2), np.int32), *own, *_scratch(runner, (1,) * rank)]
    aliases = {len(arrays) + k: len(results) + k for k in range(len(totals))}
    results += [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in totals]
    digest = _keep(runner, platform, [*arrays, *totals, *results], 1, rank)
    function = jax.ffi.ffi_call(_TARGET, results, input_output_aliases=aliases)
    _, *found = function(*arrays, *totals, plan=digest)
    owns, sums = iter(found), iter(found[len(found) - len(totals) :])
    return [
        next(sums).astype(y.dtype) if k in summed else next(owns) for k, y in enumerate(holders)
    ]


def _scratch(runner: NativeRunner, front: Shape = ()) -> list[Any]:
    """These arrays are further results, so that XLA allocates them."""
    return [jax.ShapeDtypeStruct((*front, -(-x.byte_count // 8), 8), "u1") for x in runner.scratch]


def _keep(runner: NativeRunner, platform: str, arrays: Arrays, rank: int, batch_rank: int) -> Any:
    """Gives the plan to the handler. `rank` is that of the first result, for one item."""
    sizes = [math.prod(x.shape[batch_rank:]) * x.dtype.itemsize for x in arrays]
    contents = repr((runner.contents, sizes, rank)).encode()
    digest = int.from_bytes(hashlib.sha256(contents).digest()[:7], "little")
    runner, kept_sizes = _kept.setdefault(digest, (runner, np.array(sizes, np.int64)))
    is_free = runner.can_run_side_by_side
    _keeper(platform)(digest, runner.words, kept_sizes, rank, platform != "cpu", is_free)
    return np.uint64(digest)


@functools.cache
def _keeper(platform: str) -> Any:
    """Registers the handler for a platform, and returns the function that gives it a plan."""
    handler, keep = _handler()
    jax.ffi.register_ffi_target(_TARGET, handler, platform=PLATFORMS[platform][0])
    return keep


@functools.cache
def _handler() -> tuple[Any, Any]:
    functions = helpers("xla", jax.ffi.include_dir())
    table = functions.handlers_table()
    keep = functools.partial(functions.keep, table, reports.REPORT_POINTER, reports.WRITE_PENDING)
    return jax.ffi.pycapsule(functions.handler()), keep
