"""The Python half of mobula/debug/watch.h: gives a kernel copies, and explains its faults."""

from __future__ import annotations

import contextlib
import ctypes
import math
import mmap
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from .._errors import KernelError
from .._memory.numpy_memory import bytes_at, index_of
from .._memory.protocol import CPU
from .._memory.strided import Borrowed
from .._source.facts import Facts
from .._source.signature import Form, Signature
from . import unwritten

# Unused address space on each side of a copy, besides the copy's own length.
_MARGIN = 64 << 20
# With a larger count than this, a later thread's first access could lie beyond the margin.
_LARGE_COUNT = 1 << 16
_CELL_BYTES = 64
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)
_OUTSIDE, _NULL, _CONSTANT, _RACE, _MEMBER_RACE, _WRITE_BY_ALL_MEMBERS = range(1, 7)
# The remaining kinds of fault concern no array.
_BROKEN_GROUP_RULES = {
    7: "writes to a captured local variable inside a group call. On a GPU each member has its own "
    "copy of that. Get the value from g.sum, g.reduce or g.once instead.",
    8: "makes a group call inside another, which not all members reach on a GPU. Use a plain loop "
    "for the inner one.",
    9: "calls get_thread_num() inside parfor_group, where the members on a GPU would disagree "
    "about it. Use the iteration's index instead.",
}
_VERBS = ("", "reads", "writes", "atomically updates")


def _structure(name: str, fields: str, **others: type) -> type[ctypes.Structure]:
    layout = [*((field, ctypes.c_int64) for field in fields.split()), *others.items()]
    return type(name, (ctypes.Structure,), {"_fields_": layout})


_Region = _structure("Region", "low begin end high element_size cells member_cells")
_Fault = _structure(
    "Fault", "kind region offset action iteration member other_action other_iteration"
)
_Watch = _structure(
    "Watch", "regions count synchronises has_own_atomics kernels_started", fault=_Fault
)


