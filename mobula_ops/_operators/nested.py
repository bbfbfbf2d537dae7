"""Finds and replaces the values inside nested lists, tuples and dicts.

A `parts` function opens one value: it returns what the value holds, by key, or None for a leaf.
"""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

Parts = Callable[[Any], Mapping[Any, Any] | None]

# What is nested more deeply counts as a leaf. This also ends a list that holds itself.
DEPTH = 5
_PLAIN_TYPES = frozenset((bool, int, float, str, type(None)))


def container_parts(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else None


def is_plain(value: Any) -> bool:
    """A quick test for the commonest values, such as a number or a shape, which hold no array."""
    kind = type(value)
    return kind in _PLAIN_TYPES or (kind is tuple and _PLAIN_TYPES.issuperset(map(type, value)))


def leaves(value: Any, parts: Parts = container_parts, depth: int = DEPTH) -> list[Any]:
    if not depth or (inside := parts(value)) is None:
        return [value]
    return [leaf for part in inside.values() for leaf in leaves(part, parts, depth - 1)]


def replaced(
    value: Any,
    kind: Any,
    replace: Callable[[Any], Any],
    parts: Parts = container_parts,
    depth: int = DEPTH,
) -> Any:
    """The value, with `replace` applied to each leaf that is an instance of `kind`.

    A container is rebuilt and never changed, since it may belong to the caller.
    """
    if isinstance(value, kind):
        return replace(value)
    old = (depth and parts(value)) or {}
    new = {key: replaced(part, kind, replace, parts, depth - 1) for key, part in old.items()}
    if all(new[key] is part for key, part in old.items()):
        return value
    return rebuilt(value, new)


def rebuilt(value: Any, parts: Mapping[Any, Any]) -> Any:
    """A new value of the same class, which has these parts."""
    if isinstance(value, tuple):
        return getattr(value, "_make", type(value))(parts.values())
    result = copy.copy(value)
    if isinstance(result, list | deque):
        result.clear()
        result.extend(parts.values())
    elif isinstance(result, dict) or hasattr(result, "__dict__"):
        holder = result if isinstance(result, dict) else vars(result)
        holder.clear()
        for key, part in parts.items():
            holder[key] = part
    else:
        for name, part in parts.items():
            object.__setattr__(result, name, part)
    return result


def spread(values: Iterable[Any], is_present: Iterable[bool], absent: Any = None) -> list[Any]:
    """Undoes `itertools.compress`: the values go in the flagged places, `absent` elsewhere."""
    pending = iter(values)
    return [next(pending) if present else absent for present in is_present]


def substituted(values: Iterable[Any], is_chosen: Iterable[bool], new: Iterable[Any]) -> list[Any]:
    """The values, with the new ones in the flagged places."""
    pending = iter(new)
    return [next(pending) if chosen else x for x, chosen in zip(values, is_chosen, strict=True)]


def padded(items: Iterable[Any], count: int) -> list[Any]:
    """Exactly `count` items, with None for any that are missing at the end."""
    return [*items, *[None] * count][:count]
