"""Warns of a class member that is nearly one of the names that the toolkit reads."""

from __future__ import annotations

import difflib

from ..._errors import warn

_METHODS = ("backward", "infer_type")
_DECLARATIONS = (
    "batched_inputs",
    "hidden_outputs",
    "mutates",
    "num_outputs",
    "saves",
    "saves_outputs",
    "takes_16_bit",
    "unchecked_gradients",
)
# "save" is this similar to "saves", and "saved" is not.
_LEAST_SIMILARITY = 0.85


def warn_of_misspellings(cls: type, name: str) -> None:
    """An author's own constant may look like a misspelling, so this cannot be an error."""
    members = {key: value for base in cls.__mro__[-2::-1] for key, value in vars(base).items()}
    for member, value in members.items():
        if member.startswith("_") or member in (*_METHODS, *_DECLARATIONS):
            continue
        known = _METHODS if callable(value) else _DECLARATIONS
        absent = {_plain(word): word for word in known if word not in members}
        for match in difflib.get_close_matches(_plain(member), absent, 1, _LEAST_SIMILARITY):
            warn(
                f"{name}.{member} means nothing to the toolkit. Did you mean `{absent[match]}`? If "
                "not, give it a less similar name."
            )


def _plain(word: str) -> str:
    return word.lower().replace("_", "")
