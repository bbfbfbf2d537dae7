"""Refuses a class member that is nearly one of the names that the toolkit reads."""

from __future__ import annotations

import difflib

from ..._errors import OperatorError
from ..declarations import DECLARATIONS
from .base import OperatorBase
from .introspection import is_used_by_methods

_METHODS = ("backward", "check_inputs", "forward", "infer_shape", "infer_type")
# "save" is this similar to "saves", and "saved" is not.
_LEAST_SIMILARITY = 0.85


def refuse_misspellings(cls: type, name: str) -> None:
    """A member is the author's own if a method uses it, or if the right name is there as well."""
    declarations = (*DECLARATIONS, "random") if issubclass(cls, OperatorBase) else DECLARATIONS
    # A name that only a base class has does not count, since the author may mean to replace it.
    defined: set[str] = set()
    for base in cls.__mro__[:-1]:
        defined.update(vars(base))
        for member, value in vars(base).items():
            if member.startswith("_") or member in (*_METHODS, *declarations):
                continue
            is_method = callable(value) or isinstance(value, classmethod)
            for word in _METHODS if is_method else declarations:
                is_suspect = word not in defined and _are_alike(member, word)
                if is_suspect and not is_used_by_methods(cls, member):
                    raise OperatorError(
                        f"{name}.{member} means nothing to the toolkit. Did you mean `{word}`? If "
                        "not, give it a less similar name, or a leading underscore."
                    )


def _are_alike(first: str, second: str) -> bool:
    first, second = (word.lower().replace("_", "") for word in (first, second))
    has_same_letters = sorted(first) == sorted(second)
    letters = iter(second)
    is_shortened = first[:8] == second[:8] and all(letter in letters for letter in first)
    return (
        has_same_letters
        or is_shortened
        or bool(difflib.get_close_matches(first, [second], 1, _LEAST_SIMILARITY))
    )
