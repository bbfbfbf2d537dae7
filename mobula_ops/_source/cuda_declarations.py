"""What libclang finds out about a `__global__` function, and its launch. Bundles store both."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from .preprocess import MARKERS
from .source import Source
from .tokens import lexemes


class Field(NamedTuple):
    """One number in a struct."""

    # What C++ writes after the struct's name to reach it, such as `.size[0]`.
    path: str
    element: str

    @property
    def suffix(self) -> str:
        """The same for a parameter of its own, such as `_size_0`."""
        return re.sub(r"[.[]", "_", self.path).replace("]", "")


class CudaParameter(NamedTuple):
    name: str
    # "number", "pointer", "accessor" or "struct".
    form: str
    # The type of its numbers, as a MOBULA_KERNEL spells it.
    element: str = ""
    is_const: bool = False
    # An accessor's rank. For a pointer to a vector type, the length of its array's last axis.
    length: str = ""
    default: str = ""
    fields: tuple[Field, ...] = ()


class CudaTemplate(NamedTuple):
    name: str
    # How a MOBULA_KERNEL declares it, and how it passes it on.
    text: str
    argument: str


class CudaDeclaration(NamedTuple):
    name: str
    namespaces: tuple[str, ...]
    # The compiler's name for its file.
    file: str
    line: int
    templates: tuple[CudaTemplate, ...]
    parameters: tuple[CudaParameter, ...]


class Launch(NamedTuple):
    """A launch as C++ expressions, over the kernel's numbers and some further ones."""

    grid: tuple[str, ...]
    block: tuple[str, ...]
    shared: str
    # The launcher takes these first, each as an int64_t.
    numbers: tuple[str, ...]
    # The arrays that are only read, whether or not their parameters are const.
    inputs: frozenset[str] = frozenset()

    def key(self, kernel: str) -> str:
        """What a bundle knows the launcher by. This is part of a bundle's format."""
        return json.dumps([kernel, *self[:-1], sorted(self.inputs)])


def read_declaration(stored: Sequence[Any]) -> CudaDeclaration:
    """From what JSON has made of one."""
    name, namespaces, file, line, templates, parameters = stored
    given = (CudaParameter(*x) for x in parameters)
    return CudaDeclaration(
        name,
        (*namespaces,),
        file,
        line,
        tuple(CudaTemplate(*x) for x in templates),
        tuple(x._replace(fields=tuple(Field(*y) for y in x.fields)) for x in given),
    )


def is_cuda(source: Source) -> bool:
    """Whether it has `__global__` functions, and none of our own kind that would launch them."""
    texts = [x.decode(errors="replace") for x in source.texts()]
    if not any("__global__" in x for x in texts):
        return False
    words = {match[0] for text in texts for match in lexemes(text)}
    return "__global__" in words and words.isdisjoint(MARKERS)
