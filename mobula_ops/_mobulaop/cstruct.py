"""Python values for parameters that point to a C struct."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from .._errors import ArgumentTypeError, summary
from . import backend

_registered: dict[str, tuple[type[ctypes.Structure], Callable[..., Any]]] = {}


def register_cstruct(
    name: str,
    ctypes_structure: type[ctypes.Structure],
    constructor: Callable[..., Any] | None = None,
) -> None:
    """Lets a `name*` parameter take the structure, or whatever the constructor makes one from.

    The constructor gets one value, or the items of a tuple. It defaults to the structure's class.
    """
    if not isinstance(name, str):
        raise ArgumentTypeError(f"register_cstruct(): 'name' must be a str, not {summary(name)}.")
    if not (isinstance(ctypes_structure, type) and issubclass(ctypes_structure, ctypes.Structure)):
        raise ArgumentTypeError(
            f"register_cstruct(): {ctypes_structure!r} is not a subclass of ctypes.Structure."
        )
    if constructor is not None and not callable(constructor):
        raise ArgumentTypeError(f"register_cstruct(): cannot call {summary(constructor)}.")
    _registered[name] = (ctypes_structure, constructor or ctypes_structure)


def make_struct(cpp_name: str, value: Any, loans: list[backend.Loan]) -> ctypes.Structure:
    """Makes the struct for a kernel's argument. An error's message has no subject.

    Each array whose address the constructor takes is added to `loans`.
    """
    entry = _registered.get(cpp_name) or _registered.get(cpp_name.rpartition("::")[2])
    if entry is None:
        raise ArgumentTypeError(
            f"points to {cpp_name}, which is not a number type. If it is a struct, describe it "
            "with mobula.glue.register_cstruct()."
        )
    structure, constructor = entry
    if isinstance(value, structure):
        return value
    token = backend.loans.set(loans)
    try:
        made = constructor(*value) if isinstance(value, tuple) else constructor(value)
    except TypeError as error:
        raise ArgumentTypeError(
            f"is {summary(value)}, which the constructor of {cpp_name} does not take: {error}"
        ) from error
    finally:
        backend.loans.reset(token)
    if not isinstance(made, structure):
        raise ArgumentTypeError(
            f"has a constructor that returned {summary(made)}, not a {structure.__name__}."
        )
    return made
