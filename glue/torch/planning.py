"""Makes a graph's node for a call whose tensors may have no data, and symbolic lengths."""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Callable
from typing import Any

import torch

from mobula_ops._memory.protocol import Array
from mobula_ops._operators.call import Call
from mobula_ops._operators.nested import leaves, replaced
from mobula_ops._operators.recipe import write_recipe
from mobula_ops._operators.record import Arrays, Parameters, Record
from mobula_ops.glue.torch import internals
from mobula_ops.glue.torch.node import Node
from mobula_ops.glue.torch.symbolic import MetaAdapter
from mobula_ops.glue.torch.tensors import TORCH_DTYPES

_SYMBOLS = (torch.SymInt, torch.SymFloat)
_call_counts: weakref.WeakKeyDictionary[Any, itertools.count[int]] = weakref.WeakKeyDictionary()


class NeedsNumpyValues(Exception):
    """A call cannot be planned, perhaps because a traced NumPy parameter has no values."""


def plan_node(
    record: Record,
    inputs: Arrays,
    parameters: Parameters,
    were_numpy: Arrays = (),
    is_batch: bool = False,
) -> tuple[Node, list[Array]]:
    """`were_numpy` holds the tensors that Dynamo has put in the place of NumPy arrays."""
    try:
        call = _planned(record, inputs, parameters)
    except Exception as error:
        if were_numpy:
            raise NeedsNumpyValues from error
        raise
    # The node that stands for a whole batch must have the outputs of one item's.
    call = call.with_residuals() if _trains(inputs) and not is_batch else call
    return node_of(call, inputs, were_numpy, may_be_named=not is_batch)


def _trains(inputs: Arrays) -> bool:
    """Whether a gradient is recorded, in a graph that stays in this process and has no transform.

    No other process could find an operator with residuals, and it has no rule for a batch.
    """
    if not torch.compiler.is_compiling() or torch.compiler.is_exporting():
        return False
    has_gradient = any(x is not None and x.requires_grad for x in inputs)
    return has_gradient and torch.is_grad_enabled() and not internals.is_transformed()


def node_of(
    call: Call, inputs: Arrays, were_numpy: Arrays = (), may_be_named: bool = True
) -> tuple[Node, list[Array]]:
    """The node for a prepared call, and its tensors."""
    record, parameters = call.record, call.parameters
    tensors, integers = [x for x in inputs if x is not None], []

    def encode(value: Any) -> dict[str, Any] | None:
        if isinstance(value, torch.SymInt):
            integers.append(value)
            return {"integer": len(integers) - 1}
        if isinstance(value, torch.SymFloat):
            # As a float it would be fixed in the graph, and each new value would recompile it.
            tensors.append(torch.ones((), dtype=torch.float64, device="cpu") * value)
            return {"as float": len(tensors) - 1}
        if isinstance(value, torch.Tensor):
            tensors.append(value)
            tag = "as numpy" if any(value is array for array in were_numpy) else "tensor"
            return {tag: len(tensors) - 1}
        if isinstance(value, torch.dtype) and str(value)[6:] in TORCH_DTYPES:
            return {"torch dtype": str(value).removeprefix("torch.")}
        return {"size": list(value)} if isinstance(value, torch.Size) else None

    # All that a compiler learns of the operator is in these arguments, and so in its caches' keys.
    saved = record.select_saved(inputs, call.outputs)[1]
    # The default overload cannot write, and it hides an operator's interface from a graph's reader.
    # But it alone tells torch the device of a call without inputs.
    has_inputs = any(x is not None for x in inputs[: len(record.inputs)])
    overload = {"named": True} if record.is_in_place or (has_inputs and may_be_named) else {}
    # Backward takes the digest, so no compiler can drop forward or run it later.
    if overload and record.needs_forward_first:
        overload["digest"] = True
    text = write_recipe(
        record,
        parameters,
        encode,
        may_travel=torch.compiler.is_exporting() or not torch.compiler.is_compiling(),
        inputs=[x is not None for x in inputs],
        outputs=[
            (y.dtype.name, len(y.shape), kept is not None)
            for y, kept in zip(call.outputs, saved, strict=True)
        ],
        visible=call.visible,
        number=_call_number(tensors) if record.may_be_random else 0,
        **overload,
    )
    integers += [-1 if length is None else length for y in call.outputs for length in y.shape]
    return Node(integers, text), tensors


def _planned(record: Record, inputs: Arrays, parameters: Parameters) -> Call:
    """Infers the outputs. If that fails on symbolic numbers, they are fixed to their values."""

    def plan(given: Parameters, fixes_shapes: bool = False) -> Call:
        call = Call(record, MetaAdapter(fixes_shapes), given)
        call.prepare(inputs)
        return call

    def each_symbol(replace: Callable[[Any], Any]) -> Parameters:
        return Parameters(*replaced([parameters.args, parameters.kwargs], _SYMBOLS, replace))

    def examples(call: Call) -> Any:
        return [(y.dtype, replaced(y.shape, _SYMBOLS, _example)) for y in call.outputs]

    has_symbols = any(isinstance(x, _SYMBOLS) for x in leaves([parameters.args, parameters.kwargs]))
    with contextlib.suppress(Exception):
        call = plan(parameters)
        # `isinstance(k, int)` would take another branch without any error.
        if not has_symbols or examples(call) == examples(plan(each_symbol(_example))):
            return call
    fixed = each_symbol(lambda x: int(x) if isinstance(x, torch.SymInt) else float(x))
    with contextlib.suppress(Exception):
        return plan(fixed)
    return plan(fixed, fixes_shapes=True)


def _example(symbol: Any) -> Any:
    """The value that a symbol has in the call being traced. This does not fix it to that value."""
    return symbol if symbol.node.hint is None else symbol.node.hint


def _call_number(tensors: Arrays) -> int:
    """Numbers the calls of one trace, so that a compiler cannot merge two equal ones."""
    mode = internals.current_trace(tensors)
    return 0 if mode is None else next(_call_counts.setdefault(mode, itertools.count()))
