"""The names in `mobula.func` and `mobula.op`.

A name stands for whatever was published last, except in the code of a loaded folder. There it
stands for the folder's own kernel or operator, or else for that of a folder which it has loaded.
"""

from __future__ import annotations

import collections
import importlib
import os
from types import FrameType
from typing import Any, NamedTuple

from .._errors import SourceError, warn
from .._namespace import missing
from .packages import folder_of_code


class Unreadable(NamedTuple):
    """Stands for a kernel whose declaration cannot be read, so that its name raises the reason."""

    reason: str


# For each folder, the folders that its code has loaded, with the latest first.
_dependencies: dict[str, list[str]] = collections.defaultdict(list)


class Registry:
    """The published kernels or operators.

    A name with one meaning is an attribute of the module, for speed. Any other name is left to the
    module's `__getattr__`, which looks at who is asking.
    """

    def __init__(self, module: str, noun: str) -> None:
        self._module = module
        self._noun = noun
        self._published: dict[str, Any] = {}
        # The file that defines each published member.
        self._origins: dict[str, str] = {}
        # For each name, what each folder defines under it.
        self._definitions: dict[str, dict[str, Any]] = collections.defaultdict(dict)

    def get(self, name: str) -> Any:
        member = self._published.get(name)
        return None if isinstance(member, Unreadable) else member

    def names(self) -> list[str]:
        return [*filter(self.get, self._published)]

    def find(self, name: str, caller: FrameType) -> Any:
        """What the name stands for in the caller's code, or None."""
        member = self._published.get(name)
        if (definitions := self._definitions.get(name)) and (folder := folder_of_code(caller)):
            places = (folder, *_dependencies[folder])
            member = next((definitions[x] for x in places if x in definitions), member)
        if isinstance(member, Unreadable):
            raise SourceError(member.reason)
        return member

    def define(self, name: str, member: Any, folder: str) -> None:
        self._definitions[name][folder] = member
        self._update_module(name)

    def publish(self, name: str, member: Any, origin: str) -> None:
        """`origin` is the file that defines it."""
        if self._published.get(name) is member:
            return
        earlier = self._origins.get(name, origin)
        if earlier != origin and os.path.realpath(earlier) != os.path.realpath(origin):
            warn(
                f"The {self._noun} {name} from {origin} replaces the one from {earlier} in "
                f"mobula.{self._module}."
            )
        self._published[name], self._origins[name] = member, origin
        self._update_module(name)

    def withdraw(self, name: str, member: Any) -> None:
        if self.get(name) is member:
            del self._published[name], self._origins[name]
        definitions = self._definitions[name].items()
        self._definitions[name] = {folder: x for folder, x in definitions if x is not member}
        self._update_module(name)

    def refuse(self, name: str) -> Any:
        title = f"{self._noun}s in mobula.{self._module}"
        raise missing(title, name, self.names(), "Load its folder with mobula.op.load().")

    def _update_module(self, name: str) -> None:
        attributes = vars(importlib.import_module(f"..{self._module}", __package__))
        member = self.get(name)
        if member and all(x is member for x in self._definitions[name].values()):
            attributes[name] = member
        else:
            attributes.pop(name, None)


KERNELS = Registry("func", "kernel")
OPERATORS = Registry("op", "operator")


def note_dependency(folder: str, loaded: str) -> None:
    """Lets a folder's code see the names of another that it has loaded, and of those in turn."""
    places = (loaded, *_dependencies[loaded], *_dependencies[folder])
    _dependencies[folder] = [*dict.fromkeys(places)]
