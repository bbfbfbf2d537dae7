"""Works out a call's template arguments, and checks each array's dtype and rank against them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from .._build.wrapper import TemplateValue
from .._dtypes import BOOL, DTYPES, FLOAT32, FLOAT64, INT64, DType
from .._errors import ArgumentTypeError, ArgumentValueError
from .._source.signature import Form, Parameter, Signature, Type
from .binding import Choices

# All that deduction needs to know about an argument, and so what specialisations are found by:
# an array's (dtype, rank), a number's dtype or Python class, or None.
Kind = Any
# The first of these that a number has decides.
_OF_PYTHON = {complex: DTYPES["complex128"], float: FLOAT64, int: INT64, bool: BOOL}


class Resolved(NamedTuple):
    """A signature with its template parameters filled in."""

    values: tuple[TemplateValue, ...]
    # For each parameter.
    dtypes: tuple[DType | None, ...]
    ranks: tuple[int, ...]
    result: DType | None

    def with_wide_numbers(self, signature: Signature, names: Collection[str]) -> Resolved:
        """The same, if the numbers that have these names are taken as float32."""
        dtypes = (
            FLOAT32 if p.name in names and p.type.form is Form.NUMBER else dtype
            for p, dtype in zip(signature.parameters, self.dtypes, strict=True)
        )
        return self._replace(dtypes=tuple(dtypes))


def resolve(signature: Signature, kinds: Sequence[Kind], choices: Choices) -> Resolved:
    return _Deduction(signature, kinds, choices).resolved()


class _Deduction:
    def __init__(self, signature: Signature, kinds: Sequence[Kind], choices: Choices) -> None:
        self._signature = signature
        self._given = [(p, k) for p, k in zip(signature.parameters, kinds, strict=True) if k]
        self._values: dict[str, Any] = dict(choices)
        self._origins = dict.fromkeys(self._values, "chosen by the caller")

    def resolved(self) -> Resolved:
        signature = self._signature
        arrays = [(p, kind) for p, kind in self._given if p.type.is_array]
        for parameter, (dtype, rank) in arrays:
            if parameter.type.template and not parameter.type.accumulates:
                value = dtype.part if parameter.type.is_complex else dtype
                self._propose(parameter.type.template, value, parameter)
            if isinstance(parameter.type.rank, str):
                self._propose(parameter.type.rank, rank, parameter)
        for template in signature.templates:
            if template.name not in self._values and template.value_type is None:
                self._from_numbers(template.name, template.default_type)
            if template.name not in self._values and template.default is None:
                raise self._unknown(template.name)
        for parameter, (dtype, rank) in arrays:
            self._check(parameter, dtype, rank)
        types = [parameter.type for parameter in signature.parameters]
        return Resolved(
            tuple(self._values.get(template.name) for template in signature.templates),
            tuple(map(self._dtype, types)),
            tuple(map(self._rank, types)),
            self._dtype(signature.result),
        )

    def _propose(self, name: str, value: DType | int, by: Parameter) -> None:
        if name not in self._values:
            self._values[name], self._origins[name] = value, f"set by '{by.name}'"

    def _from_numbers(self, name: str, default: Type | None) -> None:
        numbers = [
            (p, kind)
            for p, kind in self._given
            if p.type.form is Form.NUMBER and p.type.element == name
        ]
        for parameter, kind in numbers:
            if isinstance(kind, DType):
                self._propose(name, kind, parameter)
                self._check(parameter, kind, 0)
        if name not in self._values and default is not None:
            self._values[name], self._origins[name] = self._dtype(default), "its default"
        for python_class, dtype in _OF_PYTHON.items():
            for parameter, kind in numbers:
                if kind is python_class:
                    self._propose(name, dtype, parameter)

    def _check(self, parameter: Parameter, dtype: DType, rank: int) -> None:
        kind = parameter.type
        if kind.form is Form.RANDOM and (dtype, rank) != (kind.dtype, kind.rank):
            raise ArgumentTypeError(
                f"{self._subject(parameter)} takes an integer seed, or an operator's `self.seed`, "
                f"and not a {dtype} array of rank {rank}."
            )
        if dtype is not self._dtype(kind):
            advice = "Convert one of them." if kind.template else "Convert it."
            raise ArgumentTypeError(
                f"{self._subject(parameter)} is {dtype}, but {self._explained(kind)}. {advice}"
            )
        if kind.form is Form.VIEW and rank != self._rank(kind):
            origin = (
                f" ({kind.rank} is {self._origins[kind.rank]})"
                if isinstance(kind.rank, str)
                else ""
            )
            raise ArgumentValueError(
                f"{self._subject(parameter)} has rank {rank}, but {kind} needs rank "
                f"{self._rank(kind)}{origin}."
            )

    def _explained(self, kind: Type) -> str:
        if kind.template is None:
            return f"{kind} needs {kind.dtype}"
        name = kind.element.replace("::mobula_ops::", "").replace("::std::", "")
        return f"{name} is {self._dtype(kind)} ({self._origins[kind.template]})"

    def _dtype(self, kind: Type) -> DType | None:
        if kind.template is None:
            return kind.dtype
        dtype: DType = self._value(kind.template)
        dtype = dtype.accumulator if kind.accumulates else dtype
        if kind.is_complex and not dtype.as_complex:
            raise ArgumentTypeError(
                f"{self._signature.name}(): {kind.template} is {dtype} "
                f"({self._origins[kind.template]}), but `{kind}` needs float32 or float64."
            )
        return dtype.as_complex if kind.is_complex else dtype

    def _rank(self, kind: Type) -> int:
        return int(self._value(kind.rank) if isinstance(kind.rank, str) else kind.rank or 0)

    def _value(self, name: str) -> Any:
        if name not in self._values:
            raise self._unknown(name)
        return self._values[name]

    def _unknown(self, name: str) -> ArgumentTypeError:
        return ArgumentTypeError(
            f"{self._signature.name}(): no argument settles the template parameter '{name}'. "
            f"Give it by keyword, as {name}=..."
        )

    def _subject(self, parameter: Parameter) -> str:
        return f"{self._signature.name}(): parameter '{parameter.name}'"
