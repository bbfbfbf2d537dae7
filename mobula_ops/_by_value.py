"""Lets cloudpickle send an operator's class to another process, as it does a script's functions.

A plain pickle must hold no code, and `__reduce__` is not told which pickler is asking. But the two
treat a class that cannot be imported differently. cloudpickle stores it with all its attributes.
pickle asks `copyreg` about its metaclass, and gets only the fields that name the operator.
"""

from __future__ import annotations

import copyreg
import threading
from inspect import isfunction
from typing import Any

from ._front_ends.classes.class_record import operator_from_class
from ._front_ends.operator import Operator


class Envelope(type):
    """A class that stands in a pickle for an operator's fields. Pickles name this metaclass."""

    fields: dict[str, Any]
    # The author's class, and a token that tells this operator from all others.
    authored: type
    token: str
    # The names of the methods of that class, and of each of its bases.
    methods: list[list[str]]


def _only_fields(envelope: Envelope) -> Any:
    return dict, (envelope.fields,)


copyreg.pickle(Envelope, _only_fields)


def envelope(fields: dict[str, Any], authored: type, token: str) -> Envelope:
    members = {"fields": fields, "authored": authored, "token": token, "__module__": "__main__"}
    return Envelope("operator", (), {**members, "methods": _methods(authored)})


def opened(envelope: Envelope) -> Operator:
    """If a method mentions its own operator, the class is still empty while that is unpickled."""
    is_whole = _methods(envelope.authored) == envelope.methods
    return (operator_from_class if is_whole else Arriving)(
        envelope.authored, envelope.fields["name"]
    )


def _methods(cls: type) -> list[list[str]]:
    return [sorted(k for k, x in vars(base).items() if isfunction(x)) for base in cls.__mro__]


class Arriving(Operator):
    """An operator that is made from its class only when it is first used."""

    _lock = threading.RLock()

    def __init__(self, authored: type, name: str) -> None:
        self._authored, self.__name__ = authored, name

    def __getattr__(self, name: str) -> Any:
        with Arriving._lock:
            if type(self) is Arriving:
                vars(self).update(vars(operator_from_class(self._authored, self.__name__)))
                self.__class__ = Operator  # type: ignore[assignment]
        return getattr(self, name)
