"""The layout of a call: the 8-byte slots that a library's entry point receives.

mobula/call.h reads the slots in this order. Bundles hold compiled readers, so a new kind of
parameter may bring slots of its own, but the header and the existing kinds cannot change. The
sizes of the pointers' arrays come after all the parameters, so a reader need not know of them.
"""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

from .._build.library import Library
from .._dtypes import DType
from .._source.facts import Facts
from .._source.signature import Form, Signature
from .deduction import Resolved

# The slots before the first parameter: the thread count, the device's number, the stream, the
# address of a GPU's report or of debug mode's watch, the source's number, and some flags.
# A CPU has config.MIN_PARALLEL_WORK in place of the source's number.
# A GPU chooses its own thread count. There, 0 says that no const array overlaps a written one.
HEADER = "qqQQqQ"
# The flags. An older bundle takes any flag for the first, which matters only on a GPU. But its
# kernels all count their threads, and only a CPU gets the third.
_WAITS, _ONE_MEANS_IN_ORDER, _HAS_OVERLAP = 1, 2, 4
# On a GPU, these let the items of a list share launches. See mobula/gpu/lists.h.
IS_ITEM, STARTS_LIST, ENDS_LIST = 8, 16, 32
FLAGS_SLOT = len(HEADER) - 1
# The address and the length that go before a seed that is a plain number.
NO_SEED_ARRAY = (0, 2)
_WIRE_CODES = {"int": "q", "uint": "Q", "bool": "Q", "float": "d", "complex": "dd"}


class SlotLayout:
    """Where the parameters of one specialisation go among the slots."""

    def __init__(self, signature: Signature, resolved: Resolved) -> None:
        codes = HEADER
        self._has_flag = [parameter.default is not None for parameter in signature.parameters]
        # The position of each parameter's first value.
        self.starts: list[int] = []
        for k, parameter in enumerate(signature.parameters):
            if self._has_flag[k]:  # A slot says whether the caller gave this argument.
                codes += "Q"
            self.starts.append(len(codes))
            if parameter.type.form is Form.NUMBER:
                codes += wire_code(resolved.dtypes[k])
            elif parameter.type.form is Form.STRUCT:
                codes += "Qq"  # Its address and its size.
            elif parameter.type.form is Form.RANDOM:
                codes += "QqQ"  # The address and the length of a seed's array, and a plain seed.
            else:
                codes += "Q" + "q" * resolved.ranks[k]  # An address, and a View's shape.
        # For each pointer's position among the parameters, that of its array's size.
        pointers = [k for k, x in enumerate(signature.parameters) if x.type.form is Form.POINTER]
        self.sizes = {k: slot for slot, k in enumerate(pointers, len(codes))}
        codes += "q" * len(pointers)
        self.count = len(codes)
        self.pack = struct.Struct("=" + codes).pack

    def put(self, slots: list[Any], k: int, *values: Any, is_given: Any = 1) -> None:
        """Marks parameter k as given, and stores its values. Those not given stay zeros."""
        start = self.starts[k]
        if values and type(values[0]) is complex:
            values = values[0].real, values[0].imag
        if self._has_flag[k]:
            slots[start - 1] = is_given
        slots[start : start + len(values)] = values


class Specialisation(NamedTuple):
    """A compiled function for one choice of template arguments, and how to call it."""

    resolved: Resolved
    layout: SlotLayout
    library: Library
    # The function's position among the library's entries.
    entry: int
    facts: Facts


def header_flags(
    facts: Facts, is_bare: bool, waits: bool = False, has_overlap: bool = False
) -> int:
    one_means_in_order = is_bare and not facts.counts_threads
    return _WAITS * waits | _ONE_MEANS_IN_ORDER * one_means_in_order | _HAS_OVERLAP * has_overlap


def wire_code(dtype: DType | None) -> str:
    """The `struct` code of the type in which a number travels, or with None an address."""
    return _WIRE_CODES[dtype.kind] if dtype else "Q"
