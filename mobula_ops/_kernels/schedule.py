"""A schedule is a list of kernel calls, whose arrays are filled in by native code for each run.

templates/schedule/schedule.h reads the words that are written here.
"""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._build.abi import ffi
from .._memory.protocol import Array
from .._source.source import Source
from ..templates import INCLUDE_DIR
from .collection import Kernels
from .kernel import PutOff
from .slots import HEADER

_FOLDER = INCLUDE_DIR.parent / "schedule"


@functools.cache
def helpers(name: str, *include_dirs: str) -> Any:
    """The functions of one source in templates/schedule/."""
    path = _FOLDER / f"{name}.cpp"
    folders = ("-iquote", str(_FOLDER)), *(("-I", folder) for folder in include_dirs)
    return Kernels(Source(path.read_text(), str(path), (), folders))


class Schedule:
    def __init__(self, calls: Sequence[PutOff], number_of: Callable[[Array], int]) -> None:
        """`number_of` gives the position of a call's array among those of the schedule."""
        self._kernels = [call.kernel for call in calls]
        self._labels = [ctypes.create_string_buffer(_label(call)) for call in calls]
        # What the schedule does, in terms that are the same in every process.
        self.contents: list[object] = []
        words = struct.pack("q", len(calls))
        for call, label in zip(calls, self._labels, strict=True):
            library, entry = call.function.library, call.function.entry
            gaps = [word for slot, array in call.arrays for word in (slot, number_of(array))]
            step = int(ffi.cast("intptr_t", library.call)), entry, len(call.arrays)
            step_words = [*step, len(call.slots) // 8, ctypes.addressof(label), *gaps]
            words += struct.pack(f"{len(step_words)}q", *step_words) + call.slots
            threads, parameters = call.slots[:8], call.slots[8 * len(HEADER) :]
            self.contents.append((library.path.name, entry, gaps, threads, parameters))
        self.words = np.frombuffer(words, np.int64)

    def run_for_each(self, items: int, addresses: Sequence[int], strides: Sequence[int]) -> None:
        """Runs it so many times. In between, each address moves on by its stride, in bytes."""
        places, steps = (np.array(x, np.int64) for x in (addresses, strides))
        failed = np.zeros(1, np.int64)
        run = helpers("loop").run_for_each
        if failure := run(self.words, items, len(addresses), places, steps, failed).value:
            self._kernels[failed[0]]._fail(ctypes.string_at(failure))


def _label(call: PutOff) -> bytes:
    kernel = call.kernel
    return f"{kernel.__name__}(), at {kernel._signature.place}: ".encode(errors="replace")
