"""Where an operator call goes while Dynamo reads a program. Dynamo itself runs this import."""

from __future__ import annotations

import dataclasses
import hashlib
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mobula_ops._dtypes import DTYPES
from mobula_ops._operators import lists
from mobula_ops._operators.arguments import split
from mobula_ops._operators.call import as_result
from mobula_ops._operators.lost_gradients import refuse_tracked
from mobula_ops._operators.record import RECORDS, Arrays, Record, StateRules
from mobula_ops.glue.torch import internals, library, planning, preparing, tracing
from mobula_ops.glue.torch.adapter import ADAPTER
from mobula_ops.glue.torch.node import Node

# Dynamo would change these kinds of value. Each travels as {mark: a value that it leaves alone}.
_ARRAY, _SIZE, _DTYPE, _SCALAR_TYPE = (
    f"mobula: {kind}" for kind in ("array", "size", "dtype", "type")
)
_SCALAR_TYPES = tuple((d.name, d.numpy.type) for d in DTYPES.values() if not d.is_stand_in)
_PLAIN = (bool, int, float, complex, str, type(None), torch.dtype)
# The outcome of tracing a call is one of these, or else a digest of the nodes that it has made.
_CANNOT_TRACE, _CANNOT_CACHE = "cannot be traced", "cannot be cached"
_last = threading.local()


def apply(
    key: str,
    eagerly: Callable[..., Any],
    array_type: type | None,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    unstorable: list[bool] = []
    marked = _marked(args, unstorable), _marked(kwargs, unstorable)
    result = None if unstorable else _opaque(key, *marked)
    outcome = _CANNOT_TRACE if unstorable else _last_outcome()
    if outcome == _CANNOT_TRACE:
        return untraced(eagerly, (array_type, *args), kwargs)
    return _uncached(result) if outcome == _CANNOT_CACHE else _cached(result, outcome)


def _marked(value: Any, unstorable: list[bool]) -> Any:
    if isinstance(value, torch.Tensor) or type(value) in _PLAIN:
        return value
    if isinstance(value, torch.Size):
        return {_SIZE: list(value)}
    if type(value) in (tuple, list):
        return type(value)([_marked(item, unstorable) for item in value])
    if type(value) is dict:
        return {name: _marked(item, unstorable) for name, item in value.items()}
    if isinstance(value, np.ndarray):
        return {_ARRAY: torch.as_tensor(value)}
    if isinstance(value, np.dtype):
        return {_DTYPE: value.name}
    for name, scalar_type in _SCALAR_TYPES:
        if value is scalar_type:
            return {_SCALAR_TYPE: name}
    unstorable.append(True)
    return None


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _opaque(key: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Dynamo records the call as it is, and the next stage runs it as ordinary Python."""
    were_numpy: list[Any] = []
    restorers: dict[str, Callable[[Any], Any]] = {
        _SIZE: torch.Size,
        _DTYPE: np.dtype,
        _SCALAR_TYPE: lambda name: np.dtype(name).type,
    }

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            if _ARRAY in value:
                were_numpy.append(value[_ARRAY])
                # Dynamo does not tell a NumPy scalar from an array of shape ().
                value[_ARRAY].mobula_is_number = value[_ARRAY].dim() == 0
                return value[_ARRAY]
            for mark, restore in restorers.items():
                if mark in value:
                    return restore(value[mark])
            return {name: plain(item) for name, item in value.items()}
        if type(value) is tuple:
            return tuple(map(plain, value))
        # A graph's own lists are of a class that cannot be changed.
        return list(map(plain, value)) if isinstance(value, list) else value

    record = RECORDS[key]
    inputs, parameters = split(record, plain(args), plain(kwargs))
    has_lists = lists.are_given(record, inputs)
    items = lists.items_of(record, inputs) if has_lists else [inputs]
    seeded, parameters = lists.with_seeds(record, ADAPTER, items, parameters)
    refuse_tracked(record, ADAPTER, parameters)
    digest = hashlib.sha256(_facts(record).encode())

    def note(node: Node, tensors: Arrays) -> None:
        wanted = [x.requires_grad and torch.is_grad_enabled() for x in tensors]
        unread = library.unread(node, tensors, wanted)
        digest.update(repr((node.text, node.integers, unread)).encode())

    def run(tensors: Arrays) -> Arrays:
        return tracing.trace(record, tensors, parameters, were_numpy, note)

    def call(tensors: Arrays) -> Arrays:
        return preparing.apply(record, tensors, parameters, run)

    try:
        outputs = lists.in_order(record, seeded, call) if has_lists else call(*seeded)
    except planning.NeedsNumpyValues:
        _last.outcome = _CANNOT_TRACE
        return None
    # Under torch.func, the graph gets further nodes, which the digest does not cover.
    _last.outcome = _CANNOT_CACHE if internals.is_transformed() else digest.hexdigest()
    return as_result(outputs)


def _facts(record: Record) -> str:
    """All that the record says, with each of its rules only as being there."""
    values = (getattr(record, field.name) for field in dataclasses.fields(record))
    return repr([callable(x) or isinstance(x, StateRules) or x for x in values])


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _last_outcome() -> str:
    """Dynamo has just tried `_opaque` on fake tensors, and asks this at once."""
    return _last.outcome  # type: ignore[no-any-return]


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _cached(result: Any, digest: str) -> Any:
    """The key of torch's cache is Dynamo's graph. This puts in it all that `_opaque` has done."""
    return result


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _uncached(result: Any) -> Any:
    """torch does not cache a graph that holds this."""
    return result


_sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
internals.let_graphs_be_cached([_opaque, _cached], hashlib.sha256(_sources).hexdigest())


@torch.compiler.disable(
    reason="mobula: a bare kernel call, a parameter that is not a plain value, or a NumPy "
    "parameter whose values __init__ or infer_shape reads"
)  # type: ignore[untyped-decorator]
def untraced(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Breaks the graph, for a bare kernel call or for a parameter that a graph cannot store."""
    return function(*args, **kwargs)
