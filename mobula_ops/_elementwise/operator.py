"""`mobula.elementwise`."""

from __future__ import annotations

import functools
import inspect
import numbers
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._build.prelude import bare_code
from .._dtypes import DTYPES, FLOAT32, DType, from_numpy
from .._errors import ArgumentTypeError, ArgumentValueError
from .._loading.journal import current_journal
from .._loading.published import OPERATORS
from .._loading.registration import register
from .._loading.sources import text_source
from .._operators.definition import Definition
from .._operators.operator import Operator
from .._operators.parameters import Parameters
from .._source.source import Source, StrPath
from ..glue.protocol import Array, Shape
from ..glue.registry import summary
from .formula import Formula

# The parameters that make the operator one of its own partial derivatives, and of this dtype.
_ORDER, _DTYPE = "mobula_order", "mobula_dtype"


def elementwise(
    text: str, *, flags: Iterable[StrPath] = (), include_dirs: Iterable[StrPath] = ()
) -> Operator:
    """An operator from the last function in a C++ text, which computes one element.

    Its arguments are arrays, which broadcast, or numbers. The gradients are derived. Like a
    registered class, it is published in `mobula.op`, under the function's name.
    """
    if not isinstance(text, str):
        raise ArgumentTypeError(f"elementwise() takes C++ text, not {summary(text)}.")
    source = text_source(text, flags, include_dirs)
    if journal := current_journal.get():
        headers = source.headers()
        journal.checks.append(lambda: source.headers() == headers)
    return register(_operator_class(source, sys._getframe(1).f_globals.get("__name__", __name__)))


def restored(source: Source, name: str) -> Operator:
    """From a pickle, which publishes nothing."""
    known = OPERATORS.get(name)
    formula = known and vars(known._definition.authored).get("_mobula_formula")
    return known if formula and formula.source == source else _unpublished(source, name)


@functools.lru_cache(maxsize=256)
def _unpublished(source: Source, name: str) -> Operator:
    return Operator(_operator_class(source, __name__), name)


def _operator_class(source: Source, module: str) -> type:
    formula = Formula(source)
    signature = formula.signature

    def forward(self: Elementwise, *inputs: Array | None) -> None:
        self._mobula_forward()

    names, kind = ["mobula_self", *formula.names], inspect.Parameter.POSITIONAL_OR_KEYWORD
    try:
        forward.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [inspect.Parameter(name, kind, default=None) for name in names]
        )
    except ValueError as error:
        raise ArgumentValueError(f"{signature.place}: {error} in Python. Rename it.") from None
    members = {
        "__module__": module,
        "__doc__": f"{signature}, element by element.\n\n{source.text.strip()}",
        "_mobula_formula": formula,
        "forward": forward,
        "unchecked_gradients": b"stop_gradient" in bare_code(source.texts()),
    }
    return type(signature.name, (Elementwise,), members)


