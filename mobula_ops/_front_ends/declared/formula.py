"""A formula, and the kernels that are generated from it as calls need them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from ..._build.request import Element, may_repeat
from ..._build.wrapper import template
from ..._dtypes import DTYPES, DType
from ..._errors import CompileError
from ..._kernels.binding import ABSENT
from ..._kernels.kernel import Kernel
from ..._kernels.unit import Units
from ..._source.formula import read_formula
from ..._source.source import Source

_ADVICE = (
    "\nIn a formula, T is a class. It has arithmetic, comparisons, mobula::math and most of "
    "<cmath>, and does not convert to float, so helpers must be templates."
)


class _FormulaKernel(Kernel):
    """It explains the compiler's errors that mention the type of T."""

    def _specialise(self, *args: Any) -> Any:
        try:
            return super()._specialise(*args)
        except CompileError as error:
            if "mobula_formula::Real<" in str(error):
                raise CompileError(f"{error}{_ADVICE}") from None
            raise


@dataclass(frozen=True)
class Argument:
    """What the generated kernel is told about one parameter."""

    name: str
    # The C++ type, unless it is T.
    fixed_type: str | None
    # The C++ type of an array's elements, unless it is the result's.
    storage: str | None
    is_array: bool
    repeats: bool
    # Whether a number, or else its default, stands in for the array if that is null.
    may_be_number: bool
    default: str | None
    # C++ text, if the value is compiled in.
    constant: str | None
    is_wanted: bool


class Formula:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.signature = read_formula(source)
        self.names = [parameter.name for parameter in self.signature.parameters]
        # pow(x, 2) is many times as quick if the compiler knows of the 2. This very search decides
        # which kernels a bundle holds, so it is part of that format.
        self._has_powers = re.search(r"\bpow\s*\(", source.text) is not None
        # By the arguments of `kernel`.
        self.kernels: dict[tuple[int, tuple[str, ...], tuple[int, ...], tuple[int, ...]], Kernel]
        self.kernels = {}

    def array_form(self, k: int, dtype: DType, result: DType, repeats: bool) -> str:
        """An array for T has the result's dtype, unless a derivative or a derived class says so."""
        form = "repeated" if repeats else "whole"
        is_other = dtype is not result and self.signature.parameters[k].type.template
        return f"{form} {dtype}" if is_other else form

    def number_form(self, value: Any) -> str:
        if value is ABSENT:
            return "default"
        return "two" if self._has_powers and value == 2 else "number"

    def dense_kernel(self, is_backward: bool) -> Kernel:
        """The kernel for a call in which every argument of type T is an array of one shape."""
        parameters = self.signature.parameters
        arrays = tuple(k for k, p in enumerate(parameters) if p.type.template)
        forms = tuple("whole" if p.type.template else "number" for p in parameters)
        return self.kernel(1, forms, (), arrays if is_backward else ())

    def kernel(
        self, rank: int, forms: tuple[str, ...], order: tuple[int, ...], wanted: tuple[int, ...]
    ) -> Kernel:
        """`forms` says how each parameter is passed. See `array_form` and `number_form`.

        An export also uses "any", which takes a number or an array of any shape, and is slower.
        """
        if known := self.kernels.get((rank, forms, order, wanted)):
            return known
        arguments = []
        for k, parameter in enumerate(self.signature.parameters):
            form, _, dtype = forms[k].partition(" ")
            fixed_type = None if parameter.type.template else parameter.type.element
            argument = Argument(
                parameter.name,
                fixed_type,
                DTYPES[dtype].cpp if dtype else fixed_type,
                form == "whole" or may_repeat(form),
                may_repeat(form),
                form == "any",
                parameter.default,
                {"default": parameter.default, "two": "2"}.get(form),
                k in wanted,
            )
            arguments.append(argument)
        source, signature = self.source, self.signature
        value = template("elementwise_value.cpp.j2").render(formula=signature)
        element = Element(f"{source.text}\n{value}", signature, order, wanted, forms, rank)
        loop = template("elementwise.cpp.j2").render(
            formula=signature, arguments=arguments, rank=rank, is_derivative=element.is_derivative
        )
        units = Units(
            source._replace(text=element.text + loop),
            origin=(source, repr((rank, forms, order, wanted))),
            element=element,
        )
        kernel = _FormulaKernel(units, units.signatures[signature.name])
        self.kernels[rank, forms, order, wanted] = kernel
        return kernel

    def stops_gradient(self) -> bool:
        """Whether any of the kernels that have been called so far calls stop_gradient."""
        built = (x for kernel in self.kernels.values() for x in kernel._specialisations.values())
        return any(x.facts.stops_gradient for x in built)
