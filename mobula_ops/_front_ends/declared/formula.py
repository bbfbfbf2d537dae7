"""A formula, and the kernels that are generated from it as calls need them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from ..._build.wrapper import template
from ..._dtypes import DTYPES, DType
from ..._errors import CompileError
from ..._kernels.collection import Kernels
from ..._kernels.kernel import Kernel
from ..._source.formula import read_formula
from ..._source.scanning import facts_of
from ..._source.source import Source

_PRELUDE = ("-include", "mobula/elementwise.h")
_ADVICE = (
    "\nIn a formula, T is a number that carries its derivatives. It has arithmetic, comparisons, "
    "mobula::math and most of <cmath>, and does not convert to float, so helpers must be templates."
)


class _FormulaKernel(Kernel):
    """It explains the compiler's errors that mention the type of T."""

    def _specialise(self, *args: Any) -> Any:
        try:
            return super()._specialise(*args)
        except CompileError as error:
            if "Dual<" in str(error):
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
    # C++ text, if the value is compiled in.
    constant: str | None
    # Bit k is set if the formula's k-th differentiation is by this parameter.
    levels: int
    # Its place among the wanted gradients, or -1.
    direction: int


class Formula:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.signature = read_formula(source)
        self.names = [parameter.name for parameter in self.signature.parameters]
        self.facts = facts_of(source.for_backend("cpu"), [self.signature.cpp_name])
        # pow(x, 2) is many times as quick if the compiler knows of the 2. This very search decides
        # which kernels a bundle holds, so it is part of that format.
        self._has_powers = re.search(r"\bpow\s*\(", source.text) is not None
        self._kernels: dict[object, Kernel] = {}

    def array_form(self, k: int, dtype: DType, result: DType, repeats: bool) -> str:
        """An array for T has the result's dtype, unless a derivative or a derived class says so."""
        form = "repeated" if repeats else "whole"
        is_other = dtype is not result and self.signature.parameters[k].type.template
        return f"{form} {dtype}" if is_other else form

    def number_form(self, value: Any) -> str:
        if value is None:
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
        """`forms` says how each parameter is passed. See `array_form` and `number_form`."""
        if known := self._kernels.get((rank, forms, order, wanted)):
            return known
        arguments = []
        for k, parameter in enumerate(self.signature.parameters):
            form, _, dtype = forms[k].partition(" ")
            fixed_type = None if parameter.type.template else parameter.type.element
            argument = Argument(
                parameter.name,
                fixed_type,
                DTYPES[dtype].cpp if dtype else fixed_type,
                form in ("whole", "repeated"),
                form == "repeated",
                {"default": parameter.default, "two": "2"}.get(form),
                sum(1 << level for level, by in enumerate(order) if by == k),
                wanted.index(k) if k in wanted else -1,
            )
            arguments.append(argument)
        text = template("elementwise.cpp.j2").render(
            formula=self.signature, arguments=arguments, rank=rank, order=len(order)
        )
        source = self.source
        facts = self.facts._replace(
            divides_work=True,
            uses_groups=False,
            is_elementwise=True,
            shares_sums=any(arguments[k].repeats for k in wanted),
        )
        kernels = Kernels(
            source._replace(text=f"{source.text}\n{text}", flags=source.flags + _PRELUDE),
            origin=(source, repr((rank, forms, order, wanted))),
            facts=facts,
        )
        plain = getattr(kernels, self.signature.name)
        kernel = _FormulaKernel(plain._units, plain._signature)
        self._kernels[rank, forms, order, wanted] = kernel
        return kernel
