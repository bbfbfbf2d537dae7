"""Chooses the parts of a very long kernel that are printed as functions of their own.

The time that a C++ compiler takes grows far faster than the number of loops in one function, and
the reader has inlined every call.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import Loop, Statement, blocks_of, walk

# Below this, a call's overhead would cost more than the compiler's time.
_MOST_LOOPS = 128


def outlined(statements: Sequence[Statement]) -> set[Statement]:
    """The largest branches and loops that are small enough, wherever too many stand together."""
    if _count_loops(statements) <= _MOST_LOOPS:
        return set()
    found = set()
    for x in statements:
        if _count_loops([x]) > _MOST_LOOPS:
            found |= outlined([y for block in blocks_of(x) for y in block.statements])
        elif _count_loops([x]):
            found.add(x)
    return found


def _count_loops(statements: Sequence[Statement]) -> int:
    return sum(isinstance(x, Loop) for x in walk(statements))
