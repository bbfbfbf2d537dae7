"""Asks an operator for its outputs' shapes and dtypes, and checks the answers."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._dtypes import FLOAT32, DType, as_dtype
from .._errors import ArgumentTypeError, ArgumentValueError, OperatorError
from ..glue.protocol import Description, Device, Shape
from .definition import Definition


def infer_outputs(
    definition: Definition, instance: Any, inputs: Sequence[Description | None], device: Device
) -> list[Description]:
    shapes = infer_shapes(definition, instance, [x and x.shape for x in inputs])
    dtypes = infer_dtypes(definition, instance, [x and x.dtype for x in inputs], len(shapes))
    return [Description(dtype, shape, device) for dtype, shape in zip(dtypes, shapes, strict=True)]


def suggested(method: Callable[[list[Any]], Any], partial: Sequence[Any]) -> list[Any]:
    """What infer_shape or infer_type makes of inputs that a graph does not all know yet."""
    try:
        answer = list(method(list(partial))[0])
    except Exception:  # It need not cope with gaps. A real fault shows once they are filled.
        answer = []
    return [*answer, *[None] * len(partial)][: len(partial)]


def infer_shapes(
    definition: Definition, instance: Any, inputs: Sequence[Shape | None]
) -> list[Any]:
    name = definition.name
    answer = instance.infer_shape(list(inputs))
    expected, declared = _pair(answer, f"{name}.infer_shape", "in_shape, [out_shape, ...]")
    for index, (given, wanted) in enumerate(zip(inputs, expected, strict=False)):
        if given is not None and wanted is not given and not _agrees(given, wanted):
            raise ArgumentValueError(
                f"{name}(): input '{definition.input_name(index)}' has shape {given}, but "
                f"infer_shape says that it must have {wanted}."
            )
    shapes = [_shape(shape) for shape in declared]
    if None in shapes:
        raise OperatorError(
            f"{name}.infer_shape gave {declared!r} for the outputs. That must be a list with one "
            "shape for each, such as [(2, 3)], and no length may be negative or fractional."
        )
    if len(shapes) <= definition.hidden_outputs:
        raise OperatorError(f"{name}.infer_shape must give at least one output that is not hidden.")
    return shapes


def infer_dtypes(
    definition: Definition, instance: Any, inputs: Sequence[DType | None], count: int
) -> list[DType]:
    if not hasattr(instance, "infer_type"):
        return [next(filter(None, inputs), FLOAT32)] * count
    name = definition.name
    answer = instance.infer_type([x and x.numpy for x in inputs])
    expected, declared = _pair(answer, f"{name}.infer_type", "in_type, [out_type, ...]")
    for index, (given, wanted) in enumerate(zip(inputs, map(as_dtype, expected), strict=False)):
        if given is not None and wanted is not None and wanted is not given:
            raise ArgumentTypeError(
                f"{name}(): input '{definition.input_name(index)}' is {given}, but "
                f"infer_type says that it must be {wanted}. Convert it."
            )
    dtypes = [dtype for dtype in map(as_dtype, declared) if dtype]
    if len(dtypes) != len(declared) or len(dtypes) != count:
        raise OperatorError(
            f"{name}.infer_type gave {declared!r} for the outputs. That must be a list of {count} "
            "boolean, integer or floating-point dtypes."
        )
    return dtypes


def _pair(answer: Any, method: str, form: str) -> tuple[Sequence[Any], Sequence[Any]]:
    if _is_list(answer) and len(answer) == 2 and _is_list(answer[0]) and _is_list(answer[1]):
        return answer[0], answer[1]
    raise OperatorError(f"{method} must return `{form}`, not {answer!r}.")


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _shape(value: Any) -> tuple[int | None, ...] | None:
    """With plain ints, which MXNet insists on. None if it is not a shape."""
    if not _is_list(value):
        return None
    lengths = []
    for length in value:
        if type(length) is int or (isinstance(length, numbers.Real) and length % 1 == 0):
            length = int(length)  # type: ignore[arg-type]
            if length < 0:
                return None
        elif length is not None and type(length).__name__ != "SymInt":  # A tracer's own integer.
            return None
        lengths.append(length)
    return tuple(lengths)


def _agrees(shape: tuple[int, ...], wanted: Any) -> bool:
    """None, -1 and, as in MXNet, 0 and an empty shape leave the matter open."""
    if not _is_list(wanted) or len(wanted) == 0:
        return True
    pairs = zip(shape, wanted, strict=False)
    return len(wanted) == len(shape) and all(want in (got, None, -1, 0) for got, want in pairs)
