"""Refuses a call that would see another copy of a variable than an earlier call has seen.

Each specialisation of a template is a library of its own, and so is each build with other settings
or for another device. Every library has its own copy of the source's global and static variables.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .._build.wrapper import TemplateValue
from .._errors import SourceError
from .._source.facts import Facts, VariableUse
from .._source.signature import Signature
from .._source.source import Source

_ADVICE = "Pass the state in an array, or declare the variable const if it never changes."

_first_loads: weakref.WeakValueDictionary[Source, Users] = weakref.WeakValueDictionary()


class User(NamedTuple):
    """A specialisation that has been called, and the library that holds it."""

    signature: Signature
    values: tuple[TemplateValue, ...]
    library: Path
    facts: Facts

    def __str__(self) -> str:
        chosen = ", ".join(str(value) for value in self.values if value is not None)
        return self.signature.name + (f"<{chosen}>" if chosen else "")


class Users:
    """The specialisations of one source that have been called so far."""

    def __init__(self, source: Source, is_generated: bool) -> None:
        """A generated source has a copy of the author's, as each of a formula's kernels does."""
        self._source, self._is_generated = source, is_generated
        self._users: list[User] = []
        _first_loads.setdefault(source, self)

    def of_first_load(self) -> Users:
        """A copy of a kernel runs the libraries of its original, and so counts together with it."""
        return _first_loads.get(self._source, self)

    def add(self, user: User) -> None:
        # It is added first, so that of two threads at least one sees the other's.
        self._users.append(user)
        try:
            if self._is_generated or any(x.library != user.library for x in [*self._users]):
                for reason in self._conflicts(user):
                    raise SourceError(f"{user.signature.place}: {reason} {_ADVICE}")
        except BaseException:
            self._users.remove(user)
            raise

    def _conflicts(self, user: User) -> Iterator[str]:
        for variable in user.facts.variables:
            if self._is_generated:
                yield (
                    f"a __global__ function, a formula or a default argument cannot use the "
                    f"variable '{variable.name}', which may change, because it is compiled apart "
                    "with a copy of its own."
                )
            # The name and the owners tell which variable it is.
            uses = [
                (x, y) for x in [*self._users] for y in x.facts.variables if y[:2] == variable[:2]
            ]
            apart = [x for x, _ in uses if x.library != user.library]
            apart = [x for x in apart if not _has_two(variable, user, x)]
            if apart and any(use.changes for _, use in uses):
                yield (
                    f"{user} would not see the same variable '{variable.name}' as the earlier call "
                    f"of {apart[0]}. Each specialisation of a template, each device and each "
                    "setting such as DEBUG is compiled apart, with a copy of its own."
                )


def _has_two(variable: VariableUse, one: User, other: User) -> bool:
    """Whether it is a static inside a template, of which C++ gives each specialisation its own."""
    is_inside = one.signature == other.signature and one.signature.cpp_name in variable.owners
    return is_inside and one.values != other.values
