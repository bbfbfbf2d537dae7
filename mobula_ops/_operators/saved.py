"""Checks that the arrays saved for backward still have the lengths that its kernels will assume.

A framework notices a write to a saved array, but not `w.data = smaller`, nor a hook that gives
back another array than it was given.
"""

from __future__ import annotations

from collections.abc import Callable

from .._errors import OperatorError
from .._memory.protocol import Description
from .._memory.unavailable import Unavailable
from .record import Context, Saved


def checked(call: Context, fetch: Callable[[], Saved]) -> Saved:
    """Fetches what was saved, and raises if it no longer fits the call's descriptions."""
    saved, describe = fetch(), call.adapter.describe
    for arrays, descriptions in zip(saved, (call.inputs, call.outputs), strict=True):
        for k, (array, before) in enumerate(zip(arrays, descriptions, strict=False)):
            if array is None or before is None or type(array) is Unavailable:
                continue
            # A hidden output's length may depend on the data, and then a graph does not know it.
            if (now := describe(array)) != before and None not in before.shape:
                is_input = descriptions is call.inputs
                label = f"input '{call.record.input(k).name}'" if is_input else f"output {k}"
                raise changed(call.record.name, label, before, now)
    return saved


def changed(name: str, label: str, before: Description, now: Description) -> OperatorError:
    was, has_become = (f"{x.dtype} of shape {x.shape} on {x.device}" for x in (before, now))
    return OperatorError(
        f"{name}: the saved {label} was {was} in forward, but is {has_become} in backward. Keep it "
        "as it is until then."
    )
