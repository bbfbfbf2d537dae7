"""The signatures of an author's methods, and of the operator that is made from them."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .inherited import Inherited

EMPTY = inspect.Parameter.empty
POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
STARRED = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """`inspect.signature`, for a function whose annotations may use names that are not defined."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.STRING)
    return inspect.signature(function)


def method_signature(cls: type, name: str) -> inspect.Signature:
    """The method's signature, without `self`."""
    method = getattr(cls, name)
    known = cls._mobula_declared.methods if issubclass(cls, Inherited) else {}
    if name in known and inspect.unwrap(method) is getattr(Inherited, name):
        return known[name]
    signature = signature_of(method)
    if isinstance(inspect.getattr_static(cls, name), staticmethod | classmethod):
        return signature
    parameters = list(signature.parameters.values())
    takes_self = bool(parameters) and parameters[0].kind in POSITIONAL
    return signature.replace(parameters=parameters[takes_self:])


def mismatch(cls: type, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
    """The reason why the method cannot be called with these arguments, if there is one."""
    try:
        method_signature(cls, name).bind(*args, **kwargs)
    except TypeError as error:
        return str(error)
    return None


def has_init(cls: Any) -> bool:
    return cls.__init__ is not object.__init__


def call_signature(cls: type) -> inspect.Signature:
    """The inputs and then the parameters, which are keyword-only where Python's order requires."""
    found = [*method_signature(cls, "forward").parameters.values()]
    found = [p for p in found if p.kind is not p.VAR_KEYWORD]
    inputs = [p.name for p in found if p.kind in POSITIONAL]
    by_name = len(inputs) < len(found)
    for p in method_signature(cls, "__init__").parameters.values() if has_init(cls) else ():
        if p.kind in POSITIONAL:
            by_name |= p.default is EMPTY and any(earlier.default is not EMPTY for earlier in found)
            p = p.replace(kind=p.KEYWORD_ONLY if by_name else p.POSITIONAL_OR_KEYWORD)
        if not (by_name and p.kind is p.VAR_POSITIONAL) and p.name not in inputs:
            found.append(p)
    try:
        return inspect.Signature([p.replace(annotation=EMPTY) for p in found])
    except ValueError:  # Forward and __init__ share a starred name.
        return inspect.signature(lambda *arguments, **keywords: None)


def with_keyword(signature: inspect.Signature, name: str) -> inspect.Signature:
    """Adds a keyword-only parameter whose default is None."""
    added = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None)
    parameters = sorted([*signature.parameters.values(), added], key=lambda p: p.kind)
    return signature.replace(parameters=parameters)
