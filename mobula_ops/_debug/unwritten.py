"""Finds the elements of an operator's results that nothing wrote, by filling new arrays first."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._dtypes import DType
from .._errors import KernelError
from ..glue.protocol import CPU, Adapter, Array, Description
from .memory import byte_count, bytes_at, index_of

# Quiet NaNs that no arithmetic makes, though it passes them on.
_NANS = {"float16": 0x7F2D, "bfloat16": 0x7FE5, "float32": 0x7FE5A5A5, "float64": 0x7FFCB4B4A << 28}
# An integer may rightly hold any pattern, so it is blamed only if it holds each of these in turn.
_BYTES = (0xA5, 0x5B, 0xC3)


@dataclass(eq=False, repr=False)
class Filling:
    """What new arrays hold. With a `byte`, floating-point ones hold it too, and not NaN."""

    attempt: int = 0
    byte: int | None = None
    # By address, the last kernel and parameter that each array was given to for writing.
    writers: dict[int, tuple[str, str]] = field(default_factory=dict)

    def pattern(self, dtype: DType) -> Any:
        size = dtype.numpy.itemsize
        if self.byte is None and dtype.is_float:
            return np.array(_NANS[dtype.name], f"u{size}")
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


def empty(adapter: Adapter, description: Description) -> Array:
    array = adapter.empty(description)
    if (filling := current.get()) and adapter.has_memory:
        _elements(adapter, array, description)[:] = filling.pattern(description.dtype)
    return array


def checked(adapter: Adapter, labels: Sequence[str], run: Callable[[], list[Any]]) -> list[Any]:
    """What `run` gives, unless part of it was never written."""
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
            elements, is_float = _elements(adapter, array, description), description.dtype.is_float
            # Negating keeps all of a NaN but its sign.
            differences = (elements ^ filling.pattern(description.dtype)) << np.uint8(is_float)
            found = np.flatnonzero(differences == 0)
            found = suspects[k] = np.intersect1d(found, suspects.get(k, found))
            if found.size and (is_float or attempt == len(_BYTES) - 1):
                writer = filling.writers.get(elements.ctypes.data)
                raise _partly_written(labels[k], description, found, writer)
        if not any(found.size for found in suspects.values()):
            break
    return results


def _elements(adapter: Adapter, array: Array, description: Description) -> Any:
    """Their bits, or nothing for an array that is not in the CPU's memory."""
    size, unsigned = byte_count(description), f"u{description.dtype.numpy.itemsize}"
    if description.device != CPU or size == 0:
        return np.empty(0, unsigned)
    return bytes_at(adapter.address(array, writes=True), size).view(unsigned)


def _partly_written(
    label: str, description: Description, found: Any, writer: tuple[str, str] | None
) -> KernelError:
    total = byte_count(description) // description.dtype.numpy.itemsize
    return KernelError(
        f"{label} is left partly unwritten"
        + (" by {}(), whose parameter '{}' it is".format(*writer) if writer else "")
        + f": {found.size} of its {total} elements, the first at index "
        f"{index_of(found[0], description.shape)}, were never set or were computed from memory "
        "that was not. New arrays are not zeroed."
    )
