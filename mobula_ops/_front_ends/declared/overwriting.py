"""Debug mode's test of `overwrites`: an output must come out the same if it starts as zeros."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any

import numpy as np

from ..._debug import unwritten
from ..._errors import KernelError
from ..._kernels.runner import Runner
from ..._memory.numpy_memory import index_of
from ..._memory.protocol import Array
from ..._operators.record import Arrays, Context

# Atomic sums may be rounded differently in two runs, so floating-point results may differ by this
# fraction of the largest one.
_TOLERANCE = 0.05


def run_checked(call: Context, runner: Runner, inputs: Arrays) -> list[Array]:
    """Runs the forward pass, with a pattern in the outputs that do not start as zeros."""
    adapter, plan, lengths = call.adapter, runner.plan, runner.lengths
    new = [x.buffer for x in plan.allocations]
    overwrites = [y.name for y, unless in plan.allocations if unless.value(lengths.values)]
    # This plan is given its outputs, so that we can choose what they start as.
    plan = dataclasses.replace(plan, arguments=[*plan.arguments, *new], allocations=())
    on_given = Runner(plan, lengths, adapter, call.device)
    arrays = [*inputs, *(adapter.zeros(runner.describe(y)) for y in new)]
    named = {x.name: array for x, array in zip(plan.arguments, arrays, strict=True) if x}

    def run(given: dict[str, Array]) -> list[Array]:
        return [*on_given.run(call.values.numbers, [x and given[x.name] for x in plan.arguments])]

    def trial(sign: int) -> dict[str, Array]:
        """Runs on copies, in which the overwritten outputs start as zeros or as huge numbers."""
        copies = named | {y.name: adapter.copy(named[y.name]) for y in plan.results if y}
        for name in overwrites:
            dtype = adapter.describe(named[name]).dtype
            adapter.assign(copies[name], np.array((0, dtype.highest, dtype.lowest)[sign]))
        run(copies)
        return copies

    if not overwrites:  # The kernel has no threads.
        return run(named)
    expected, *others = map(trial, (0, 1, -1))
    for name in overwrites:
        unwritten.filled(adapter, named[name])
    outputs = run(named)
    for results, name in itertools.product([named, *others], overwrites):
        found = adapter.to_numpy(results[name])
        if (places := np.flatnonzero(_differ(found, adapter.to_numpy(expected[name])))).size:
            raise KernelError(
                f"{call.record.name}(): '{name}' is among `overwrites`, but the kernel leaves "
                f"{places.size} of its {found.size} elements alone or reads them before it sets "
                f"them, the first at index {index_of(places[0], found.shape)}. Take it out of "
                "`overwrites`, so that it starts as zeros."
            )
    return outputs


def _differ(found: Any, expected: Any) -> Any:
    if found.dtype.kind not in "fc":
        return found != expected
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    with np.errstate(all="ignore"):
        return ~np.isclose(found, expected, rtol=0, atol=_TOLERANCE * largest, equal_nan=True)
