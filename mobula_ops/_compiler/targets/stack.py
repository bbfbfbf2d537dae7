"""Finds the local arrays that a printed kernel cannot keep on its stack."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import Instruction, Memory, Role

# Each inlined call, each replay and each derivative has its own copy of a local array, so together
# they may need far more than the author's kernel did. Only this many bytes of them go there.
_MOST_BYTES_ON_STACK = 32 << 10


def too_large_for_stack(declarations: Sequence[Instruction]) -> list[Memory]:
    """The local arrays that do not fit on the stack. The smallest go there."""
    sizes = {
        x.memory: x.operands[0].constant
        for x in declarations
        if x.memory.role is Role.LOCAL and not x.memory.is_per_lane
    }
    large, used = [], 0
    for memory in sorted(sizes, key=sizes.__getitem__):
        used += sizes[memory] * memory.dtype.numpy.itemsize
        if used > _MOST_BYTES_ON_STACK:
            large.append(memory)
    return large
