"""Matches the arguments of a call to a signature's parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._dtypes import CPP_TYPES, DType, as_dtype
from .._errors import ArgumentTypeError, ArgumentValueError, about, warn
from .._source.signature import Signature, TemplateParameter
from .scalars import fitted, read_number

# Stands for an argument that is left to its default.
ABSENT: Any = object()

# The template arguments that a caller has named.
Choices = tuple[tuple[str, DType | int], ...]


def bind(
    signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any], warned: set[str]
) -> tuple[list[Any], Choices]:
    """One value for each parameter. `warned` holds the unknown keywords seen so far."""
    parameters, name = signature.parameters, signature.name
    if len(args) > len(parameters):
        raise ArgumentTypeError(
            f"{name}() takes {len(parameters)} arguments, but {len(args)} were given. "
            f"It is declared as {signature}."
        )
    unused = dict(kwargs)
    for parameter in parameters[: len(args)]:
        if parameter.name in unused:
            raise ArgumentTypeError(f"{name}(): parameter '{parameter.name}' was given twice.")
    values = [*args, *(unused.pop(p.name, ABSENT) for p in parameters[len(args) :])]
    choices = tuple(
        (template.name, read_choice(signature, template, unused.pop(template.name)))
        for template in signature.templates
        if template.name in unused
    )
    pairs = zip(parameters, values, strict=True)
    if missing := [f"'{p.name}'" for p, value in pairs if value is ABSENT and p.default is None]:
        raise ArgumentTypeError(
            f"{name}(): no argument for parameter {', '.join(missing)}. "
            + (f"It has no parameter {', '.join(map(repr, unused))}. " if unused else "")
            + f"It is declared as {signature}."
        )
    # MobulaOP's programs pass keywords that a kernel lacks. That is harmless only if none of them
    # can have been meant for a parameter.
    if unused and (defaulted := _left_at_default(signature, values, choices)):
        raise ArgumentTypeError(
            f"{name}() has no parameter {', '.join(map(repr, unused))}. Correct or remove it, "
            f"since the call leaves {', '.join(map(repr, defaulted))} at the default. It is "
            f"declared as {signature}."
        )
    for keyword in sorted(unused.keys() - warned):
        warn(f"{name}() has no parameter '{keyword}', and ignores it. It is {signature}.")
        warned.add(keyword)
    return values, choices


def _left_at_default(signature: Signature, values: Sequence[Any], choices: Choices) -> list[str]:
    """The names of such parameters, and of the template parameters that no array settles."""
    pairs = [*zip(signature.parameters, values, strict=True)]
    arrays = [p.type for p, x in pairs if p.type.is_array and x is not ABSENT and x is not None]
    settled = {*dict(choices), *(name for x in arrays for name in (x.template, x.rank))}
    templates = [t.name for t in signature.templates if t.default and t.name not in settled]
    return [p.name for p, value in pairs if value is ABSENT] + templates


def read_choice(signature: Signature, template: TemplateParameter, value: Any) -> DType | int:
    with about(f"{signature.name}(): template parameter '{template.name}'"):
        if template.value_type is None:
            return _read_type(value)
        if template.value_type.dtype is None:
            raise ArgumentTypeError("cannot be set from Python.")
        return int(fitted(read_number(value)[0], template.value_type.dtype))


def _read_type(value: Any) -> DType:
    # C++ names come first: "float" and "int" are 64 bits wide to NumPy.
    if isinstance(value, str) and (known := CPP_TYPES.get(value.removeprefix("std::"))):
        return known[1]
    if dtype := as_dtype(value):
        return dtype
    raise ArgumentValueError(f"must be a dtype, or a C++ type such as 'float', not {value!r}.")
