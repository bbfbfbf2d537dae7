"""Looks into the attributes of an operator's instance."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from .._errors import is_ours
from ..glue.registry import adapter_for_type

# State that is nested deeper is not looked into. This also ends a list that holds itself.
_DEPTH = 5
_SCALARS = (bool, int, float, str, bytes, np.generic, np.dtype)
_PLAIN = frozenset((bool, int, float, str, type(None)))


def leaves(value: Any, depth: int = _DEPTH) -> Iterator[Any]:
    if depth and (parts := _parts(value)) is not None:
        for part in parts.values():
            yield from leaves(part, depth - 1)
    else:
        yield value


def arrays_among(values: Iterable[Any], kind: Any, depth: int = _DEPTH) -> list[Any]:
    """The leaves of that kind. It is run on every call, mostly over a few numbers."""
    found = []
    for value in values:
        if type(value) in _PLAIN:
            continue
        if isinstance(value, kind):
            found.append(value)
        elif depth and (parts := value if type(value) is tuple else (_parts(value) or {}).values()):
            found += arrays_among(parts, kind, depth - 1)
    return found


def replaced(value: Any, kind: Any, replace: Callable[[Any], Any], depth: int = _DEPTH) -> Any:
    """With `replace` applied to each leaf of that kind.

    A container is rebuilt, never changed, since it may be the caller's.
    """
    if isinstance(value, kind):
        return replace(value)
    old = (depth and _parts(value)) or {}
    new = {key: replaced(part, kind, replace, depth - 1) for key, part in old.items()}
    if all(new[key] is part for key, part in old.items()):
        return value
    if isinstance(value, tuple):
        return getattr(value, "_make", type(value))(new.values())
    rebuilt = copy.copy(value)
    holder = rebuilt if isinstance(value, list | dict) else vars(rebuilt)
    for key, part in new.items():
        holder[key] = part
    return rebuilt


def is_same(first: Any, second: Any, depth: int = _DEPTH) -> bool:
    """False where in doubt: opaque objects are the same only if they are one object."""
    if first is second or type(first) is not type(second):
        return first is second
    if adapter := adapter_for_type(type(first)):
        # torch counts the writes to a tensor, which may have put the same values there.
        writes = [
            getattr(x, "is_inference", bool)() or getattr(x, "_version", 0) for x in (first, second)
        ]
        return writes[0] == writes[1] and np.array_equal(*map(adapter.to_numpy, (first, second)))
    ours, theirs = _parts(first), _parts(second)
    if not depth or ours is None or theirs is None:
        return isinstance(first, _SCALARS) and bool(first == second)
    return list(ours) == list(theirs) and all(is_same(ours[k], theirs[k], depth - 1) for k in ours)


def _parts(value: Any) -> dict[Any, Any] | None:
    """What a container or a plain record holds, by key. None for anything else."""
    if isinstance(value, list | tuple | dict):
        return value if isinstance(value, dict) else dict(enumerate(value))
    # A tracer's symbolic numbers have attributes, but are not records.
    if value is None or isinstance(value, _SCALARS) or type(value).__module__ == "torch":
        return None
    # Records are such as dataclasses. Models, functions, classes and operators are all callable.
    is_opaque = callable(value) or isinstance(value, ModuleType) or adapter_for_type(type(value))
    return (
        None if is_opaque or is_ours(type(value).__module__) else getattr(value, "__dict__", None)
    )
