"""`op.register`."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any, overload

from .._errors import ArgumentTypeError, ArgumentValueError
from .._operators.operator import Operator
from ..glue.registry import summary
from ..op_library import LIBRARY_DIR
from .folders import FOLDER_NAMES, built_in_folder, load_folder
from .journal import current_journal
from .published import OPERATORS


@overload
def register(op_name: type | Operator, *, need_top_grad: bool = ...) -> Operator: ...
@overload
def register(
    op_name: str | None = None, *, need_top_grad: bool = ...
) -> Callable[[type], Operator]: ...
def register(op_name: Any = None, *, need_top_grad: bool = True) -> Any:
    """Makes an operator from a class, and publishes it in `mobula.op`.

    Write `@register`, or `@register("Name")`. `need_top_grad` is accepted and has no effect.
    """
    if op_name is None or isinstance(op_name, str):
        return functools.partial(_register, name=op_name)
    return _register(op_name, None)


def _register(cls: Any, name: str | None) -> Operator:
    if isinstance(cls, Operator):
        cls = cls._definition.authored
    if not isinstance(cls, type):
        raise ArgumentTypeError(f"register() takes a class, not {summary(cls)}.")
    name = cls.__name__ if name is None else name
    if name in ("", "load", "register") or name.startswith("__"):
        raise ArgumentValueError(f"An operator cannot be called {name!r} in mobula.op.")
    operator = Operator(cls, name)
    origin = getattr(sys.modules.get(cls.__module__), "__file__", None) or cls.__module__
    publish = functools.partial(OPERATORS.publish, name, operator, origin)
    journal = current_journal.get()
    if journal:
        journal.operators[name] = operator
        journal.publications.append(publish)
    if journal is None or journal.publishes:
        publish()
    return operator


def find_built_in(name: str) -> Operator:
    """`mobula.op.Name` for a name that nobody has taken."""
    if name not in FOLDER_NAMES.values() and (folder := built_in_folder(name)):
        operator: Operator = getattr(load_folder(folder, publishes=True).op, name)
        return operator
    return OPERATORS.refuse(name)  # type: ignore[no-any-return]


def all_names() -> list[str]:
    """For tab completion, with the built-ins that have not been loaded."""
    renamed = {folder: name for name, folder in FOLDER_NAMES.items()}
    built_in = (renamed.get(name, name) for name in os.listdir(LIBRARY_DIR) if name[0].isupper())
    return sorted({"load", "register", *built_in, *OPERATORS.names()})
