"""Lays out a formula's loop over arrays that broadcast, as mobula/elementwise/layout.h reads it."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ..._memory.protocol import Shape

# Lower ranks are padded to this one, so that they share a kernel.
_LEAST_RANK = 4
# A GPU's kernel of that rank has indices of 32 bits, so a larger call gets a higher one.
_MOST_FOR_32_BITS = 2**31 - 1
# The fewest elements in a task, and the shortest piece of the axis that the tasks divide.
_TASK_ELEMENTS, _TASK_LENGTH = 4096, 16
_MOST_TASKS = 256
# How much of the result one of a GPU's threads takes at a time, and its threads in a block.
_PACK_BYTES, _BLOCK = 16, 256


@dataclass(frozen=True)
class Layout:
    """The loop's lengths, after merging axes, and how one axis is divided into tasks."""

    lengths: Shape
    # For each array, a bit for each axis that it has in full. None if it has them all.
    masks: tuple[int | None, ...]
    axis: int
    tasks: int

    def copies(self, mask: int, is_on_cpu: bool) -> int:
        """How many partial sums the gradient of a broadcast array is collected in."""
        return self.tasks if is_on_cpu and not mask >> self.axis & 1 else 1

    def gpu_threads(self, item_size: int) -> int:
        """One for each pack, in whole blocks. No pack spans two rows."""
        packs = math.prod(self.lengths[:-1]) * -(-self.lengths[-1] * item_size // _PACK_BYTES)
        return packs + -packs % _BLOCK


def layout_of(result: Shape, shapes: tuple[Shape | None, ...], is_on_cpu: bool) -> Layout:
    """The result must not be empty. An argument that is a number has None for its shape."""
    lengths: list[int] = []
    patterns: list[list[bool]] = []
    for d in range(-len(result), 0):
        if result[d] == 1:
            continue
        pattern = [s is None or (len(s) >= -d and s[d] != 1) for s in shapes]
        if patterns and pattern == patterns[-1]:
            lengths[-1] *= result[d]
        else:
            lengths.append(result[d])
            patterns.append(pattern)
    repeats = not all(map(all, patterns))
    least_rank = _LEAST_RANK + (not is_on_cpu and math.prod(result) > _MOST_FOR_32_BITS)
    padding = max((least_rank if repeats else 1) - len(lengths), 0)
    masks = tuple(
        None
        if all(pattern[k] for pattern in patterns)
        else sum(pattern[k] << d for d, pattern in enumerate(patterns, padding))
        for k in range(len(shapes))
    )
    lengths = [1] * padding + lengths
    wanted = min(_MOST_TASKS, math.prod(lengths) // _TASK_ELEMENTS)
    # An outer axis gives longer runs, so it is preferred if it gives a fair number of tasks.
    counts = [max(1, min(wanted, _pieces(lengths, d))) for d in range(len(lengths))]
    axis = next(d for d, count in enumerate(counts) if 4 * count > max(counts))
    return Layout(tuple(lengths), masks, axis, counts[axis])


def _pieces(lengths: list[int], axis: int) -> int:
    """The most pieces to cut an axis into. Each costs a partial sum, and should fill vectors."""
    run = math.prod(lengths[axis:])
    return min(lengths[axis] // _TASK_LENGTH, run // 256)
