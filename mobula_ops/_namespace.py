"""An object whose attributes are kernels or operators, and which explains a missing name."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ._errors import SourceError


class Namespace:
    # Slots, so that the dictionary holds the members and nothing else.
    __slots__ = ("__dict__", "_mobula_title", "_mobula_unreadable")

    def __init__(
        self, title: str, members: Mapping[str, Any], unreadable: Mapping[str, str] | None = None
    ) -> None:
        self._mobula_title = title
        self._mobula_unreadable = unreadable or {}
        vars(self).update(members)

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_mobula_")):
            raise AttributeError(name)
        if name in self._mobula_unreadable:
            raise SourceError(self._mobula_unreadable[name])
        raise missing(self._mobula_title, name, vars(self))

    def __repr__(self) -> str:
        return f"<{self._mobula_title}: {', '.join(vars(self)) or 'empty'}>"


def missing(title: str, name: str, known: Iterable[str], advice: str = "") -> AttributeError:
    import difflib

    if close := difflib.get_close_matches(name.removesuffix("_kernel"), list(known), 1):
        advice = f"Did you mean '{close[0]}'?"
    return AttributeError(f"There is no '{name}' among the {title}. {advice}".rstrip())
