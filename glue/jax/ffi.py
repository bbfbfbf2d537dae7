"""Runs a rule from inside a traced JAX function, through XLA's foreign function interface.

The rule is staged, and templates/schedule/xla.cpp runs the schedule, with no Python in between.
"""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from mobula_ops._kernels import reports
from mobula_ops._kernels.schedule import Schedule, helpers
from mobula_ops._memory.protocol import CPU, Array, Description, Device
from mobula_ops._operators.record import Arrays
from mobula_ops._operators.staging import Rule, stage
from mobula_ops.glue.numpy_adapter import ADAPTER as NUMPY

_TARGET = "mobula_schedule"
# For each platform on which kernels run: XLA's name for it, and the device to stage for. The
# handler puts in the real GPU's number.
PLATFORMS = {"cpu": ("cpu", CPU), "cuda": ("CUDA", Device("cuda", 0))}

# A compiled function holds only a schedule's digest, so each is kept for good.
_kept: dict[int, tuple[Schedule, Array]] = {}


def call(
    rule: Rule,
    arguments: Sequence[Description],
    holders: Sequence[Any],
    platform: str,
    arrays: Arrays,
) -> list[Array]:
    """`holders` has the shape and the dtype of each result."""
    device = PLATFORMS[platform][1]
    staged = stage(rule, [x._replace(device=device) for x in arguments], NUMPY)
    # Scratch arrays are further results, so that XLA allocates them.
    scratch = [jax.ShapeDtypeStruct((-(-x.byte_count // 8), 8), np.uint8) for x in staged.scratch]
    results = [*holders, *scratch]
    sizes = [math.prod(x.shape) * x.dtype.itemsize for x in (*arrays, *results)]
    rank = len(results[0].shape)

    contents = repr((staged.schedule.contents, sizes, rank)).encode()
    digest = int.from_bytes(hashlib.sha256(contents).digest()[:7], "little")
    schedule, kept_sizes = _kept.setdefault(digest, (staged.schedule, np.array(sizes, np.int64)))
    is_free = schedule.can_run_side_by_side
    _keeper(platform)(digest, schedule.words, kept_sizes, rank, device != CPU, is_free)
    # The handler loops over any axes that vmap puts in front.
    function = jax.ffi.ffi_call(_TARGET, results, vmap_method="expand_dims")
    return [*function(*arrays, schedule=np.uint64(digest))][: len(holders)]


@functools.cache
def _keeper(platform: str) -> Any:
    """Registers the handler for a platform, and returns the function that gives it a schedule."""
    handler, keep = _handler()
    jax.ffi.register_ffi_target(_TARGET, handler, platform=PLATFORMS[platform][0])
    return keep


@functools.cache
def _handler() -> tuple[Any, Any]:
    functions = helpers("xla", jax.ffi.include_dir())
    table = functions.handlers_table()
    keep = functools.partial(functions.keep, table, reports.REPORT_POINTER, reports.WRITE_PENDING)
    return jax.ffi.pycapsule(functions.handler()), keep
