"""Finds the elements of an operator's results that nothing wrote, by filling new arrays first."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._dtypes import DType
from .._errors import KernelError
from .._memory.numpy_memory import bytes_at, index_of
from .._memory.protocol import CPU, Array, Description, MemoryAdapter

# Quiet NaNs that no arithmetic makes, though it passes them on.
# An 8-bit float has too few, and so is treated as an integer is.
_NANS = {"float16": 0x7F2D, "bfloat16": 0x7FE5, "float32": 0x7FE5A5A5, "float64": 0x7FFCB4B4A << 28}
# An integer may rightly hold any pattern, so it is blamed only if it holds each of these in turn.
_BYTES = (0xA5, 0x5B, 0xC3)


@dataclass(eq=False, repr=False)
class Filling:
    """The pattern that new arrays are filled with: marked NaNs, or else `byte` for every dtype."""

    attempt: int = 0
    byte: int | None = None
    # For each array's address, the kernel and the parameter that could last write to it.
    writers: dict[int, tuple[str, str]] = field(default_factory=dict)

    def pattern(self, dtype: DType) -> Any:
        """That of an element, or of each part of a complex one."""
        size = dtype.part.numpy.itemsize
        if self.byte is None and dtype.part.name in _NANS:
            return np.array(_NANS[dtype.part.name], f"u{size}")
        byte = _BYTES[self.attempt] if self.byte is None else self.byte
        return np.full(size, byte, np.uint8).view(f"u{size}")[0]


current: ContextVar[Filling | None] = ContextVar("filling", default=None)


@contextlib.contextmanager
def filled_with(filling: Filling | None) -> Iterator[None]:
    token = current.set(filling)
    try:
        yield
    finally:
        current.reset(token)


def filled(adapter: MemoryAdapter, array: Array) -> Array:
    """Fills a new array with the current pattern, if there is one, and returns the array."""
    if (filling := current.get()) and adapter.has_memory:
        description = adapter.describe(array)
        _elements(adapter, array, description)[:] = filling.pattern(description.dtype)
    return array


def checked(
    adapter: MemoryAdapter, label: Callable[[int], str], run: Callable[[], list[Any]]
) -> list[Any]:
    """Returns the arrays that `run` gives, or raises if a part of one was never written."""
    if not adapter.has_memory:
        with filled_with(None):
            return run()
    suspects: dict[int, Any] = {}
    for attempt in range(len(_BYTES)):
        with filled_with(filling := Filling(attempt)):
            results = run()
        for k, array in enumerate(results):
            if array is None:
                continue
            description = adapter.describe(array)
            elements = _elements(adapter, array, description)
            is_float = description.dtype.part.name in _NANS
            # Negating keeps all of a NaN but its sign.
            differences = (elements ^ filling.pattern(description.dtype)) << np.uint8(is_float)
            found = np.flatnonzero(differences == 0) >> description.dtype.is_complex
            found = suspects[k] = np.intersect1d(found, suspects.get(k, found))
            if found.size and (is_float or attempt == len(_BYTES) - 1):
                writer = filling.writers.get(elements.ctypes.data)
                raise _partly_written(label(k), description, found, writer)
        if not any(found.size for found in suspects.values()):
            break
    return results


def _elements(adapter: MemoryAdapter, array: Array, description: Description) -> Any:
    """A view of the elements' bits, which is empty for an array outside the CPU's memory."""
    size, unsigned = description.byte_count, f"u{description.dtype.part.numpy.itemsize}"
    if description.device != CPU or size == 0:
        return np.empty(0, unsigned)
    return bytes_at(adapter.address(array, writes=True), size).view(unsigned)


def _partly_written(
    label: str, description: Description, found: Any, writer: tuple[str, str] | None
) -> KernelError:
    total = description.byte_count // description.dtype.numpy.itemsize
    culprit = " by {}(), whose parameter '{}' it is".format(*writer) if writer else ""
    return KernelError(
        f"{label} is left partly unwritten{culprit}: {found.size} of its {total} elements, the "
        f"first at index {index_of(found[0], description.shape)}, were never set or were computed "
        "from memory that was not. Arrays from mobula.empty, and those that `overwrites` names, "
        "do not start as zeros."
    )
