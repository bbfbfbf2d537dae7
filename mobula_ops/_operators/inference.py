"""Asks an operator for its outputs' shapes and dtypes, and checks the answers."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._dtypes import FLOAT32, DType, as_dtype
from .._errors import ArgumentTypeError, ArgumentValueError, OperatorError
from ..glue.protocol import Description, Device, Shape, described

if TYPE_CHECKING:
    from .definition import Definition


class Inference:
    """The outputs for one list of inputs. An answer that the operator repeats is checked once."""

    __slots__ = ("_device", "_last", "_shapes", "_types", "inputs")

    def __init__(self, inputs: Sequence[Description | None], device: Device) -> None:
        self.inputs = [*inputs]
        self._device = device
        self._shapes = [x and x.shape for x in inputs]
        self._types = [x and x.dtype.numpy for x in inputs]
        self._last: tuple[Any, Any, list[Description]] | None = None

    def outputs(self, definition: Definition, instance: Any) -> list[Description]:
        of_shapes, last = instance.infer_shape([*self._shapes]), self._last
        try:
            is_same = last is not None and of_shapes == last[0]
        except (ValueError, RuntimeError):  # It holds an array.
            is_same = False
        if last and is_same and last[1] is None and not hasattr(instance, "infer_type"):
            return last[2]
        shapes = (
            [y.shape for y in last[2]]
            if last and is_same
            else _checked_shapes(definition, self._shapes, of_shapes)
        )
        dtypes = [x and x.dtype for x in self.inputs]
        if not hasattr(instance, "infer_type"):
            of_types, found = None, infer_dtypes(definition, instance, dtypes, len(shapes))
        else:
            of_types = instance.infer_type([*self._types])
            if last and is_same and _frozen(of_types) == last[1]:
                return last[2]
            found = _checked_dtypes(definition, dtypes, of_types, len(shapes))
        outputs = [described((*pair, self._device)) for pair in zip(found, shapes, strict=True)]
        if (plain := _plain(of_shapes)) is not _OTHER:
            self._last = plain, None if of_types is None else _frozen(of_types), outputs
        return outputs


_OTHER = object()


def _plain(answer: Any) -> Any:
    """A copy of nested lists and tuples of integers and None. Anything else gives _OTHER."""
    if type(answer) in (list, tuple):
        items = [*map(_plain, answer)]
        return _OTHER if any(item is _OTHER for item in items) else type(answer)(items)
    return answer if answer is None or type(answer) is int else _OTHER


def _frozen(answer: Any) -> Any:
    """With each item's class, since a dtype is equal to many things that are not one."""
    try:
        return [[(type(item), item) for item in side] for side in answer]
    except TypeError:
        return object()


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
    return _checked_shapes(definition, inputs, instance.infer_shape([*inputs]))


def _checked_shapes(definition: Definition, inputs: Sequence[Any], answer: Any) -> list[Any]:
    name = definition.name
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
    answer = instance.infer_type([x and x.numpy for x in inputs])
    return _checked_dtypes(definition, inputs, answer, count)


def _checked_dtypes(
    definition: Definition, inputs: Sequence[DType | None], answer: Any, count: int
) -> list[DType]:
    name = definition.name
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
