"""The state rules of an author's class. They look through the attributes of the call's instance."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._memory.unavailable import Unavailable
from ..._operators.frameworks import adapter_for
from ..._operators.nested import DEPTH, leaves
from ..._operators.record import Context, StateRules
from .parts import SCALARS, object_parts
from .snapshot import Snapshot


def _left_by_forward(call: Context, unused: Context) -> dict[str, list[Any]]:
    changed = _changed_attributes(call, unused)
    return {f"self.{name}": leaves(value, object_parts) for name, value in changed.items()}


def _carry_over(call: Context, unused: Context, refusals: Mapping[str, str]) -> None:
    for name, value in _changed_attributes(call, unused).items():
        if reason := refusals.get(f"self.{name}"):
            value = Unavailable(reason, getattr(value, "shape", ()))
        vars(unused.state)[name] = value


RULES = StateRules(Snapshot, _left_by_forward, _carry_over)


def _changed_attributes(call: Context, unused: Context) -> dict[str, Any]:
    """The attributes that forward has set, or whose contents differ from those of a new call."""
    initial, before = vars(unused.state), call.state._mobula_before_forward
    return {
        name: value
        for name, value in vars(call.state).items()
        if value is not call.adapter.module
        and not (name in initial and before.get(name) is value and _is_same(value, initial[name]))
    }


def _is_same(first: Any, second: Any, depth: int = DEPTH) -> bool:
    """False in any doubt. Two opaque objects are the same only if they are one object."""
    if first is second or type(first) is not type(second):
        return first is second
    if adapter := adapter_for(type(first)):
        # A write counts even if it happened to store the values that were there already.
        is_unwritten = adapter.count_writes(first) == adapter.count_writes(second)
        return is_unwritten and np.array_equal(adapter.to_numpy(first), adapter.to_numpy(second))
    ours, theirs = object_parts(first), object_parts(second)
    if not depth or ours is None or theirs is None:
        return isinstance(first, SCALARS) and bool(first == second)
    return [*ours] == [*theirs] and all(_is_same(ours[k], theirs[k], depth - 1) for k in ours)
