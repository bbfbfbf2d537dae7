"""Asks an author's instance for its outputs' shapes and dtypes, and checks the answers."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._dtypes import FLOAT32, DType, as_dtype
from ..._errors import ArgumentTypeError, ArgumentValueError, OperatorError
from ..._kernels.remembered import Memo, remembered
from ..._memory.protocol import Description
from ..._operators.nested import padded
from ..._operators.record import Context, DTypes, Flags, Record, Shapes, infer_outputs
from .signatures import EMPTY, POSITIONAL, method_signature

# torch's, and JAX's.
_TRACERS_INTEGERS = ("SymInt", "_DimExpr")


class Inference:
    """Asks the instance every time, but does not check answers that it has checked before."""

    def infer(self, call: Context) -> Sequence[Description]:
        # Symbolic lengths cannot be looked up, and without inputs the device would be missed.
        if not (call.adapter.has_memory and call.inputs):
            return infer_outputs(call)
        instance, inputs = call.state, call.inputs
        # This holds the inputs' shapes and dtypes, both answers at their plainest, and the outputs.
        memo = remembered(Memo, self, call.adapter.shape_type, inputs)
        shapes, dtypes, expected, outputs = memo.value or (
            _as_given(call, [x and x.shape for x in inputs]),
            [x and x.dtype.numpy for x in inputs],
            None,
            (),
        )
        answers = [instance.infer_shape([*shapes])]
        if hasattr(instance, "infer_type"):
            answers.append(instance.infer_type([*dtypes]))
        try:
            if answers == expected:
                return outputs
        except (ValueError, RuntimeError):  # An answer holds an array.
            pass
        found = _checked_shapes(call.record, shapes, answers[0])
        kinds = _checked_dtypes(
            call.record, [x and x.dtype for x in inputs], len(found), *answers[1:]
        )
        outputs = [Description(*y, call.device) for y in zip(kinds, found, strict=True)]
        expected = [(shapes, found), (dtypes, [dtype.numpy for dtype in kinds])][: len(answers)]
        memo.value = shapes, dtypes, expected, outputs
        return outputs


def infer_shapes(call: Context, inputs: Shapes) -> list[Any]:
    return _checked_shapes(call.record, inputs, call.state.infer_shape(_as_given(call, inputs)))


def _as_given(call: Context, shapes: Shapes) -> list[Any]:
    """The shapes as `infer_shape` gets them on this framework."""
    return [shape if shape is None else call.adapter.shape_type(shape) for shape in shapes]


def _checked_shapes(record: Record, inputs: Shapes, answer: Any) -> list[Any]:
    name = record.name
    expected, declared = _pair(answer, f"{name}.infer_shape", "in_shape, [out_shape, ...]")
    for k, (given, wanted) in enumerate(zip(inputs, expected, strict=False)):
        if given is not None and wanted is not given and not _agrees(given, wanted):
            raise ArgumentValueError(
                f"{name}(): input '{record.input(k).name}' has shape {given}, but infer_shape "
                f"says that it must have {wanted}."
            )
    shapes = [_shape(shape) for shape in declared]
    if None in shapes:
        raise OperatorError(
            f"{name}.infer_shape gave {declared!r} for the outputs. That must be a list with one "
            "shape for each, such as [(2, 3)], and no length may be negative or fractional."
        )
    if len(shapes) < record.hidden_outputs + (not record.is_in_place):
        raise OperatorError(f"{name}.infer_shape must give at least one output that is not hidden.")
    return shapes


def infer_dtypes(call: Context, inputs: DTypes, count: int) -> list[DType]:
    if not hasattr(call.state, "infer_type"):
        return _checked_dtypes(call.record, inputs, count)
    answer = call.state.infer_type([x and x.numpy for x in inputs])
    return _checked_dtypes(call.record, inputs, count, answer)


def _checked_dtypes(record: Record, inputs: DTypes, count: int, answer: Any = EMPTY) -> list[DType]:
    """Without an answer from `infer_type`, every output has the dtype of the first input."""
    if answer is EMPTY:
        return [next(filter(None, inputs), FLOAT32)] * count
    name = record.name
    expected, declared = _pair(answer, f"{name}.infer_type", "in_type, [out_type, ...]")
    for k, (dtype, wanted) in enumerate(zip(inputs, map(as_dtype, expected), strict=False)):
        if dtype and wanted and wanted is not dtype:
            raise ArgumentTypeError(
                f"{name}(): input '{record.input(k).name}' is {dtype}, but infer_type says "
                f"that it must be {wanted}. Convert it."
            )
    dtypes = [*filter(None, map(as_dtype, declared))]
    if len(dtypes) != len(declared) or len(dtypes) != count:
        raise OperatorError(
            f"{name}.infer_type gave {declared!r} for the outputs. That must be a list of {count} "
            "boolean, integer or floating-point dtypes."
        )
    return dtypes


def count_outputs(call: Context, is_present: Flags) -> int:
    """Unless `num_outputs` is declared, this is a guess. The graph checks it once shapes exist."""
    instance, record = call.state, call.record
    if record.output_count is not None:
        return record.output_count
    if count := getattr(type(instance), "num_outputs", 0) or vars(instance).get("num_outputs"):
        return int(count)
    if names := name_arrays(call)[1]:
        return len(names)
    if record.reads_gradients:
        declared = method_signature(type(instance), "backward").parameters.values()
        if all(p.kind in POSITIONAL and p.default is EMPTY for p in declared):
            return len(declared) + record.hidden_outputs
    for rank in range(1, 6):
        with contextlib.suppress(Exception):
            shapes = _as_given(call, [(4,) * rank if p else None for p in is_present])
            return len(instance.infer_shape(shapes)[1])
    return 1 + record.hidden_outputs


def name_arrays(call: Context) -> tuple[Sequence[str], Sequence[str]]:
    """Asks MobulaOP's `list_arguments` and `list_outputs`, if the class has them."""

    def listed(method: str) -> Sequence[str]:
        member = getattr(call.state, method, None)
        names = member() if callable(member) else ()
        if not (isinstance(names, list | tuple) and all(isinstance(x, str) for x in names)):
            raise OperatorError(f"{call.record.name}.{method} must list names, not {names!r}.")
        return names

    return listed("list_arguments"), listed("list_outputs")


