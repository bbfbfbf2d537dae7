"""The names in `mobula.func` and `mobula.op`."""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping
from typing import Any

from .._errors import SourceError, warn
from .._namespace import missing


class Registry:
    """The published kernels or operators. They are kept as a module's attributes, for speed."""

    def __init__(self, module: str, noun: str) -> None:
        self._module = module
        self._noun = noun
        self._origins: dict[str, str] = {}
        self._unreadable: dict[str, str] = {}

    @property
    def _members(self) -> dict[str, Any]:
        return vars(importlib.import_module(f"..{self._module}", __package__))

    def get(self, name: str) -> Any:
        return self._members.get(name) if name in self._origins else None

    def names(self) -> list[str]:
        return [*self._origins]

    def publish(self, name: str, member: Any, origin: str) -> None:
        """`origin` is the file that defines it."""
        if self.get(name) is member:
            return
        earlier = self._origins.get(name, origin)
        if earlier != origin and os.path.realpath(earlier) != os.path.realpath(origin):
            warn(
                f"The {self._noun} {name} from {origin} replaces the one from {earlier} in "
                f"mobula.{self._module}."
            )
        self._members[name], self._origins[name] = member, origin

    def publish_unreadable(self, reasons: Mapping[str, str]) -> None:
        """Makes each name raise its reason, instead of standing for an older kernel."""
        for name, reason in reasons.items():
            self._unreadable[name] = reason
            if self._origins.pop(name, None):
                self._members.pop(name, None)

    def withdraw(self, name: str, member: Any) -> None:
        if self.get(name) is member:
            del self._members[name], self._origins[name]

    def refuse(self, name: str) -> Any:
        if name in self._unreadable:
            raise SourceError(self._unreadable[name])
        title = f"{self._noun}s in mobula.{self._module}"
        raise missing(title, name, self._origins, "Load its folder with mobula.op.load().")


KERNELS = Registry("func", "kernel")
OPERATORS = Registry("op", "operator")
