"""Reads the parameters of one call: the arguments that are not arrays of the signature."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ..._dtypes import INT64
from ..._errors import ArgumentTypeError, MobulaError, restated, summary
from ..._kernels.binding import ABSENT, read_choice
from ..._kernels.scalars import fitted, read_number
from ..._operators.arguments import PLAIN_NUMBERS
from ..._operators.arrays import ArrayAdapter
from ..._operators.record import Context, Values
from ..._source.signature import TemplateParameter
from .interface import Interface, Keyword


def start(interface: Interface, call: Context, flatten: Callable[[Any], Any]) -> object:
    """Sets the call's values. A parameter that is None counts as left out.

    The fixed ones are pairs of a name in C++ and a value. There is a number for each of the
    interface's `numbers`, which is ABSENT if it is left to its default.
    `flatten` replaces each struct among the parameters with its numbers.
    """
    adapter, (surplus, given) = call.adapter, call.parameters
    if surplus:
        raise ArgumentTypeError(
            f"{call.record.name}(): too many positional arguments. Its inputs are "
            f"{call.record.input_names}, and its parameters {[*interface.parameters]} go by name."
        )
    for name in (given := flatten(given)):
        if name not in interface.parameters:
            raise ArgumentTypeError(
                f"{interface.name}(): there is no parameter '{name}'. Its inputs are "
                f"{call.record.input_names}, and its parameters are {[*interface.parameters]}."
            )
    fixed, numbers = [], dict.fromkeys(interface.numbers, ABSENT)
    for name, keyword in interface.parameters.items():
        value = given.get(name)
        if value is None:
            if keyword.default is None and keyword.type:
                raise ArgumentTypeError(f"{interface.name}(): parameter '{name}' is missing.")
        elif keyword.type is None:
            template = TemplateParameter(keyword.name, None)
            fixed.append((keyword.name, read_choice(interface.kernel, template, value)))
        elif keyword.is_template or keyword.name in interface.shaping:
            fixed.append((keyword.name, _number(interface, adapter, keyword, value, True)))
        elif type(value) in PLAIN_NUMBERS:
            numbers[keyword.name] = value
        else:
            numbers[keyword.name] = _number(interface, adapter, keyword, value, False)
    call.values = Values(tuple(fixed), [*numbers.values()])
    return SimpleNamespace()


def _number(
    interface: Interface, adapter: ArrayAdapter, keyword: Keyword, value: Any, is_whole: bool
) -> Any:
    """A Python number. While a graph is traced, a value that cannot be read stays as it is."""
    kind = type(value).__name__
    is_traced = kind in ("SymInt", "SymFloat") or isinstance(value, adapter.array_type)
    try:
        if is_traced and not adapter.has_memory:
            if kind != "SymInt" and keyword.name in interface.shaping:
                raise ArgumentTypeError(
                    f"decides a length, so in a graph it must be an int, not {summary(value)}."
                )
            return value
        number = read_number(value)[0]
        return int(fitted(number, INT64)) if is_whole else number
    except MobulaError as error:
        raise restated(error, f"{interface.name}(): parameter '{keyword.name}'") from None
