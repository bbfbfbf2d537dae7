"""Sorts the arguments of an operator call into inputs and parameters, and describes the inputs."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._errors import ArgumentTypeError, ArgumentValueError, MobulaError, restated
from .._memory.protocol import Array, Description, MemoryAdapter
from .._memory.registry import memory_adapter_of
from .record import NO_PARAMETERS, Arrays, Descriptions, Parameters, Record

PLAIN_NUMBERS = frozenset((bool, int, float))


def split(
    record: Record, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], Parameters]:
    """The inputs of a call, and its parameters. A seed is still among the parameters."""
    passed = record.inputs[:-1] if record.takes_seed else record.inputs
    count = len(args) if record.more_inputs else len(passed)
    inputs, surplus, named = list(args[:count]), tuple(args[count:]), dict(kwargs)
    for k, declared in enumerate(passed):
        if k >= len(args):
            inputs.append(named.pop(declared.name, None))
        elif declared.name in named:
            raise ArgumentTypeError(f"{record.name}(): input '{declared.name}' was given twice.")
        if inputs[k] is None and not declared.is_optional:
            raise ArgumentTypeError(f"{record.name}(): input '{declared.name}' is missing or None.")
        if record.takes_numbers and is_number(inputs[k]):
            named[declared.name], inputs[k] = inputs[k], None
    if record.takes_numbers and surplus:
        raise ArgumentTypeError(
            f"{record.name}() takes the arguments {record.input_names}, but {len(args)} were given."
        )
    while inputs and inputs[-1] is None:
        inputs.pop()
    return inputs, Parameters(surplus, named) if surplus or named else NO_PARAMETERS


def plain_keywords(record: Record) -> dict[int, frozenset[str]]:
    """The calls that `split` leaves as they are, if they pass arrays and then numbers by name.

    For each possible number of arrays, this has the possible names.
    """
    if record.takes_seed:
        return {}
    names = record.input_names
    fewest = max((k + 1 for k, x in enumerate(record.inputs) if not x.is_optional), default=1)
    parameters = frozenset(record.parameter_names).difference(names)
    return {
        count: parameters.union(names[count:] if record.takes_numbers else ())
        for count in range(fewest, len(names) + 1)
    }


def is_number(value: Any) -> bool:
    """True for a Python or NumPy number, and for what a tracer has put in the place of one."""
    if isinstance(value, numbers.Complex | np.generic):
        return True
    is_symbol = type(value).__name__ in ("SymInt", "SymFloat")
    return is_symbol or getattr(value, "mobula_is_number", None) is True


def named_parameters(record: Record, parameters: Parameters) -> list[tuple[str, Any]]:
    """Each parameter's name and value, those given by position first."""
    names = itertools.chain(record.parameter_names, itertools.repeat("*args"))
    return [*zip(names, parameters.args, strict=False), *parameters.kwargs.items()]


def describe_inputs(record: Record, adapter: MemoryAdapter, inputs: Arrays) -> Descriptions:
    """Raises unless all inputs are the adapter's arrays, and are on one device."""
    descriptions = [
        None if x is None else describe_input(record, adapter, k, x) for k, x in enumerate(inputs)
    ]
    devices = {x.device: k for k, x in enumerate(descriptions) if x}
    if len(devices) > 1:
        places = (f"'{record.input(k).name}' is on {device}" for device, k in devices.items())
        raise ArgumentValueError(f"{record.name}(): {' and '.join(places)}. Move them together.")
    return tuple(descriptions)


def describe_input(record: Record, adapter: MemoryAdapter, k: int, array: Array) -> Description:
    try:
        other = adapter if isinstance(array, adapter.array_type) else memory_adapter_of(array)
        if other is not adapter:
            raise ArgumentTypeError(
                f"is a {other.name} array, but this call is on {adapter.name}. Convert it."
            )
        return adapter.describe(array)
    except MobulaError as error:
        raise restated(error, f"{record.name}(): input '{record.input(k).name}'") from None
