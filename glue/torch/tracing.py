"""Turns a call on traced, transformed or meta tensors into a call of the library operator."""

from __future__ import annotations

from collections.abc import Callable

import torch

from mobula_ops._errors import OperatorError
from mobula_ops._memory.protocol import Array
from mobula_ops._operators import in_place
from mobula_ops._operators.record import Arrays, Parameters, Record
from mobula_ops.glue.torch import internals, library, onnx, schemas
from mobula_ops.glue.torch.node import Node
from mobula_ops.glue.torch.tensors import guarded_by


def trace(
    record: Record,
    inputs: Arrays,
    parameters: Parameters,
    were_numpy: Arrays = (),
    note: Callable[[Node, Arrays], None] = lambda node, tensors: None,
) -> list[Array]:
    """`were_numpy` holds the tensors that Dynamo has put in the place of NumPy arrays."""
    onnx.refuse_untranslated(record)
    if record.aliases and onnx.is_exporting():
        outputs: Arrays = trace(onnx.without_writes(record), inputs, parameters, were_numpy, note)
        for k, position in record.aliases.items():
            inputs[position].copy_(outputs[k])
        return in_place.with_aliases(record, inputs, outputs)
    if internals.is_jit_tracing():  # It cannot store the arguments of either kind of overload.
        raise OperatorError(f"torch.jit.trace cannot record {record.name}. Use torch.export.")
    if record.is_in_place and internals.is_transformed():
        raise in_place.refusal(record, "which torch.func does not allow", "Call it outside that.")
    # While it exports, torch cannot transform an autograd Function. Its own loop serves for vmap.
    is_exporting = torch.compiler.is_exporting()
    if is_exporting and internals.is_transformed() and internals.innermost_vmap() is None:
        raise OperatorError(f"torch.export cannot record torch.func's derivative of {record.name}.")
    with guarded_by(None):
        node, tensors = schemas.routed_node(record, inputs, parameters, were_numpy)
        note(node, tensors)
        if record.may_write_inputs:
            # A compiler would remove a call whose results are unused, before it could be refused.
            torch.fx.node.has_side_effect(schemas.overload_for(node))
        if internals.is_transformed() and not is_exporting:
            outputs = library.apply(node, tensors)
        else:
            outputs = library.dispatch(node, tensors)
        # A copy, which a compiler removes, lets the caller change an output that is saved.
        protects = record.saves_outputs and record.backward and not is_exporting
        return [y.clone() if protects and y.requires_grad else y for y in outputs[: node.visible]]
