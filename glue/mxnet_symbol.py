"""Operators in MXNet's graphs: `mx.sym`, and through it hybridized Gluon blocks.

A call is a node of `Custom` with the op_type "mobula" and one attribute, `recipe`. Exported graphs
store those, so they cannot change.
"""

from __future__ import annotations

import contextlib
import threading
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

import mxnet as mx
import numpy as np

from mobula_ops._dtypes import FLOAT32, DType, as_dtype
from mobula_ops._errors import ArgumentTypeError, OperatorError
from mobula_ops._operators.call import Call
from mobula_ops._operators.definition import Definition
from mobula_ops._operators.inference import infer_dtypes, infer_shapes, suggested
from mobula_ops._operators.parameters import Parameters
from mobula_ops._operators.recipe import Recipe, write_recipe
from mobula_ops.glue import mxnet_adapter, mxnet_autograd, numpy_adapter
from mobula_ops.glue.protocol import Array, Description, Shape, spread
from mobula_ops.glue.registry import summary


class SymbolAdapter(mxnet_adapter.MxnetAdapter):
    array_type = mx.sym.Symbol

    def describe(self, array: Array) -> Description:
        raise ArgumentTypeError(
            "is an MXNet symbol, which has no data. Only an operator takes one."
        )

    def apply(
        self, definition: Definition, inputs: Sequence[Any], parameters: Parameters
    ) -> Sequence[Any]:
        name, parameters = mxnet_adapter.take_name(definition, parameters)
        symbols = [_symbol(definition, k, x) for k, x in enumerate(inputs) if x is not None]
        call = Call(definition, mxnet_adapter.ADAPTER, parameters)
        count = definition.count_outputs(call.instance, [x is not None for x in inputs])
        # Shapes cannot be inferred backwards through the copies, so a weight whose shape the
        # operator decides is also linked to it by an array that is never read.
        linked = [k for k, symbol in enumerate(symbols) if symbol.get_children() is None]
        recipe = write_recipe(
            definition,
            parameters,
            _encode,
            may_travel=True,
            inputs=[x is not None for x in inputs],
            linked=linked,
            outputs=count,
        )
        # MXNet's own way to the prefix of the enclosing block, and to a number for a nameless node.
        names = getattr(mx.name.NameManager._current, "value", None) or mx.name.NameManager()
        name = names.get(name, definition.name.lower())
        arguments = [_copy(x, f"{name}_input{k}") for k, x in enumerate(symbols)]
        arguments += [mx.sym.zeros_like(symbols[k], name=f"{name}_link{k}") for k in linked]
        node = mx.sym.Custom(*arguments, op_type="mobula", recipe=recipe, name=f"{name}_custom")
        visible = count - definition.hidden_outputs
        return [_copy(node[k], name if visible == 1 else f"{name}{k}") for k in range(visible)]

    def styled(self, array: Array, array_type: type) -> Array:
        return array.as_np_ndarray() if issubclass(array_type, mx.sym.numpy._Symbol) else array


def _symbol(definition: Definition, index: int, value: Any) -> Any:
    subject = f"{definition.name}(): input '{definition.input_name(index)}'"
    if not isinstance(value, mx.sym.Symbol):
        raise ArgumentTypeError(f"{subject} must be a symbol, not {summary(value)}.")
    if len(value.list_outputs()) != 1:
        raise ArgumentTypeError(f"{subject} is a group of symbols. Pick one by its index.")
    return value.as_nd_ndarray()


def _copy(symbol: Any, name: str) -> Any:
    """MXNet frees the plain copy of an MKL-DNN array before a CustomOp reads it.

    So each input and each output's gradient goes through this, whose result is plain already.
    `identity` and `* 1` would not do, because a graph runs them in place.
    """
    return mx.sym.tile(symbol, reps=(), name=name)


def _encode(value: Any) -> dict[str, Any] | None:
    if isinstance(value, mx.nd.NDArray) and value.stype == "default":
        return {"mx.np" if isinstance(value, mx.np.ndarray) else "mx.nd": value.asnumpy()}
    return None


def _decode(tag: str, values: Any) -> Any:
    adapter = mxnet_adapter.ADAPTER
    array = adapter.empty(numpy_adapter.ADAPTER.describe(values))
    adapter.assign(array, values)
    return {"mx.nd": array, "mx.np": array.as_np_ndarray()}[tag]


