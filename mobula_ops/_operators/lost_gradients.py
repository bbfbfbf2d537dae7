"""Refuses a parameter that autograd is following, since only an input gets a gradient."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .._errors import ArgumentValueError
from .._memory.registry import memory_adapter_for
from .arguments import named_parameters
from .arrays import ArrayAdapter
from .nested import DEPTH, Parts, is_plain
from .record import NO_PARAMETERS, Parameters, Record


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
        elif isinstance(value, Mapping):
            pending += ((x, depth) for x in value.values())
        elif isinstance(value, list | tuple | set | frozenset | deque):
            pending += ((x, depth) for x in value)
        elif depth and (inside := parts(value)):
            pending += ((x, depth - 1) for x in inside.values())
        else:
            yield value
