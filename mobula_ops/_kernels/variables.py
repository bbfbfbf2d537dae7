"""Refuses a call that would see another copy of a variable than an earlier call has seen.

Each specialisation of a template is a library of its own, and so is each build with other settings
or for another device. Every library has its own copy of the source's global and static variables.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .._build.wrapper import TemplateValue
from .._errors import SourceError
from .._source.signature import Signature
from .._source.source import Source

if TYPE_CHECKING:
    from .._source.state import Variable

_ADVICE = "Pass the state in an array, or declare the variable const if it never changes."

_first_loads: weakref.WeakValueDictionary[Source, Users] = weakref.WeakValueDictionary()


class User(NamedTuple):
    """A specialisation that has been called, and the library that holds it."""

    signature: Signature
    values: tuple[TemplateValue, ...]
    library: Path

    def __str__(self) -> str:
        chosen = ", ".join(str(value) for value in self.values if value is not None)
        return self.signature.name + (f"<{chosen}>" if chosen else "")


class Users:
    """The specialisations of one source that have been called so far."""

    def __init__(self, source: Source, authors_source: Source | None) -> None:
        """`authors_source` is given for generated code, such as a formula's many kernels."""
        self._source, self._authors_source = source, authors_source
        self._users: list[User] = []
        _first_loads.setdefault(source, self)

    def of_first_load(self) -> Users:
        """A copy of a kernel runs the libraries of its original, and so counts together with it."""
        return _first_loads.get(self._source, self)

    def add(self, user: User) -> None:
        # It is added first, so that of two threads at least one sees the other's.
        self._users.append(user)
        try:
            if self._authors_source or any(x.library != user.library for x in [*self._users]):
                for reason in self._conflicts(user):
                    raise SourceError(f"{user.signature.place}: {reason} {_ADVICE}")
        except BaseException:
            self._users.remove(user)
            raise

    def _conflicts(self, user: User) -> Iterator[str]:
        from .._source.state import changing_variables

        for variable in changing_variables(self._authors_source or self._source):
            users = [x for x in [*self._users] if variable.is_used_by(self._reach(x))]
            if user not in users:
                continue
            if self._authors_source:
                yield (
                    f"a formula or a default argument cannot use the variable '{variable.name}', "
                    "which may change, because it is compiled apart with a copy of its own."
                )
            apart = [x for x in users if x.library != user.library]
            apart = [x for x in apart if not _has_two(variable, user, x)]
            if apart and any(variable.is_changed_by(self._reach(x)) for x in users):
                yield (
                    f"{user} would not see the same variable '{variable.name}' as the earlier call "
                    f"of {apart[0]}. Each specialisation of a template, each device and each "
                    "setting such as DEBUG is compiled apart, with a copy of its own."
                )

    def _reach(self, user: User) -> frozenset[str]:
        from .._source.reach import names_reached

        return names_reached(self._source, user.signature.cpp_name)


def _has_two(variable: Variable, one: User, other: User) -> bool:
    """Whether it is a static inside a template, of which C++ gives each specialisation its own."""
    is_inside = one.signature == other.signature and one.signature.cpp_name in variable.owners
    return is_inside and one.values != other.values