@mx.operator.register("mobula")
class _Properties(mx.operator.CustomOpProp):  # type: ignore[misc]
    # Scopes add keywords of their own. An exception here would end the process.
    def __init__(self, recipe: str = "", **ignored: str) -> None:
        super().__init__(need_top_grad=True)
        self._text = recipe
        self._present: list[bool] = []
        self._linked: list[int] = []
        self._count = 1
        with contextlib.suppress(Exception):  # Inference reports it.
            details = Recipe(recipe).details
            self._present, self._linked = list(details["inputs"]), list(details["linked"])
            self._count = int(details["outputs"])

    def list_arguments(self) -> list[str]:
        return [f"data{k}" for k in range(sum(self._present) + len(self._linked))]

    def list_outputs(self) -> list[str]:
        return [f"output{k}" for k in range(self._count)]

    def new_call(self) -> Call:
        recipe = Recipe(self._text)
        return Call(recipe.definition, mxnet_adapter.ADAPTER, recipe.parameters(_decode))

    def spread(self, values: Sequence[Any]) -> list[Any]:
        """From one for each of the node's arguments, to one for each input."""
        return spread(values, self._present)

    def _gathered(self, values: Sequence[Any]) -> list[Any]:
        given = [v for v, is_present in zip(values, self._present, strict=True) if is_present]
        return given + [given[k] for k in self._linked]

    def infer_shape(self, in_shape: list[list[int]]) -> Any:
        with _reporting():
            call = self.new_call()
            shapes = self.spread([tuple(shape) for shape in in_shape])
            if not all(map(_is_known, shapes)):
                answer = suggested(call.instance.infer_shape, shapes)
                pairs = zip(shapes, answer, strict=True)
                shapes = [x if _is_known(x) or y is None else tuple(map(int, y)) for x, y in pairs]
            if not all(map(_is_known, shapes)):
                return in_shape, [()] * self._count, []
            outputs = infer_shapes(call.definition, call.instance, shapes)
            if len(outputs) != self._count:
                raise OperatorError(
                    f"{call.name} has {len(outputs)} outputs, but its symbol was made with "
                    f"{self._count}. Say `num_outputs = {len(outputs)}` in its class."
                )
            if any(None in shape for shape in outputs):
                raise OperatorError(
                    f"The size of {call.name}'s output depends on the data, which an MXNet graph "
                    "does not allow. Call it outside the hybridized block."
                )
            return self._gathered(shapes), outputs, []

    def infer_type(self, in_type: list[Any]) -> Any:
        with _reporting():
            known = [as_dtype(dtype) for dtype in in_type]
            if known and not any(known):
                return in_type, [None] * self._count, []
            call = self.new_call()
            # As with MXNet's own operators, a weight of no stated dtype follows the data.
            default = next(filter(None, known), FLOAT32)
            dtypes = self.spread([dtype or default for dtype in known])
            if None in known and hasattr(call.instance, "infer_type"):
                answer = suggested(call.instance.infer_type, [x and x.numpy for x in dtypes])
                triples = zip(self.spread(known), answer, dtypes, strict=True)
                dtypes = [x and (given or as_dtype(y) or x) for given, y, x in triples]
            outputs = infer_dtypes(call.definition, call.instance, dtypes, self._count)
            return [*map(_mxnet_type, self._gathered(dtypes))], [*map(_mxnet_type, outputs)], []

    def declare_backward_dependency(self, out_grad: Any, in_data: Any, out_data: Any) -> list[int]:
        with _reporting():
            definition = Recipe(self._text).definition
            saved = definition.select_saved(self.spread(in_data), out_data)
            return [*out_grad, *(k for indices in saved for k in indices if k is not None)]

    def create_operator(self, ctx: Any, shapes: Any, dtypes: Any) -> _Operator:
        return _Operator(self)


