"""Answers a few questions about an author's methods from their code."""

from __future__ import annotations

import dis
import inspect
import tokenize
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


def is_abstract(method: Any) -> bool:
    """Whether the method only keeps the place of one that a subclass will write."""
    code = _code_of(method)
    only_raises = code is not None and code.co_names == ("NotImplementedError",)
    return only_raises or is_empty(method) or getattr(method, "__isabstractmethod__", False)


def may_return_early(method: Any) -> bool:
    """False only if the method's source is at hand, and is a `def` without the word `return`."""
    try:
        lines = inspect.getsourcelines(method)[0]
        words = {token.string for token in tokenize.generate_tokens(iter(lines).__next__)}
    except (OSError, TypeError, SyntaxError, tokenize.TokenError):
        return True
    return "return" in words or "def" not in words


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
