"""The adapter for MXNet's symbols, and through them for hybridized Gluon blocks."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import mxnet as mx

from mobula_ops._errors import ArgumentTypeError, summary
from mobula_ops._memory.protocol import Array, Description
from mobula_ops._operators.arguments import named_parameters
from mobula_ops._operators.call import Call
from mobula_ops._operators.frameworks import halves_of
from mobula_ops._operators.lost_gradients import first_tracked
from mobula_ops._operators.recipe import write_recipe
from mobula_ops._operators.record import Arrays, Parameters, Record
from mobula_ops.glue.mxnet.adapter import SEED_RANGE, MxnetAdapter, take_name
from mobula_ops.glue.mxnet.arrays import ARRAYS
from mobula_ops.glue.mxnet.custom_op import OP_TYPE, encode, refuse_writes
from mobula_ops.glue.mxnet.mobulaop import named
from mobula_ops.glue.mxnet.training import for_mode


class SymbolAdapter(MxnetAdapter):
    array_type = mx.sym.Symbol

    def describe(self, array: Array) -> Description:
        raise ArgumentTypeError(
            "is an MXNet symbol, which has no data. Only an operator takes one."
        )

    def tracking(self, array: Array) -> str | None:
        return "is a symbol, which may need a gradient"

    def apply(self, record: Record, inputs: Sequence[Any], parameters: Parameters) -> Sequence[Any]:
        refuse_writes(record)
        name, parameters = take_name(record, parameters)
        call = Call(record, ARRAYS, for_mode(parameters, is_training=True))
        input_names, output_names = record.name_arrays(call)
        # This gives the prefix of the enclosing block, and a number for a node without a name.
        names = getattr(mx.name.NameManager._current, "value", None) or mx.name.NameManager()
        name = names.get(name, record.name.lower())
        inputs = _with_new_variables(record, inputs, [f"{name}_{x}" for x in input_names])
        symbols = [_symbol(record, k, x) for k, x in enumerate(inputs) if x is not None]
        is_present = [x is not None for x in inputs]
        count = record.count_outputs(call, is_present)
        # Shapes cannot be inferred backwards through the copies. So that the operator can decide
        # the shape of a weight, each input is also linked to it by an array that is never read.
        linked = [*range(len(symbols))]
        # The graph keeps only a parameter's values, and may be differentiated later.
        with mx.autograd.record():
            tracked = first_tracked(named_parameters(record, parameters), self, record.parts_of)
        recipe = write_recipe(
            record,
            parameters,
            encode,
            may_travel=True,
            inputs=is_present,
            linked=linked,
            outputs=count,
            **({"tracked": tracked} if tracked else {}),
        )
        arguments = [_copy(x, f"{name}_input{k}") for k, x in enumerate(symbols)]
        arguments += [mx.sym.zeros_like(symbols[k], name=f"{name}_link{k}") for k in linked]
        node = mx.sym.Custom(*arguments, op_type=OP_TYPE, recipe=recipe, name=f"{name}_custom")
        visible = count - record.hidden_outputs
        if len(output_names) >= visible:
            return [named(_copy(node[k], f"{name}_{output_names[k]}")) for k in range(visible)]
        return [_copy(node[k], name if visible == 1 else f"{name}{k}") for k in range(visible)]

    def drawn_seed(self, beside: Array | None) -> Array:
        # To save memory, MXNet may "mirror" nodes, which runs them again for backward. It would
        # then draw another seed, but it never mirrors a concat unless it is forced to.
        with mx.AttrScope(__force_mirroring__="False"):
            return mx.sym.BlockGrad(mx.sym.concat(mx.sym.random.randint(**SEED_RANGE), dim=0))

    def fixed_seed(self, seed: int, beside: Array | None) -> Array:
        halves = [mx.sym.full((1,), half, dtype="int32") for half in halves_of(seed).tolist()]
        return mx.sym.BlockGrad(mx.sym.concat(*halves, dim=0))

    def seed_from_array(self, seed: Array, beside: Array | None) -> Array:
        return seed

    def as_type(self, arrays: Arrays, array_type: type) -> Arrays:
        is_numpy = issubclass(array_type, mx.sym.numpy._Symbol)
        return [array.as_np_ndarray() for array in arrays] if is_numpy else arrays


def _with_new_variables(record: Record, inputs: Sequence[Any], names: Sequence[str]) -> list[Any]:
    """Makes a variable for each named input that is absent, as a layer does for its weights."""
    names = names if record.more_inputs else names[: len(record.inputs)]
    pairs = itertools.zip_longest(inputs, names)
    return [mx.sym.var(name) if x is None and name else x for x, name in pairs]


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
