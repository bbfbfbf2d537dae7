"""The copies that kernels get of some arrays, and the overlaps that make copying back unsafe."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._errors import ArgumentValueError
from .numpy_memory import array_at
from .protocol import Array, Description, MemoryAdapter, Shape

# Bounds the search for a common element, which is NP-hard. Slices need a few steps.
_MOST_WORK = 1_000_000


@dataclass(eq=False, repr=False, slots=True)
class Borrowed:
    """An array argument, for as long as one kernel call lasts."""

    name: str
    array: Array
    adapter: MemoryAdapter
    description: Description
    writes: bool
    strides: Shape | None = None
    address: int = 0
    # Whether the kernel sees its shape.
    is_view: bool = False
    # What the kernel works on, if that is not the array itself.
    copy: Array | None = None
    # For the copy of a contiguous output: the array's own address, and its values before the call.
    before: tuple[int, Array] | None = None

    @property
    def item_size(self) -> int:
        return self.description.dtype.numpy.itemsize

    @property
    def end(self) -> int:
        """The address after the last element that the kernel sees."""
        return self.address + self.description.byte_count

    def overlaps(self, other: Borrowed) -> bool:
        return self.address < other.end and other.address < self.end

    def write_back(self) -> None:
        """Passes the kernel's writes on from the copy to the array."""
        if self.before is None:
            self.adapter.assign(self.array, self.copy)
            return
        # Another output overlaps this one, and its writes must not be undone.
        home, old = self.before
        new = _bits_at(self.address, self)
        np.copyto(_bits_at(home, self), new, where=new != old)


def make_dense(kernel: str, arrays: Sequence[Borrowed]) -> None:
    """Gives each strided array a copy, and points its address there."""
    strided = [array for array in arrays if array.strides is not None and array.address]
    for array in strided:
        if array.writes:
            _refuse_overlap(kernel, array, arrays)
    give_copies(strided)


def give_copies(arrays: Sequence[Borrowed]) -> None:
    # One view passed twice stays one array, so that an in-place kernel sees its own writes.
    copies: dict[object, Array] = {}
    for array in arrays:
        place = _place(array)
        if place not in copies:
            copies[place] = array.adapter.copy(array.array)
        if array.writes and array.strides is None:
            array.before = array.address, _bits_at(array.address, array).copy()
        array.copy = copies[place]
        array.address = array.adapter.address(array.copy, array.writes)


def _bits_at(address: int, like: Borrowed) -> Array:
    return array_at(address, np.dtype(f"V{like.item_size}"), like.description.shape)


def _place(array: Borrowed) -> object:
    # A negated or conjugated torch view and its base agree in all else.
    signs = tuple(getattr(array.array, name, bool)() for name in ("is_neg", "is_conj"))
    return array.adapter.name, array.address, array.description, array.strides, signs


def _refuse_overlap(kernel: str, array: Borrowed, arrays: Sequence[Borrowed]) -> None:
    if overlaps_itself(array):
        raise ArgumentValueError(
            f"{kernel}(): parameter '{array.name}' has several elements at one address, as a "
            "broadcast array does, but the kernel may write to it. Pass a copy, or declare the "
            "parameter const if it is an input."
        )
    for other in arrays:
        is_rival = other.writes and other.address and _place(other) != _place(array)
        if is_rival and overlap(array, other):
            raise ArgumentValueError(
                f"{kernel}(): parameters '{array.name}' and '{other.name}' overlap, and the kernel "
                f"may write to both. '{array.name}' is not contiguous, so writing it back would "
                "undo the other. Pass separate arrays, or declare an input const."
            )


def overlaps_itself(array: Borrowed) -> bool:
    size = array.item_size
    pairs = zip(array.strides or (), array.description.shape, strict=True)
    steps = sorted((abs(stride), length) for stride, length in pairs if length > 1)
    extent, is_nested = size, True
    for stride, length in steps:
        is_nested &= stride >= extent
        extent += stride * (length - 1)
    if is_nested or math.prod(array.description.shape) * size > extent:
        return not is_nested
    offsets = sum(np.ix_(*(np.arange(length) * stride for stride, length in steps)))
    return bool(np.diff(np.sort(offsets, axis=None)).min() < size)


def overlap(first: Borrowed, second: Borrowed) -> bool:
    if first.strides is None and second.strides is None:
        return first.address < second.end and second.address < first.end
    try:
        return bool(np.shares_memory(_addresses(first), _addresses(second), _MOST_WORK))  # type: ignore[arg-type]
    except RuntimeError:  # NumPy's TooHardError, whose module depends on its version.
        return True


def _addresses(array: Borrowed) -> Array:
    """A NumPy array at the same addresses. It is never read, so the device does not matter."""
    dtype, shape, _ = array.description
    return array_at(array.address, dtype.numpy, shape, array.strides, is_read_only=True)
