"""Where an operator call goes while Dynamo reads a program. Dynamo itself runs this import."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from mobula_ops._operators.call import as_result
from mobula_ops._operators.definition import DEFINITIONS, Parameters
from mobula_ops.glue import torch_adapter, torch_graph

_NUMPY = "mobula: was a NumPy array"


def apply(key: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    marked = {name: _marked(value) for name, value in kwargs.items()}
    return _opaque(key, [_marked(value) for value in args], marked)


def _marked(value: Any) -> Any:
    """Dynamo would hand a NumPy array on as a tensor, without saying so."""
    return {_NUMPY: torch.as_tensor(value)} if isinstance(value, np.ndarray) else value


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _opaque(key: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Dynamo records the call as it is, and the next stage runs it as ordinary Python."""
    were_numpy: list[Any] = []

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            if _NUMPY in value:
                were_numpy.append(value[_NUMPY])
                return value[_NUMPY]
            return {name: plain(item) for name, item in value.items()}
        if type(value) is tuple:
            return tuple(map(plain, value))
        # A graph's own lists are of a class that cannot be changed.
        return list(map(plain, value)) if isinstance(value, list) else value

    definition = DEFINITIONS[key]
    inputs, parameters = definition.split(plain(args), plain(kwargs))
    inputs = torch_adapter.autocast_inputs(definition, inputs)
    parameters = Parameters(tuple(parameters.args), parameters.kwargs)
    return as_result(torch_graph.trace(definition, inputs, parameters, were_numpy))


@torch.compiler.disable  # type: ignore[untyped-decorator]
def untraced(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A graph break, for a bare kernel call."""
    return function(*args, **kwargs)
