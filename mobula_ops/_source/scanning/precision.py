"""Tells from an opaque kernel's words whether its float32 instance may stand for a 16-bit one."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from ..source import Source
from .reach import Reach
from .statements import statements_of

# With any of these, the float32 instance may do something else, and not only round less.
_ABOUT_THE_TYPE = (
    *("half", "half2", "bfloat16", "__half*", "__nv_bfloat16*", "bits", "from_bits"),
    "float8_*",
    *("sizeof", "alignof", "numeric_limits", "is_same*", "is_floating_point*", "is_arithmetic*"),
    *("reinterpret_cast", "memcpy", "memmove", "memset", "__builtin_mem*", "union", "typeid"),
    "uniform",  # It stays below 1 only in its own type.
)


class Precision(NamedTuple):
    # Whether it may depend on how its numbers are represented.
    asks_about_types: bool
    # Whether its author has chosen where to compute in float32.
    names_accumulator: bool


def precision_of(source: Source, function: str, own_names: Collection[str] = ()) -> Precision:
    kernel = Reach(statements_of(source), [function], own_names)
    return Precision(bool(kernel.uses(*_ABOUT_THE_TYPE)), bool(kernel.uses("acc_t")))