class Elementwise:
    """The class behind every formula. One that derives from a formula's can check its arguments."""

    saves_outputs = False
    _mobula_formula: Formula

    def __init__(self, /, **numbers: Any) -> None:
        formula = self._mobula_formula
        self._mobula_order: tuple[int, ...] = tuple(numbers.pop(_ORDER, ()))
        self._mobula_dtype: str | None = numbers.pop(_DTYPE, None)
        self._mobula_numbers = {name: x for name, x in numbers.items() if x is not None}
        for name, value in numbers.items():
            if name not in formula.names:
                raise self._mobula_error(
                    f"there is no parameter '{name}'. It is {formula.signature}."
                )
            if value is not None and not self._mobula_is_number(value):
                raise self._mobula_error(f"'{name}' must be a number here, not {summary(value)}.")

    @staticmethod
    def _mobula_is_number(value: Any) -> bool:
        if isinstance(value, numbers.Real | np.generic):
            return True
        # What torch.compile makes of a Python number, and of a NumPy one.
        is_symbol = type(value).__name__ in ("SymInt", "SymFloat")
        return is_symbol or getattr(value, "mobula_is_number", None) is True

    def infer_shape(self, in_shape: Sequence[Shape | None]) -> Any:
        signature = self._mobula_formula.signature
        for parameter, shape in zip(
            signature.parameters, self._mobula_padded(in_shape), strict=True
        ):
            is_number = parameter.name in self._mobula_numbers
            if shape is None and not is_number and parameter.default is None:
                raise self._mobula_error(
                    f"no argument for parameter '{parameter.name}'. It is {signature}."
                )
            if shape is not None and is_number:
                raise self._mobula_error(f"parameter '{parameter.name}' was given twice.")
        shapes = {
            p.name: s for p, s in zip(signature.parameters, in_shape, strict=False) if s is not None
        }
        result: list[Any] = [1] * max(map(len, shapes.values()), default=0)
        for shape in shapes.values():
            for d, length in enumerate(shape, len(result) - len(shape)):
                if result[d] == 1:
                    result[d] = length
                elif length != 1 and length != result[d]:
                    listed = " and ".join(f"'{name}' {tuple(s)}" for name, s in shapes.items())
                    raise ArgumentValueError(
                        f"{signature.name}(): the shapes of {listed} do not broadcast."
                    )
        return in_shape, [tuple(result)]

    def infer_type(self, in_type: Sequence[Any]) -> Any:
        if self._mobula_dtype:
            return in_type, [DTYPES[self._mobula_dtype].numpy]
        common: tuple[str, DType] | None = None
        for parameter, given in zip(
            self._mobula_formula.signature.parameters, in_type, strict=False
        ):
            dtype, declared = given is not None and from_numpy(given), parameter.type.dtype
            if not dtype:
                continue
            subject = f"'{parameter.name}' is {dtype}"
            if declared is None and not dtype.is_float:
                raise self._mobula_error(f"{subject}, but must be floating-point. Convert it.")
            common = common or (None if declared else (parameter.name, dtype))
            if declared is None and common and dtype is not common[1]:
                raise self._mobula_error(
                    f"{subject}, but '{common[0]}' is {common[1]}. Convert one of them."
                )
            if declared and declared.is_float:
                raise self._mobula_error(
                    f"`{parameter}` takes only a number. For an array, give it the template's type."
                )
            if declared and dtype is not declared:
                raise self._mobula_error(
                    f"{subject}, but `{parameter}` needs {declared}. Convert it."
                )
        return in_type, [(common[1] if common else FLOAT32).numpy]

    def _mobula_forward(self: Any) -> None:
        if 0 not in self.y.shape:
            self._mobula_run(self.y)

    def backward(self: Any, dy: Array) -> None:
        parameters, describe = (
            self._mobula_formula.signature.parameters,
            self._mobula_adapter.describe,
        )
        wanted = [
            k
            for k, req in enumerate(self.req)
            if req != "null" and parameters[k].type.template and describe(self.X[k]).dtype.is_float
        ]
        if wanted and 0 not in dy.shape:
            self._mobula_run(dy, {k: self.dX[k] for k in wanted})

    def _mobula_run(self: Any, result: Array, gradients: dict[int, Array] | None = None) -> None:
        formula, inputs = self._mobula_formula, self._mobula_padded(self.X)
        pairs = zip(formula.names, inputs, strict=True)
        # Only a subclass's infer_type lets in an array for T that differs from the result.
        others = {
            k: self._mobula_adapter.describe(x).dtype
            for k, x in enumerate(inputs)
            if x is not None
            and x.dtype != result.dtype
            and formula.signature.parameters[k].type.template
        }
        formula.run(
            [self._mobula_numbers.get(name) if x is None else x for name, x in pairs],
            [None if x is None else tuple(x.shape) for x in inputs],
            self._mobula_order,
            result,
            self.device.kind == "cpu",
            others,
            gradients,
        )

    def _mobula_partial(self, dtype: DType, *inputs: int) -> tuple[Definition, Parameters] | None:
        """The operator that is this one's derivative by those inputs, unless a subclass differs."""
        cls = type(self)
        base = next(c for c in cls.__mro__ if "_mobula_formula" in vars(c))
        if cls.forward is not base.forward or cls.backward is not Elementwise.backward:  # type: ignore[attr-defined]
            return None
        order = tuple(sorted((*self._mobula_order, *inputs)))
        return _definition_of(base), Parameters(
            (), {**self._mobula_numbers, _ORDER: order, _DTYPE: dtype.name}
        )

    def _mobula_padded(self, items: Sequence[Any]) -> list[Any]:
        return [*items, *[None] * (len(self._mobula_formula.names) - len(items))]

    def _mobula_error(self, reason: str) -> ArgumentTypeError:
        return ArgumentTypeError(f"{self._mobula_formula.signature.name}(): {reason}")


def _definition_of(cls: Any) -> Definition:
    if "_mobula_definition" not in vars(cls):
        cls._mobula_definition = Operator(cls, cls.__name__)._definition
    return cls._mobula_definition  # type: ignore[no-any-return]
