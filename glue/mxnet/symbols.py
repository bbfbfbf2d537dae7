"""The adapter for MXNet's symbols, and through them for hybridized Gluon blocks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mxnet as mx

from mobula_ops._errors import ArgumentTypeError, summary
from mobula_ops._memory.protocol import Array, Description
from mobula_ops._operators.call import Call
from mobula_ops._operators.recipe import write_recipe
from mobula_ops._operators.record import Arrays, Parameters, Record
from mobula_ops.glue.mxnet.adapter import MxnetAdapter, take_name
from mobula_ops.glue.mxnet.arrays import ARRAYS
from mobula_ops.glue.mxnet.custom_op import OP_TYPE, encode


class SymbolAdapter(MxnetAdapter):
    array_type = mx.sym.Symbol

    def describe(self, array: Array) -> Description:
        raise ArgumentTypeError(
            "is an MXNet symbol, which has no data. Only an operator takes one."
        )

    def apply(self, record: Record, inputs: Sequence[Any], parameters: Parameters) -> Sequence[Any]:
        name, parameters = take_name(record, parameters)
        symbols = [_symbol(record, k, x) for k, x in enumerate(inputs) if x is not None]
        call = Call(record, ARRAYS, parameters)
        count = record.count_outputs(call, [x is not None for x in inputs])
        # Shapes cannot be inferred backwards through the copies, so a weight whose shape the
        # operator decides is also linked to it by an array that is never read.
        linked = [k for k, symbol in enumerate(symbols) if symbol.get_children() is None]
        recipe = write_recipe(
            record,
            parameters,
            encode,
            may_travel=True,
            inputs=[x is not None for x in inputs],
            linked=linked,
            outputs=count,
        )
        # This gives the prefix of the enclosing block, and a number for a node without a name.
        names = getattr(mx.name.NameManager._current, "value", None) or mx.name.NameManager()
        name = names.get(name, record.name.lower())
        arguments = [_copy(x, f"{name}_input{k}") for k, x in enumerate(symbols)]
        arguments += [mx.sym.zeros_like(symbols[k], name=f"{name}_link{k}") for k in linked]
        node = mx.sym.Custom(*arguments, op_type=OP_TYPE, recipe=recipe, name=f"{name}_custom")
        visible = count - record.hidden_outputs
        return [_copy(node[k], name if visible == 1 else f"{name}{k}") for k in range(visible)]

    def as_type(self, arrays: Arrays, array_type: type) -> Arrays:
        is_numpy = issubclass(array_type, mx.sym.numpy._Symbol)
        return [array.as_np_ndarray() for array in arrays] if is_numpy else arrays


def _symbol(record: Record, index: int, value: Any) -> Any:
    subject = f"{record.name}(): input '{record.input(index).name}'"
    if not isinstance(value, mx.sym.Symbol):
        raise ArgumentTypeError(f"{subject} must be a symbol, not {summary(value)}.")
    if len(value.list_outputs()) != 1:
        raise ArgumentTypeError(f"{subject} is a group of symbols. Pick one by its index.")
    return value.as_nd_ndarray()


def _copy(symbol: Any, name: str) -> Any:
    """A copy in the plain layout, through which each input and each output's gradient goes.

    Given an MKL-DNN array, MXNet would free its plain form before a CustomOp reads it.
    `identity` and `* 1` would not do, because a graph runs them in place.
    """
    return mx.sym.tile(symbol, reps=(), name=name)


ADAPTER = SymbolAdapter()
