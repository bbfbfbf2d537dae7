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
from .kernel import Kernel, PutOff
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

    @functools.cached_property
    def can_run_side_by_side(self) -> bool:
        """Whether several threads may each run this at once, on arrays of their own."""
        return all(map(_keeps_no_state, self._kernels))

    def run_for_each(
        self, items: int, addresses: Sequence[int], strides: Sequence[int], workers: int
    ) -> None:
        """Runs it so many times. From one item to the next, each address grows by its stride."""
        starts, steps = (np.array(x, np.int64) for x in (addresses, strides))
        failures = np.zeros((workers, 2), np.int64)
        loop = helpers("loop")
        try:
            loop.run_for_each(workers, self.words, items, len(addresses), starts, steps, failures)
            for position, text in failures.tolist():
                if text:
                    self._kernels[position]._fail(ctypes.string_at(text))
        finally:
            for text in filter(None, failures[:, 1].tolist()):
                loop.free_text(text)


def _keeps_no_state(kernel: Kernel) -> bool:
    """Whether it is written for many threads, and can reach no memory but its arguments'."""
    facts = kernel._facts()
    is_parallel = kernel._signature.is_kernel and facts.divides_work
    return is_parallel and not (facts.may_keep_state or facts.has_barrier)


def _label(call: PutOff) -> bytes:
    kernel = call.kernel
    return f"{kernel.__name__}(), at {kernel._signature.place}: ".encode(errors="replace")
