"""Answers two questions about an author's methods from their compiled code."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any


def is_used_by_methods(cls: type, member: str) -> bool:
    """Whether any method of the class, other than the member itself, mentions this name."""
    others = (x for base in cls.__mro__ for name, x in vars(base).items() if name != member)
    return any(member in _names(code) for code in filter(None, map(_code_of, others)))


def is_empty(method: Any) -> bool:
    """Whether the method's body is only `pass`, `return` or a docstring."""
    code = _code_of(method)
    return code is not None and _operations(code) == _operations((lambda: None).__code__)


def _code_of(member: Any) -> CodeType | None:
    if isinstance(member, property):
        member = member.fget
    if inspect.isfunction(member) or isinstance(member, staticmethod | classmethod):
        return getattr(inspect.unwrap(member), "__code__", None)  # type: ignore[arg-type]
    return None


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _operations(code: CodeType) -> list[str]:
    return [step.opname for step in dis.get_instructions(code) if step.opname != "NOP"]
