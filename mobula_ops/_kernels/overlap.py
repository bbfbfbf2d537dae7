"""Gives a kernel copies of the contiguous arrays that overlap its outputs.

If an input were a shifted view of an output, an iteration would read the old value or the new one,
depending on the threads. With a copy it reads the old one, as NumPy's functions do.
templates/launcher/pattern.h leaves every call with such arrays to Python.
"""

from __future__ import annotations

from collections.abc import Sequence

from .._memory.protocol import CPU
from .._memory.strided import Borrowed, give_copies
from .._source.facts import Facts


def separate(arrays: Sequence[Borrowed], facts: Facts) -> None:
    """Call this for a kernel that may have several threads, after the strided arrays are copied."""
    outputs = [array for array in arrays if array.writes]
    shifted = [array for array in arrays if any(_is_shifted(array, out) for out in outputs)]
    # A kernel that orders its own accesses may mean to read what it has written.
    if not shifted or facts.has_barrier or not facts.divides_work:
        return
    # Old kernels declare inputs without const, so even an array that may be written gets a copy.
    # But sums that go into one element through two arrays must meet there.
    copies_outputs = arrays[0].description.device == CPU and not facts.adds_atomically
    give_copies([array for array in shifted if copies_outputs or not array.writes])


def _is_shifted(array: Borrowed, output: Borrowed) -> bool:
    """Whether the two share memory, other than by being the same array."""
    if array is output or not array.overlaps(output):
        return False
    is_aligned = array.address == output.address and array.item_size == output.item_size
    # A short input, such as the output's first row, may be read by every iteration.
    return not (is_aligned and (array.writes or array.end >= output.end))
