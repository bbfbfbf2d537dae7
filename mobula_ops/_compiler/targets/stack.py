"""Finds the local arrays that a printed kernel cannot keep on its stack."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import Instruction, Memory, Role

# Each inlined call, each replay and each derivative has its own copy of a local array, so together
# they may need far more than the author's kernel did. Only this many bytes of them go there.
_MOST_BYTES_ON_STACK = 32 << 10


def off_the_stack(declarations: Sequence[Instruction]) -> list[Memory]:
    """Those whose size only the call knows, and the largest ones."""
    sizes = {x.memory: x.operands[0].constant for x in declarations if x.memory.role is Role.LOCAL}
    found, used = [x for x in sizes if not sizes[x]], 0
    # targets/lanes/legality.py has a limit of its own for the arrays of SIMD lanes.
    for memory in sorted(
        (x for x in sizes if sizes[x] and not x.is_per_lane), key=sizes.__getitem__
    ):
        used += sizes[memory] * memory.dtype.numpy.itemsize
        if used > _MOST_BYTES_ON_STACK:
            found.append(memory)
    return found
