"""The CustomOp through which operators run in MXNet's graphs.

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
from mobula_ops._memory.protocol import Shape
from mobula_ops._operators import in_place, lost_gradients, writes
from mobula_ops._operators.call import Call
from mobula_ops._operators.nested import spread
from mobula_ops._operators.recipe import Recipe
from mobula_ops._operators.record import Record
from mobula_ops._operators.seeds import SEED, without_seed
from mobula_ops.glue.mxnet.adapter import ADAPTER
from mobula_ops.glue.mxnet.arrays import ARRAYS, numpy_shapes_for
from mobula_ops.glue.mxnet.passes import deliver, fail, gradients_of
from mobula_ops.glue.mxnet.training import for_mode
from mobula_ops.glue.numpy_adapter import ADAPTER as NUMPY

OP_TYPE = "mobula"
_MOST_OUTPUTS = 1 << 16


def encode(value: Any) -> dict[str, Any] | None:
    if isinstance(value, mx.nd.NDArray) and value.stype == "default":
        return {"mx.np" if isinstance(value, mx.np.ndarray) else "mx.nd": value.asnumpy()}
    return None


def _decode(tag: str, values: Any) -> Any:
    array = ARRAYS.converted(values, NUMPY.describe(values))
    return {"mx.nd": array, "mx.np": array.as_np_ndarray()}[tag]


def refuse_writes(record: Record) -> None:
    if record.is_in_place:
        advice = "Call it on arrays, outside the symbol or the hybridized block."
        raise in_place.refusal(record, "which an MXNet graph does not allow", advice)


def _read_recipe(text: str) -> Recipe:
    recipe = Recipe(text, inputs=[bool], linked=[int], outputs=int)
    present, linked, count = (recipe.details[name] for name in ("inputs", "linked", "outputs"))
    if not (0 < count <= _MOST_OUTPUTS and all(0 <= k < sum(present) for k in linked)):
        raise recipe.damaged("its inputs or outputs are impossible")
    return recipe


@mx.operator.register(OP_TYPE)
class _Properties(mx.operator.CustomOpProp):  # type: ignore[misc]
    # Attribute scopes add keywords of their own. An exception here would end the process.
    def __init__(self, recipe: str = "", **ignored: str) -> None:
        super().__init__(need_top_grad=True)
        self._text = recipe
        self._present: list[bool] = []
        self._linked: list[int] = []
        self._count = 1
        # Describes a parameter that had a gradient attached when the graph was built.
        self.tracked: str | None = None
        with contextlib.suppress(Exception):  # Inference reports it.
            details = _read_recipe(recipe).details
            self._present, self._linked = details["inputs"], details["linked"]
            self._count, self.tracked = details["outputs"], details.get("tracked")

    def list_arguments(self) -> list[str]:
        return [f"data{k}" for k in range(sum(self._present) + len(self._linked))]

    def list_outputs(self) -> list[str]:
        return [f"output{k}" for k in range(self._count)]

    def new_call(self) -> Call:
        return self.call_in_mode(is_training=True)[0]

    def call_in_mode(self, is_training: bool) -> tuple[Call, int | None]:
        """A new call, and the seed that this mode puts in the place of the graph's, if any."""
        recipe = _read_recipe(self._text)
        record, parameters = recipe.record, for_mode(recipe.parameters(_decode), is_training)
        refuse_writes(record)
        seed = parameters.kwargs.get(SEED.name) if record.takes_seed else None
        return Call(record, ARRAYS, without_seed(record, parameters)), seed

    def spread(self, values: Sequence[Any]) -> list[Any]:
        """Takes a value for each of the node's arguments, and gives one for each input."""
        return spread(values, self._present)

    def _gathered(self, values: Sequence[Any]) -> list[Any]:
        given = [v for v, is_present in zip(values, self._present, strict=True) if is_present]
        return given + [given[k] for k in self._linked]

    def infer_shape(self, in_shape: list[list[int]]) -> Any:
        with _reporting():
            call = self.new_call()
            shapes = self.spread([tuple(shape) for shape in in_shape])
            if not all(map(_is_known, shapes)):
                answer = call.record.propose_shapes(call, shapes)
                pairs = zip(shapes, answer, strict=True)
                shapes = [x if _is_known(x) or y is None else tuple(map(int, y)) for x, y in pairs]
            if not all(map(_is_known, shapes)):
                return in_shape, [()] * self._count, []
            outputs = call.record.infer_shapes(call, shapes)
            if len(outputs) != self._count:
                raise OperatorError(
                    f"{call.record.name} has {len(outputs)} outputs, but its symbol was made with "
                    f"{self._count}. Say `num_outputs = {len(outputs)}` in its class."
                )
            if any(None in shape for shape in outputs):
                raise OperatorError(
                    f"The size of {call.record.name}'s output depends on the data, which an "
                    "MXNet graph does not allow. Call it outside the hybridized block."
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
            if None in known:
                answer = call.record.propose_dtypes(call, dtypes)
                triples = zip(self.spread(known), answer, dtypes, strict=True)
                dtypes = [x and (given or proposed or x) for given, proposed, x in triples]
            outputs = call.record.infer_dtypes(call, dtypes, self._count)
            return [*map(_mxnet_type, self._gathered(dtypes))], [*map(_mxnet_type, outputs)], []

    def infer_storage_type(self, in_stype: list[str]) -> Any:
        with _reporting():
            # The copies are dense, but the links are stored as the inputs are.
            positions = [k for k, is_present in enumerate(self._present) if is_present]
            for k, stype in zip(self._linked, in_stype[len(positions) :], strict=True):
                if stype in ("csr", "row_sparse"):
                    record = _read_recipe(self._text).record
                    raise ArgumentTypeError(
                        f"{record.name}(): input '{record.input(positions[k]).name}' is a {stype} "
                        "array. Make it dense first, with cast_storage(x, 'default')."
                    )
            return ["default"] * len(in_stype), ["default"] * self._count, []

    def declare_backward_dependency(self, out_grad: Any, in_data: Any, out_data: Any) -> list[int]:
        # MXNet applies the list of the last node that was declared to every node in the process,
        # and fails if that has an array which the node itself has left out. So none is left out.
        return [*out_grad, *in_data, *out_data]

    def create_operator(self, ctx: Any, shapes: Any, dtypes: Any) -> _Operator:
        return _Operator(self)


class _Operator(mx.operator.CustomOp):  # type: ignore[misc]
    """MXNet makes one of these for each forward that awaits its backward, so it holds the call."""

    def __init__(self, properties: _Properties) -> None:
        self._properties = properties
        self._call: Call | None = None
        self._seed: int | None = None
        self._failure = "backward came before forward."

    def _inputs(self, arguments: Sequence[Any]) -> list[Any]:
        inputs = self._properties.spread(arguments)
        if self._seed is not None:
            inputs[-1] = ADAPTER.fixed_seed(self._seed, inputs[-1])
        return inputs

    def forward(self, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
        self._call = None
        try:
            call, self._seed = self._properties.call_in_mode(is_train)
            # These new handles are writable, since old kernels declare their inputs without const.
            inputs = self._inputs([x.detach() for x in in_data])
            call.prepare(inputs)
            if [y[:2] for y in call.outputs] != [ARRAYS.describe(y)[:2] for y in out_data]:
                raise OperatorError(
                    f"{call.record.name} now gives other shapes or dtypes than when its graph was "
                    "bound. In a graph, `eval_parameters` cannot change those."
                )
            # They are also copies, so a write to one would be lost.
            given = writes.labelled(call.record, inputs, call.array_parameters())
            with (
                numpy_shapes_for([*call.inputs, *call.outputs]),
                writes.refused(call.record, ARRAYS, given, "a graph"),
            ):
                outputs = call.forward(inputs)
            for target, request, y in zip(out_data, req, outputs, strict=True):
                deliver(target, request, y)
            if call.record.backward:
                call.keep_state()
            self._call = call
        except BaseException:
            self._failure = traceback.format_exc()
            fail(out_data, self._failure)

    def backward(
        self, req: Any, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any, aux: Any
    ) -> None:
        call, per_input = self._call, self._properties.spread
        targets = [target for target, r in zip(in_grad, req, strict=True) if r != "null"]
        try:
            if call is None:
                raise OperatorError(self._failure)
            if self._properties.tracked:
                raise lost_gradients.refusal(call.record.name, self._properties.tracked)
            pairs = zip(call.inputs, per_input(req), strict=True)
            wanted = [bool(x and x.dtype.is_float and request != "null") for x, request in pairs]
            inputs, outputs = (
                [None if array is None else array.detach() for array in arrays]
                for arrays in call.record.select_saved(self._inputs(in_data), out_data)
            )
            with numpy_shapes_for([*call.inputs, *call.outputs]):
                gradients = [dy.detach() for dy in out_grad[: call.visible]]
                results = gradients_of(call, gradients, wanted, (inputs, outputs))
                found = iter(dx for dx, x in zip(results, call.inputs, strict=True) if x)
                for target, request in zip(in_grad, req, strict=True):
                    deliver(target, request, next(found, None))
        except BaseException:
            fail(targets, traceback.format_exc())


def _is_known(shape: Shape | None) -> bool:
    """Outside NumPy mode, () and a length of 0 mean "unknown" too."""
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
    """Keeps an exception from inference, which MXNet would replace with a bare failed check."""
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