class _Operator(mx.operator.CustomOp):  # type: ignore[misc]
    """MXNet makes one for each forward that awaits its backward, so it can hold the state."""

    def __init__(self, properties: _Properties) -> None:
        self._properties = properties
        self._call: Call | None = None
        self._failure = "backward came before forward."

    def forward(self, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
        adapter, self._call = mxnet_adapter.ADAPTER, None
        try:
            call = self._properties.new_call()
            # New handles, which are writable: old kernels declare their inputs without const.
            inputs = self._properties.spread([x.detach() for x in in_data])
            call.prepare(inputs)
            with (
                mxnet_autograd.numpy_shapes(mxnet_autograd.needs_numpy_shapes(call)),
                _refusing_writes(call, inputs, is_train),
            ):
                outputs = call.forward(inputs)
            for target, request, y in zip(out_data, req, outputs, strict=True):
                mxnet_autograd.deliver(adapter, target, request, y)
            if call.definition.has_backward:
                mxnet_autograd.copy_state(call)
            self._call = call
        except BaseException:
            self._failure = traceback.format_exc()
            mxnet_autograd.fail(out_data, self._failure)

    def backward(
        self, req: Any, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any, aux: Any
    ) -> None:
        adapter, call, per_input = mxnet_adapter.ADAPTER, self._call, self._properties.spread
        targets = [target for target, r in zip(in_grad, req, strict=True) if r != "null"]
        try:
            if call is None:
                raise OperatorError(self._failure)
            pairs = zip(call.inputs, per_input(req), strict=True)
            wanted = [bool(x and x.dtype.is_float and request != "null") for x, request in pairs]
            inputs, outputs = (
                [None if array is None else array.detach() for array in arrays]
                for arrays in call.definition.select_saved(per_input(in_data), out_data)
            )
            with mxnet_autograd.numpy_shapes(mxnet_autograd.needs_numpy_shapes(call)):
                gradients = [dy.detach() for dy in out_grad[: call.visible]]
                results = mxnet_autograd.gradients_of(
                    call, gradients, wanted, lambda: inputs, lambda: outputs
                )
                found = iter(dx for dx, x in zip(results, call.inputs, strict=True) if x)
                for target, request in zip(in_grad, req, strict=True):
                    mxnet_autograd.deliver(adapter, target, request, next(found, None))
        except BaseException:
            mxnet_autograd.fail(targets, traceback.format_exc())


_only_read: set[tuple[str, bool]] = set()


@contextlib.contextmanager
def _refusing_writes(call: Call, inputs: Sequence[Any], is_train: bool) -> Iterator[None]:
    """They would go to copies, and be lost. Looking costs a pass, so it stops once all is well."""
    key = call.definition.key, bool(is_train)
    arrays = [] if key in _only_read else [*inputs, *(x for _, x in call.array_parameters())]
    before = [x is not None and x.asnumpy().tobytes() for x in arrays]
    yield
    if before != [x is not None and x.asnumpy().tobytes() for x in arrays]:
        raise OperatorError(
            f"{call.name}.forward writes to an input or a parameter, which a graph does not allow. "
            "Return the new value as an output."
        )
    _only_read.add(key)


def _is_known(shape: Shape | None) -> bool:
    """In the old semantics, () and a length of 0 mean "unknown" too."""
    if shape is None:
        return True
    return -1 not in shape and (mx.is_np_shape() or (bool(shape) and 0 not in shape))


def _mxnet_type(dtype: DType) -> Any:
    """MXNet looks a dtype up by its scalar class."""
    return dtype.numpy if dtype.numpy.names else np.dtype(dtype.numpy).type


_pending = threading.local()
_mxnets_own_error = mx.base.get_last_ffi_error


@contextlib.contextmanager
def _reporting() -> Iterator[None]:
    """MXNet replaces an exception from inference with a failed check that has none of its words."""
    try:
        yield
    except Exception as error:
        _pending.error = error
        raise


def _last_error() -> BaseException:
    error: BaseException = _mxnets_own_error()
    ours = vars(_pending).pop("error", None)
    if ours is None or "callbacks[kCustomOpProp" not in str(error):
        return error
    # Gluon tries inference on a guess, and expects an MXNetError if that was wrong.
    with contextlib.suppress(TypeError):
        both = type(type(ours).__name__, (type(ours), mx.MXNetError), {})
        error = both(str(ours))
    error.args, error.__cause__ = ours.args, ours
    return error


mx.base.get_last_ffi_error = _last_error

ADAPTER = SymbolAdapter()
