"""Makes a call right when its arrays overlap.

An array that the kernel never writes acts as if it were copied before the call, as in NumPy.
Written arrays that overlap are one array. The threads of a kernel may take its arrays to be apart,
so such a call gets one thread, and no SIMD lanes. templates/launcher/pattern.h leaves all these
calls to Python.
"""

from __future__ import annotations

from collections.abc import Sequence

from .._memory.protocol import CPU
from .._memory.strided import Borrowed, give_copies
from .._source.facts import Facts


def copy_inputs(arrays: Sequence[Borrowed], facts: Facts) -> None:
    """Call this after the strided arrays are copied, unless the caller has asked for one thread."""
    # A kernel that orders its own accesses may mean to read what it has written.
    if facts.has_barrier or not facts.divides_work:
        return
    outputs = _outputs(arrays, facts)
    clashing = [x for x in arrays if any(_clashes(x, y, facts) for y in outputs)]
    if facts.written is not None:
        inputs = [x for x in clashing if x not in outputs]
        for x in inputs:
            x.writes = False
        give_copies(inputs)
        return
    # Old kernels declare inputs without const, so even an array that may be written gets a copy.
    # But sums that go into one element through two arrays must meet there.
    copies_outputs = arrays[0].description.device == CPU and not facts.adds_atomically
    give_copies([x for x in clashing if copies_outputs or not x.writes])


def outputs_clash(arrays: Sequence[Borrowed], facts: Facts) -> bool:
    """Whether the call needs one thread. A kernel that counts its own threads keeps them."""
    outputs = [] if facts.counts_threads or facts.written is None else _outputs(arrays, facts)
    return any(_clashes(x, y, facts) for x in outputs for y in outputs)


def any_clash(arrays: Sequence[Borrowed], facts: Facts) -> bool:
    """Whether the order of the call's accesses may matter, now that its copies have been made."""
    return any(_clashes(x, y, facts) for y in _outputs(arrays, facts) for x in arrays)


def _outputs(arrays: Sequence[Borrowed], facts: Facts) -> list[Borrowed]:
    return [x for x in arrays if x.writes and (facts.written is None or x.name in facts.written)]


def _clashes(array: Borrowed, output: Borrowed, facts: Facts) -> bool:
    """Whether the two share memory, other than by being one array where the kernel allows that."""
    if array is output or not array.overlaps(output):
        return False
    is_aligned = array.address == output.address and array.item_size == output.item_size
    # A short input, such as the output's first row, may be read by every iteration.
    if not (is_aligned and (array.writes or array.end >= output.end)):
        return True
    are_views = array.is_view and output.is_view and facts.written is not None
    has_other_shape = are_views and array.description.shape != output.description.shape
    return has_other_shape or (array.name, output.name) in facts.clashes
