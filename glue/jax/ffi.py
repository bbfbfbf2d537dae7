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
import numpy as np

from mobula_ops._kernels import reports
from mobula_ops._kernels.native import NativeRunner, helpers
from mobula_ops._memory.protocol import CPU, Array, Device
from mobula_ops._operators.record import Arrays

_TARGET = "mobula_plan"
# For each platform on which kernels run: XLA's name for it, and the device to plan for. The
# handler puts in the real GPU's number.
PLATFORMS = {"cpu": ("cpu", CPU), "cuda": ("CUDA", Device("cuda", 0))}

# A compiled function holds only a plan's digest, so each is kept for good.
_kept: dict[int, tuple[NativeRunner, Array]] = {}


def call(
    planned: Callable[[Device], NativeRunner], holders: Sequence[Any], platform: str, arrays: Arrays
) -> list[Array]:
    """`holders` has the shape and the dtype of each result."""
    device = PLATFORMS[platform][1]
    runner = planned(device)
    # Scratch arrays are further results, so that XLA allocates them.
    scratch = [jax.ShapeDtypeStruct((-(-x.byte_count // 8), 8), np.uint8) for x in runner.scratch]
    results = [*holders, *scratch]
    sizes = [math.prod(x.shape) * x.dtype.itemsize for x in (*arrays, *results)]
    rank = len(results[0].shape)

    contents = repr((runner.contents, sizes, rank)).encode()
    digest = int.from_bytes(hashlib.sha256(contents).digest()[:7], "little")
    runner, kept_sizes = _kept.setdefault(digest, (runner, np.array(sizes, np.int64)))
    is_free = runner.can_run_side_by_side
    _keeper(platform)(digest, runner.words, kept_sizes, rank, device != CPU, is_free)
    # The handler loops over any axes that vmap puts in front.
    function = jax.ffi.ffi_call(_TARGET, results, vmap_method="expand_dims")
    return [*function(*arrays, plan=np.uint64(digest))][: len(holders)]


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
