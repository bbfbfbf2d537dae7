"""Where an operator call goes while Dynamo reads a program. Dynamo itself runs this import."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from mobula_ops._dtypes import DTYPES
from mobula_ops._operators.arguments import split
from mobula_ops._operators.call import as_result
from mobula_ops._operators.record import RECORDS
from mobula_ops.glue.torch import autocast, tracing

# Dynamo would change these kinds of value. Each travels as {mark: a value that it leaves alone}.
_ARRAY, _SIZE, _DTYPE, _SCALAR_TYPE = (
    f"mobula: {kind}" for kind in ("array", "size", "dtype", "type")
)
_SCALAR_TYPES = tuple((d.name, d.numpy.type) for d in DTYPES.values() if not d.numpy.names)
_PLAIN = (bool, int, float, str, type(None), torch.dtype)


def apply(
    key: str,
    eagerly: Callable[..., Any],
    array_type: type | None,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    unstorable: list[bool] = []
    marked = _marked(args, unstorable), _marked(kwargs, unstorable)
    if unstorable:
        return untraced(eagerly, (array_type, *args), kwargs)
    return _opaque(key, *marked)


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
    outputs = tracing.trace(record, autocast.cast_inputs(record, inputs), parameters, were_numpy)
    return as_result(outputs)


@torch.compiler.disable(
    reason="mobula: a bare kernel call, or an operator's parameter that is not a plain value"
)  # type: ignore[untyped-decorator]
def untraced(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Breaks the graph, for a bare kernel call or for a parameter that a graph cannot store."""
    return function(*args, **kwargs)
