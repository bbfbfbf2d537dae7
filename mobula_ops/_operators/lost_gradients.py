"""Refuses a parameter that autograd is following, since only an input gets a gradient."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from types import MethodType
from typing import Any

from .._errors import ArgumentValueError
from .._memory.registry import memory_adapter_for
from .arguments import named_parameters
from .arrays import ArrayAdapter
from .nested import DEPTH, Parts, is_plain
from .record import NO_PARAMETERS, Parameters, Record

# The methods that compute with a layer's weights. Another method may well be only a callback.
_CALLING_A_LAYER = ("forward", "__call__", "_wrapped_call_impl")


def refuse_tracked(record: Record, adapter: ArrayAdapter, parameters: Parameters) -> None:
    if parameters is not NO_PARAMETERS:
        named = named_parameters(record, parameters)
        if subject := first_tracked(named, adapter, record.parts_of):
            raise refusal(record.name, subject)


def first_tracked(
    parameters: Iterable[tuple[str, Any]], adapter: ArrayAdapter, parts: Parts
) -> str | None:
    """Describes the first such parameter, as in "parameter 'beta' requires a gradient"."""
    for name, value in parameters:
        for leaf in () if is_plain(value) else _leaves(value, adapter, parts):
            owner = memory_adapter_for(type(leaf))
            if tracking := owner and owner.tracking(leaf):
                where = "" if leaf is value else "an array in "
                return f"{where}parameter '{name}' {tracking}"
    return None


def refusal(name: str, subject: str) -> ArgumentValueError:
    return ArgumentValueError(
        f"{name}(): {subject}, but autograd can follow only an operator's inputs. Make it an "
        "input, or detach it."
    )


def _leaves(parameter: Any, adapter: ArrayAdapter, parts: Parts) -> Iterator[Any]:
    """Opens containers to any depth. Other objects have a limit, as they may lead anywhere."""
    pending, seen = deque([(parameter, DEPTH)]), {}
    while pending:
        value, depth = pending.popleft()
        if is_plain(value) or id(value) in seen:
            continue
        seen[id(value)] = value
        if weights := adapter.weights_of(value):
            yield from weights
        elif isinstance(value, functools.partial):
            pending.append(((value.func, value.args, value.keywords), depth))
        elif isinstance(value, MethodType) and value.__name__ in _CALLING_A_LAYER:
            pending.append((value.__self__, depth))
        elif isinstance(value, Mapping):
            pending += ((x, depth) for x in value.values())
        elif isinstance(value, list | tuple | set | frozenset | deque):
            pending += ((x, depth) for x in value)
        elif depth and (inside := parts(value)):
            pending += ((x, depth - 1) for x in inside.values())
        else:
            yield value
