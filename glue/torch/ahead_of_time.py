"""Prepares a graph's node for AOTInductor, so that an exported library can serve it.

The functions that torch keeps stable cannot pass a Scalar to C++. So all the parameters stay in the
recipe, which gets the text of _operators/exported.py as its last field. The toolkit ignores that.
"""

from __future__ import annotations

import json
from typing import Any

import torch

from mobula_ops._errors import OperatorError
from mobula_ops._operators.call import Call
from mobula_ops._operators.exported import UNUSED
from mobula_ops._operators.record import Arrays
from mobula_ops.glue.torch.node import Node
from mobula_ops.glue.torch.symbolic import RECORDING

_FIELD = "mobula_export"


def is_prepared(node: Node) -> bool:
    return _FIELD in node.recipe.details


def for_export(node: Node, tensors: Arrays) -> tuple[Node, Arrays] | None:
    """The new node and its tensors. None if it is ready, or if only the toolkit can run it."""
    record = node.recipe.record
    if not record.for_export or is_prepared(node):
        return None
    try:
        call = record.for_export(Call(record, RECORDING, node.parameters(tensors)))
    except OperatorError:
        return None
    operands = call.present(node.present)
    operands += [UNUSED] * (len(tensors) - len(operands))
    results = [y for k, y in enumerate(call.outputs) if k not in record.aliases]
    text = json.dumps(node.recipe.details | {_FIELD: call.text(operands, results)})
    return Node(node.integers, text), [*tensors, *map(_as_tensor, call.variables.values())]


def _as_tensor(number: Any) -> Any:
    if isinstance(number, torch.Tensor):
        return number
    dtype = torch.float64 if isinstance(number, torch.SymFloat) else torch.int64
    return torch.ones((), dtype=dtype, device="cpu") * number