def propose_shapes(call: Context, inputs: Shapes) -> Shapes:
    return _proposals(call.state.infer_shape, _as_given(call, inputs))


def propose_dtypes(call: Context, inputs: DTypes) -> DTypes:
    if not hasattr(call.state, "infer_type"):
        return inputs
    return [*map(as_dtype, _proposals(call.state.infer_type, [x and x.numpy for x in inputs]))]


def _proposals(method: Callable[[list[Any]], Any], inputs: Sequence[Any]) -> list[Any]:
    """What `infer_shape` or `infer_type` says of each input, or None where it says nothing."""
    try:
        answer = list(method(list(inputs))[0])
    except Exception:  # It need not cope with gaps. A real fault shows once they are filled.
        answer = []
    return padded(answer, len(inputs))


def _pair(answer: Any, method: str, form: str) -> tuple[Sequence[Any], Sequence[Any]]:
    is_pair = _is_list(answer) and len(answer) in (2, 3) and all(map(_is_list, answer))
    # MXNet's habit is to end with an empty list for auxiliary states.
    if is_pair and (len(answer) == 2 or len(answer[2]) == 0):
        return answer[0], answer[1]
    raise OperatorError(f"{method} must return `{form}`, not {answer!r}.")


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _shape(value: Any) -> tuple[int | None, ...] | None:
    """The value as a tuple of plain ints, which MXNet insists on, or None if it is no shape."""
    if not _is_list(value):
        return None
    lengths = []
    for length in value:
        if type(length) is int or (isinstance(length, numbers.Real) and length % 1 == 0):
            length = int(length)  # type: ignore[arg-type]
            if length < 0:
                return None
        elif length is not None and type(length).__name__ not in _TRACERS_INTEGERS:
            return None
        lengths.append(length)
    return tuple(lengths)


def _agrees(shape: tuple[int, ...], wanted: Any) -> bool:
    """A wanted length of None, -1 or 0 agrees with any length, and () with any shape."""
    if not _is_list(wanted) or len(wanted) == 0:
        return True
    pairs = zip(shape, wanted, strict=False)
    return len(wanted) == len(shape) and all(want in (got, None, -1, 0) for got, want in pairs)
