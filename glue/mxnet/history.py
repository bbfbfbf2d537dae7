"""Reads what MXNet's autograd has recorded about how an array was made."""

from __future__ import annotations

import json
from typing import Any

import mxnet as mx

from mobula_ops._memory.protocol import Array

# No gradient passes through these operators.
_CONSTANT = {"BlockGrad", "zeros_like", "ones_like", "_npi_full_like", "empty_like_fallback"}


def is_computed(array: Array) -> bool:
    """Whether autograd has recorded the operation that made this array."""
    symbol = _recorded(array)
    return symbol is not None and symbol.get_children() is not None


def leads_to_gradient(array: Array) -> bool:
    """Whether the array has a gradient attached, or was computed from one that has."""
    if (symbol := _recorded(array)) is None:
        return False
    graph = json.loads(symbol.tojson())
    # Each node comes after its inputs.
    leads: list[bool] = []
    for node in graph["nodes"]:
        operator = node.get("attrs", {}).get("op_type", node["op"])
        if operator == "null":  # Any other array that autograd has met is named "null<number>".
            leads.append(node["name"].startswith("var"))
        else:
            leads.append(operator not in _CONSTANT and any(leads[x[0]] for x in node["inputs"]))
    return leads[int(graph["heads"][0][0])]


def _recorded(array: Array) -> Any:
    try:
        return mx.autograd.get_symbol(array)
    except mx.MXNetError:  # Autograd knows nothing of the array.
        return None
