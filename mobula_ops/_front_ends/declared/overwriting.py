"""Debug mode's test of `overwrites`: an output must come out the same if it starts as zeros."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ..._debug import unwritten
from ..._errors import KernelError
from ..._memory.numpy_memory import index_of
from ..._memory.protocol import CPU, Array
from ..._operators.record import Context
from .interface import Interface
from .launch import Launch

# Atomic sums may be rounded differently in two runs, so floating-point results may differ by this
# fraction of the largest one.
_TOLERANCE = 0.05


def run_checked(
    call: Context,
    interface: Interface,
    overwrites: Collection[str],
    launch: Launch,
    arrays: Sequence[Array],
) -> None:
    """Runs the kernel on the interface's arrays, with a pattern in those that it overwrites."""
    adapter, numbers = call.adapter, call.values.numbers
    if call.device != CPU:
        launch.run(adapter, arrays, numbers)
        return
    named = dict(zip(interface.arrays, arrays, strict=True))

    def trial(sign: int) -> dict[str, Array]:
        """Runs on copies, in which the overwritten outputs start as zeros or as huge numbers."""
        copies = named | {y.name: adapter.copy(named[y.name]) for y in interface.outputs}
        for name in overwrites:
            dtype = adapter.describe(named[name]).dtype
            adapter.assign(copies[name], np.array((0, dtype.highest, dtype.lowest)[sign]))
        launch.run(adapter, [*copies.values()], numbers)
        return copies

    expected, *others = map(trial, (0, 1, -1))
    for name in overwrites:
        unwritten.filled(adapter, named[name])
    launch.run(adapter, arrays, numbers)
    for results, name in itertools.product([named, *others], overwrites):
        found = adapter.to_numpy(results[name])
        if (places := np.flatnonzero(_differ(found, adapter.to_numpy(expected[name])))).size:
            raise KernelError(
                f"{call.record.name}(): '{name}' is among `overwrites`, but the kernel leaves "
                f"{places.size} of its {found.size} elements alone or reads them before it sets "
                f"them, the first at index {index_of(places[0], found.shape)}. Take it out of "
                "`overwrites`, so that it starts as zeros."
            )


def _differ(found: Any, expected: Any) -> Any:
    if found.dtype.kind != "f":
        return found != expected
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    with np.errstate(all="ignore"):
        return ~np.isclose(found, expected, rtol=0, atol=_TOLERANCE * largest, equal_nan=True)
