"""Decides on how many vectors a marked loop works at once.

An instruction's result takes several cycles, and one vector's work is mostly a chain of such waits.
More vectors fill them, as long as the registers suffice. But each is one more copy to compile.
"""

from __future__ import annotations

from ...analysis.uniformity import Uniformity
from ...ir import Instruction, Loop, instructions, walk
from ...ops import OPS, READS, WRITES
from .accesses import Pattern, pattern_of
from .estimates import WIDTH, usual
from .rows import LONGEST_COPY

# For each number of vectors: the largest body, and the most vectors that its loops may carry.
_LIMITS = {4: (160, 14), 2: (300, 24), 1: (400, 1000)}
# A body without loops or sums gains from more vectors only if it has about two functions.
_LONG_CHAIN = 36
_IN_REGISTERS = 16


def vectors_at_once(loop: Loop, uniformity: Uniformity) -> int:
    """That is for the iterations that fill so many. With 0, they get no loop of their own."""
    inside = [*walk(usual(loop.body.statements))]
    size = sum(_size(x, uniformity) for x in inside if isinstance(x, Instruction))
    loops = [x for x in inside if isinstance(x, Loop)]
    carried = (sum(not uniformity.of(y.current).is_known for y in x.carried) for x in loops)
    held = len(loop.carried) + max(carried, default=0)
    arrays = [
        x.operands[0].constant or 0
        for x in instructions([loop], "declare")
        if x.target in uniformity.per_lane
    ]
    # A longer array is in memory anyway, and so are its copies for the other vectors.
    held += sum(x if x <= _IN_REGISTERS else x // LONGEST_COPY for x in arrays)
    size = size if loops else size * 3 // 4
    most = next((k for k, limits in _LIMITS.items() if size <= limits[0] and held <= limits[1]), 0)
    while most > 1 and (loop.span.stop.constant or most * WIDTH) < most * WIDTH:
        most //= 2
    if loops:
        return min(most, 1) if _crowds_the_cache(loop, uniformity) else most
    # Gathers keep the processor busy by themselves, and are mostly in short loops.
    if any(pattern_of(x, uniformity) is Pattern.GATHERED for x in instructions([loop], *READS)):
        return 0
    # An addition that partly overlaps the one before, as a stencil's does, must wait for it.
    added = [x.target for x in instructions([loop], "add")]
    is_waiting = loop.carried or size >= _LONG_CHAIN or len({*added}) < len(added)
    return most if is_waiting else min(most, 1)


def _crowds_the_cache(loop: Loop, uniformity: Uniformity) -> bool:
    """Whether each lane has long arrays of its own, and also writes to a distant row.

    Rows whose distance is a power of two share one set of the cache, which holds only one vector's.
    """
    long = (x.target for x in instructions([loop], "declare") if x.operands[0].constant is None)
    patterns = (pattern_of(x, uniformity) for x in instructions([loop], *WRITES))
    return bool(uniformity.per_lane.intersection(long)) and Pattern.IN_TURN in patterns


def _size(x: Instruction, uniformity: Uniformity) -> int:
    """A function counts as the instructions that it has. A large one is not inlined."""
    if uniformity.is_uniform(*x.operands):
        return 0
    return 1 if x.operation in ("/", "sqrt") else min(max(OPS[x.operation].cost, 1), 25)
