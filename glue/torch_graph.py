"""Turns a call on traced, transformed or meta tensors into a call of the library operator."""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from mobula_ops._errors import OperatorError
from mobula_ops._operators.call import Call
from mobula_ops._operators.definition import Definition
from mobula_ops._operators.parameters import Parameters
from mobula_ops._operators.recipe import write_recipe
from mobula_ops._operators.state import leaves, replaced
from mobula_ops.glue import torch_adapter, torch_autograd, torch_library, torch_second_order
from mobula_ops.glue.protocol import Array

_SYMBOLS = (torch.SymInt, torch.SymFloat)
_call_counts: weakref.WeakKeyDictionary[Any, itertools.count[int]] = weakref.WeakKeyDictionary()


def trace(
    definition: Definition,
    inputs: Sequence[Array | None],
    parameters: Parameters,
    were_numpy: Sequence[Array] = (),
) -> list[Array]:
    token = torch_second_order.watched.set(None)
    try:
        tensors, node = library_arguments(definition, inputs, parameters, were_numpy)
        if torch._C._are_functorch_transforms_active():
            outputs = torch_library.Forward.apply(node, *tensors)
        else:
            outputs = node.dispatch(tensors)
        # A copy, which a compiler removes, lets the caller change an output that is saved.
        protects = not torch.compiler.is_exporting()
        return [
            y.clone() if protects and is_saved and y.requires_grad else y
            for y, (_, _, is_saved) in zip(outputs[: node.visible], node.outputs, strict=False)
        ]
    finally:
        torch_second_order.watched.reset(token)


def library_arguments(
    definition: Definition,
    inputs: Sequence[Array | None],
    parameters: Parameters,
    were_numpy: Sequence[Array] = (),
) -> tuple[list[Array], torch_library.Node]:
    try:
        call, parameters = _planned(definition, inputs, parameters)
    except Exception as error:
        if not were_numpy:
            raise
        raise OperatorError(
            f"{definition.name}: {error}\nWhile torch.compile traces, a NumPy parameter has a "
            "shape but no values. If __init__ or infer_shape reads it, pass Python numbers."
        ) from error
    torch_autograd.warn_of_lost_gradients(call)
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
        if isinstance(value, torch.dtype) and str(value)[6:] in torch_adapter.TORCH_DTYPES:
            return {"torch dtype": str(value).removeprefix("torch.")}
        return {"size": list(value)} if isinstance(value, torch.Size) else None

    # All that a compiler learns of the operator is in these arguments, and so in its caches' keys.
    saved = definition.select_saved(inputs, call.outputs)[1]
    text = write_recipe(
        definition,
        parameters,
        encode,
        may_travel=torch.compiler.is_exporting() or not torch.compiler.is_compiling(),
        inputs=[x is not None for x in inputs],
        outputs=[
            (y.dtype.name, len(y.shape), kept is not None)
            for y, kept in zip(call.outputs, saved, strict=True)
        ],
        visible=call.visible,
        number=_call_number(tensors),
    )
    integers += [-1 if length is None else length for y in call.outputs for length in y.shape]
    return tensors, torch_library.Node(integers, text)


def _planned(
    definition: Definition, inputs: Sequence[Array | None], parameters: Parameters
) -> tuple[Call, Parameters]:
    """Code that cannot take symbolic numbers gets real ones, and the graph then holds for those."""

    def plan(given: Parameters, fixes_shapes: bool = False) -> Call:
        call = Call(definition, torch_adapter.Outlining(fixes_shapes), given)
        call.prepare(inputs)
        return call

    def each_symbol(replace: Callable[[Any], Any]) -> Parameters:
        return Parameters(*replaced([parameters.args, parameters.kwargs], _SYMBOLS, replace))

    def outline(call: Call) -> Any:
        return [(y.dtype, replaced(y.shape, _SYMBOLS, _example)) for y in call.outputs]

    has_symbols = any(isinstance(x, _SYMBOLS) for x in leaves([parameters.args, parameters.kwargs]))
    with contextlib.suppress(Exception):
        call = plan(parameters)
        # `isinstance(k, int)` would take another branch without any error.
        if not has_symbols or outline(call) == outline(plan(each_symbol(_example))):
            return call, parameters
    fixed = each_symbol(lambda x: int(x) if isinstance(x, torch.SymInt) else float(x))
    with contextlib.suppress(Exception):
        return plan(fixed), fixed
    return plan(fixed, fixes_shapes=True), fixed


def _example(symbol: Any) -> Any:
    """The value that it has in the call being traced, without fixing it to that."""
    return symbol if symbol.node.hint is None else symbol.node.hint


def _call_number(tensors: Sequence[Array]) -> int:
    """Keeps a compiler from merging two equal calls, of an operator that may be random."""
    mode = torch._guards.detect_fake_mode(tensors)
    return 0 if mode is None else next(_call_counts.setdefault(mode, itertools.count()))