class _Copy:
    """One copy of the memory that some overlapping arrays cover, in which they still overlap."""

    def __init__(self, arrays: Sequence[Borrowed]) -> None:
        self.arrays = arrays
        start = min(array.address for array in arrays)
        size = max(array.end for array in arrays) - start
        margin = _MARGIN + -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        self._memory, low = _mapped(size + 2 * margin + mmap.PAGESIZE)
        begin = low + margin + start % mmap.PAGESIZE
        self._original, self._copy = bytes_at(start, size), bytes_at(begin, size)
        self._copy[:] = self._original
        self._before = self._copy.copy() if any(array.writes for array in arrays) else None
        element_size, cells = min(array.item_size for array in arrays), (0, 0)
        if self._before is not None:
            list_bytes = (size // element_size + 1) * _CELL_BYTES
            self._cells, first = _mapped(2 * list_bytes)
            cells = first, first + list_bytes
        self.region = _Region(low, begin, begin + size, begin + size + margin, element_size, *cells)
        for array in arrays:
            array.address += begin - start

    def copy_back(self) -> None:
        """Copies only what has changed, since another thread may be writing to the rest."""
        if self._before is not None:
            np.copyto(self._original, self._copy, where=self._copy != self._before)

    def nearest(self, offset: int) -> tuple[Borrowed, int]:
        """The array that a byte is in or closest to, and the number of its element there."""
        place = self.region.begin + offset
        array = min(
            self.arrays,
            key=lambda a: (max(a.address - place, place + 1 - a.end, 0), not a.writes),
        )
        return array, (place - array.address) // array.item_size


class Watch:
    def __init__(self, signature: Signature, facts: Facts, arrays: Sequence[Borrowed]) -> None:
        self._name, self._arrays = signature.name, arrays
        if filling := unwritten.current.get():
            filling.writers |= {a.address: (self._name, a.name) for a in arrays if a.writes}
        # These may point into the arrays themselves, which copies would then be out of step with.
        forms = {signature.result.form, *(p.type.form for p in signature.parameters)}
        is_on_gpu = any(array.description.device != CPU for array in arrays)
        is_watched = facts.has_unproved_accesses and not is_on_gpu
        is_watched &= forms.isdisjoint((Form.ADDRESS, Form.STRUCT))
        self._copies = [*map(_Copy, _overlapping(arrays))] if is_watched else []
        self._regions = (_Region * len(self._copies))(*(copy.region for copy in self._copies))
        self._watch = _Watch(
            ctypes.addressof(self._regions),
            len(self._copies),
            facts.synchronises_itself,
            facts.has_own_atomics,
        )
        # The compiler has made any other kernel right, and its hooks then do nothing.
        self.address = ctypes.addressof(self._watch) if facts.has_unproved_accesses else 0

    def needs_one_thread(self, numbers: Iterable[int]) -> bool:
        """Whether a count may be far too large. One thread meets the array's end first."""
        sizes = (math.prod(array.description.shape) for array in self._arrays)
        return bool(self._copies) and max(numbers, default=0) > max(_LARGE_COUNT, *sizes)

    def copy_back(self) -> None:
        for copy in self._copies:
            copy.copy_back()

    def raise_fault(self) -> None:
        if self._watch.fault.kind:
            raise KernelError(f"{self._name}(): {self._fault()}") from None

    def _fault(self) -> str:
        fault = self._watch.fault
        if fault.kind in _BROKEN_GROUP_RULES:
            return f"{_actor(fault.iteration)} {_BROKEN_GROUP_RULES[fault.kind]}"
        does = f"{_actor(fault.iteration)} {_VERBS[fault.action]}"
        if fault.kind == _NULL:
            empty = " or ".join(f"'{array.name}'" for array in self._arrays if not array.address)
            return f"{does} through a null pointer" + (
                f", as parameter {empty} is, being empty." if empty else "."
            )
        array, element = self._copies[fault.region].nearest(fault.offset)
        shape, size = array.description.shape, np.prod(array.description.shape, dtype=int)
        if fault.kind == _OUTSIDE:
            return (
                f"{does} element {element} of parameter '{array.name}', which has {size} elements "
                f"(shape {shape})."
            )
        place = f"parameter '{array.name}' at index {index_of(element, shape)}"
        if fault.kind == _CONSTANT:
            return f"{does} {place}, but that is const."
        if fault.kind == _WRITE_BY_ALL_MEMBERS:
            return (
                f"{does} {place} outside g.each, g.scan and g.once, where a group may only read "
                "arrays. Move the write into one of those."
            )
        if fault.kind == _MEMBER_RACE:
            return (
                f"a race on {place}, within one group call of {_actor(fault.iteration)}: j = "
                f"{fault.member} {_VERBS[fault.action]} it and j = {fault.other_iteration} "
                f"{_VERBS[fault.other_action]} it, and on a GPU those run at once. Use g.sum, "
                "g.scan or atomic_add, or make two calls."
            )
        other = _actor(fault.other_iteration, "another thread")
        return (
            f"a race on {place}: {does} it and {other} {_VERBS[fault.other_action]} it, with no "
            "barrier between, so the result depends on the threads. Give the element to one "
            "iteration, add to it with atomic_add, or use a plain `for`."
        )


@contextlib.contextmanager
def watching(signature: Signature, facts: Facts, arrays: Sequence[Borrowed]) -> Iterator[Watch]:
    watch = Watch(signature, facts, arrays)
    try:
        yield watch
    except KernelError:
        watch.raise_fault()
        raise
    watch.raise_fault()


def _actor(iteration: int, otherwise: str = "a thread") -> str:
    return f"iteration {iteration}" if iteration >= 0 else f"{otherwise} outside parfor"


def _overlapping(arrays: Sequence[Borrowed]) -> list[list[Borrowed]]:
    groups: list[list[Borrowed]] = []
    for array in sorted((a for a in arrays if a.address), key=lambda a: a.address):
        if groups and array.address < max(other.end for other in groups[-1]):
            groups[-1].append(array)
        else:
            groups.append([array])
    return groups


def _mapped(size: int) -> tuple[mmap.mmap, int]:
    """A mapping of zeros that takes no memory until it is touched, and its address."""
    try:
        memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
    except OSError as error:
        raise MemoryError(f"Debug mode cannot map {size} bytes: {error.strerror}.") from None
    return memory, ctypes.addressof(ctypes.c_char.from_buffer(memory))
