"""A kernel's declaration, as `inspect` and editors see it."""

from __future__ import annotations

import inspect
import keyword
from typing import Any

from .._source.signature import Form, Signature

_P = inspect.Parameter


class Text(str):
    """A string that is shown without quotes, such as a C++ type or default."""

    def __repr__(self) -> str:
        return str(self)


def python_signature(signature: Signature) -> inspect.Signature:
    """A name that Python reserves gets an underscore, and so can go only by position."""
    taken = {p.name for p in signature.parameters} | {t.name for t in signature.templates}
    parameters: list[inspect.Parameter] = []
    kind: Any = _P.POSITIONAL_OR_KEYWORD
    for k, parameter in reversed([*enumerate(signature.parameters)]):
        name = parameter.name
        if not is_usable(name):
            kind, name = _P.POSITIONAL_ONLY, name if name.isidentifier() else f"argument{k}"
            while name in taken or not is_usable(name):
                name += "_"
        default = _P.empty if parameter.default is None else Text(parameter.default)
        parameters.insert(0, _P(name, kind, default=default, annotation=Text(parameter.type)))
    parameters += [
        _P(template.name, _P.KEYWORD_ONLY, default=Text(template.default or "<deduced>"))
        for template in signature.templates
        if is_usable(template.name)
    ]
    result = None if signature.result.form is Form.VOID else Text(signature.result)
    return inspect.Signature(parameters, return_annotation=result)


def is_usable(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)
