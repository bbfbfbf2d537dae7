"""What the reader learns about one function."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import NamedTuple

from .._dtypes import DType
from .tokens import Certainty, File

# The namespace of a kernel that only launches a `__global__` function. See cuda/launchers.py.
CUDA_NAMESPACE = "mobula_launch"


class Form(enum.Enum):
    """The kind of a parameter's or a result's type."""

    VOID = enum.auto()
    NUMBER = enum.auto()
    POINTER = enum.auto()
    VIEW = enum.auto()
    RANDOM = enum.auto()  # It takes an integer seed, or the array that holds an operator's seed.
    ADDRESS = enum.auto()  # void*
    STRUCT = enum.auto()  # A pointer to a type that we do not know.
    UNKNOWN = enum.auto()  # A type that we do not know, passed by value.


class Type(NamedTuple):
    form: Form
    # The type of the number or of the pointer's target, as generated code spells it.
    element: str
    # The element has either a fixed `dtype`, or the type of the template parameter `template`. With
    # `accumulates`, it is acc_t of that parameter.
    dtype: DType | None = None
    template: str | None = None
    accumulates: bool = False
    const: bool = False
    volatile: bool = False
    # The rank of a View: a number, or the name of a template parameter.
    rank: int | str | None = None
    reference: str = ""  # "", "&" or "const&".
    # Whether the element is a std::complex, whose parts have the type that `template` gives.
    is_complex: bool = False

    @property
    def is_array(self) -> bool:
        """Whether the argument can be an array."""
        return self.form in (Form.POINTER, Form.VIEW, Form.RANDOM)

    @property
    def qualified_element(self) -> str:
        qualifiers = ("const " if self.const else "") + ("volatile " if self.volatile else "")
        return qualifiers + self.element

    @property
    def cpp(self) -> str:
        if self.form is Form.VIEW:
            value = f"::mobula_ops::View<{self.qualified_element}, {self.rank}>"
        elif self.form is Form.RANDOM:
            value = "::mobula_ops::Random"
        elif self.form in (Form.POINTER, Form.ADDRESS, Form.STRUCT):
            value = f"{self.qualified_element}*"
        else:
            value = self.element
        return f"{value} {self.reference}".strip()

    def __str__(self) -> str:
        return self.cpp.replace("::mobula_ops::", "").replace("::std::", "")


class Parameter(NamedTuple):
    name: str
    type: Type
    # C++ text, which the compiler evaluates.
    default: str | None = None
    accepts_none: bool = False

    def __str__(self) -> str:
        return f"{self.type} {self.name}" + (f" = {self.default}" if self.default else "")


class TemplateParameter(NamedTuple):
    name: str
    # The type of a non-type parameter such as `int K`, or None for a `typename`.
    value_type: Type | None
    default: str | None = None
    # The default of a `typename`, where it is a number type that we know.
    default_type: Type | None = None


@dataclass(frozen=True)
class Signature:
    # The name in Python.
    name: str
    cpp_name: str
    namespaces: tuple[str, ...]
    is_kernel: bool
    templates: tuple[TemplateParameter, ...]
    parameters: tuple[Parameter, ...]
    result: Type
    # Whether the first C++ parameter is a Stream. Python does not pass it, and `parameters` omits
    # it.
    takes_stream: bool
    file: File = field(compare=False)
    line: int = field(compare=False)
    certainty: Certainty = field(compare=False)
    has_body: bool = field(compare=False)

    @property
    def may_count_threads(self) -> bool:
        """Whether it is a kernel whose first parameter may be an integer."""
        if not (self.is_kernel and self.parameters):
            return False
        first = self.parameters[0].type
        return first.form is Form.NUMBER and (first.dtype is None or "int" in first.dtype.kind)

    @property
    def is_cuda(self) -> bool:
        return self.namespaces[-1:] == (CUDA_NAMESPACE,)

    @property
    def place(self) -> str:
        return f"{self.file.label}:{self.line}"

    def __str__(self) -> str:
        shown = (str(x) for x in self.parameters if not (self.is_cuda and "mobula_" in x.name))
        return f"{self.name}({', '.join(shown)})"
