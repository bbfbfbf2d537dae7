"""Gives each call of a random operator its seed.

The seed is the operator's last input: an array of two int32 numbers, the low half first. As an
input, it is carried by whatever carries arrays, such as a graph, a checkpoint or `vmap`.
"""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

from .._errors import ArgumentTypeError, ArgumentValueError, about, summary
from .._memory.protocol import Array
from .frameworks import FrameworkAdapter
from .nested import padded
from .record import NO_PARAMETERS, Arrays, Input, Parameters, Record

SEED = Input("seed", has_gradient=False)


def with_seed(
    record: Record,
    adapter: FrameworkAdapter,
    inputs: Arrays,
    parameters: Parameters,
    default: Any = None,
) -> tuple[list[Array], Parameters]:
    """Moves `seed=` from the parameters to the inputs. Without it, the framework draws a seed."""
    if not record.takes_seed:
        return [*inputs], parameters
    beside = next((x for x in inputs if isinstance(x, adapter.array_type)), None)
    with about(f"{record.name}(): 'seed'"):
        seed = _as_array(adapter, parameters.kwargs.get(SEED.name, default), beside)
    return all_items(record, inputs, seed), without_seed(record, parameters)


def without_seed(record: Record, parameters: Parameters) -> Parameters:
    if not (record.takes_seed and SEED.name in parameters.kwargs):
        return parameters
    others = {name: x for name, x in parameters.kwargs.items() if name != SEED.name}
    return Parameters(parameters.args, others) if parameters.args or others else NO_PARAMETERS


def own_items(record: Record, items: Sequence[Any]) -> list[Any]:
    """Takes an item for each input, and drops the seed's and those of the absent ones before it."""
    own = [*items[: len(record.input_names)]] if record.takes_seed else [*items]
    while own and own[-1] is None:
        own.pop()
    return own


def all_items(record: Record, own: Sequence[Any], of_seed: Any) -> list[Any]:
    """Undoes `own_items` for a random operator. The seed comes after all the optional inputs."""
    return [*padded(own, len(record.inputs) - 1), of_seed]


def _as_array(adapter: FrameworkAdapter, seed: Any, beside: Array | None) -> Array:
    if seed is None:
        return adapter.drawn_seed(beside)
    if isinstance(seed, adapter.array_type):
        return adapter.seed_from_array(seed, beside)
    is_traced = type(seed).__name__ == "SymInt"
    if not (is_traced or isinstance(seed, numbers.Integral)):
        raise ArgumentTypeError(f"must be an integer, not {summary(seed)}.")
    if not is_traced and not 0 <= int(seed) < 2**64:
        raise ArgumentValueError(f"must be from 0 to 2**64 - 1, not {summary(seed)}.")
    return adapter.fixed_seed(seed if is_traced else int(seed), beside)
