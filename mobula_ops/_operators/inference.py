"""Asks an operator for its outputs' shapes and dtypes, and checks the answers."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._dtypes import FLOAT32, DType, as_dtype
from .._errors import ArgumentTypeError, ArgumentValueError, OperatorError
from ..glue.protocol import Description, Device
from .definition import Definition


def infer_outputs(
    definition: Definition, instance: Any, inputs: Sequence[Description | None], device: Device
) -> list[Description]:
    shapes = _infer_shapes(definition, instance, inputs)
    if hasattr(instance, "infer_type"):
        dtypes = _infer_dtypes(definition, instance, inputs, len(shapes))
    else:
        dtypes = [next((x.dtype for x in inputs if x), FLOAT32)] * len(shapes)
    return [Description(dtype, shape, device) for dtype, shape in zip(dtypes, shapes, strict=True)]


def _infer_shapes(
    definition: Definition, instance: Any, inputs: Sequence[Description | None]
) -> list[Any]:
    name = definition.name
    answer = instance.infer_shape([x and x.shape for x in inputs])
    expected, declared = _pair(answer, f"{name}.infer_shape", "in_shape, [out_shape, ...]")
    for index, (given, wanted) in enumerate(zip(inputs, expected, strict=False)):
        if given is not None and wanted is not given.shape and not _agrees(given.shape, wanted):
            raise ArgumentValueError(
                f"{name}(): input '{definition.input_name(index)}' has shape {given.shape}, but "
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


def _infer_dtypes(
    definition: Definition, instance: Any, inputs: Sequence[Description | None], count: int
) -> list[DType]:
    name = definition.name
    answer = instance.infer_type([x and x.dtype.numpy for x in inputs])
    expected, declared = _pair(answer, f"{name}.infer_type", "in_type, [out_type, ...]")
    for index, (given, wanted) in enumerate(zip(inputs, map(as_dtype, expected), strict=False)):
        if given is not None and wanted is not None and wanted is not given.dtype:
            raise ArgumentTypeError(
                f"{name}(): input '{definition.input_name(index)}' is {given.dtype}, but "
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
    for length in value:
        is_whole = type(length) is int or (isinstance(length, numbers.Real) and length % 1 == 0)
        if length is not None and (not is_whole or length < 0):
            return None
    return tuple(None if length is None else int(length) for length in value)


def _agrees(shape: tuple[int, ...], wanted: Any) -> bool:
    """None, -1 and, as in MXNet, 0 and an empty shape leave the matter open."""
    if not _is_list(wanted) or len(wanted) == 0:
        return True
    pairs = zip(shape, wanted, strict=False)
    return len(wanted) == len(shape) and all(want in (got, None, -1, 0) for got, want in pairs)
