"""Checks the indices of a loop's loads after the loop, so that the loop can be vectorised.

A check that may leave a loop keeps it out of vectors. So the loop instead clamps each index into
its array, which must not be empty, and notes the highest. A negative index counts as a high one.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..._dtypes import DTYPES, INT32, INT64, UINT64
from ..building import Builder
from ..ir import (
    Check,
    Instruction,
    Loop,
    LoopKind,
    Statement,
    Value,
    constant,
    instructions,
    replaced,
    results_of,
    walk,
)
from ..ops import OPS, WRITES, Effect

# The cost of a function such as exp().
_COSTLY = 10


def can_wait(checks: Sequence[Instruction], loop: Loop) -> bool:
    """Whether these are all that keeps a loop out of vectors, and it would gain from them."""
    if loop.range is None or loop.kind is LoopKind.VECTOR:
        return False  # Its carried values may only be sums.
    if any(isinstance(x, Loop) for x in walk(loop.body.statements)):
        return False
    if any(x.operation not in ("index", "offset") for x in checks):
        return False
    everything = instructions([loop])
    # Vectors gather no faster than single loads do, so only much arithmetic repays the clamps.
    if all(OPS[x.operation].cost < _COSTLY for x in everything):
        return False
    # The checked indices, and all that is computed from them.
    gathered = {x.result for x in checks}
    for x in everything:
        gathered.update([] if gathered.isdisjoint(x.operands) else results_of(x))
    for x in everything:
        if x.operation in ("store", "add"):
            if x.operands[0] in gathered:
                return False
        elif x.operation in (*WRITES, "term") or Effect.VISIBLE in OPS[x.operation].effects:
            return False
    return True


def with_checks_after(
    loop: Loop, checks: Sequence[Instruction], definitions: Mapping[Value, Statement]
) -> list[Statement]:
    """The statements have variables. The checks' lengths must be known before the loop."""
    before, after, changes = Builder(), Builder(), {}
    for check in checks:
        inside, (index, length) = Builder(), check.operands
        before.place = inside.place = after.place = check.place
        # A vector holds twice as many 32-bit indices.
        cast = definitions.get(index)
        if isinstance(cast, Instruction) and cast.operation == "cast":
            index = cast.operands[0] if cast.operands[0].dtype is INT32 else index
        unsigned = UINT64 if index.dtype is INT64 else DTYPES["uint32"]
        last = before.compute("-", length, constant(1, INT64))
        if index.dtype is INT32:
            last = before.compute("min", last, constant(INT32.highest, INT64))
        last, highest = before.cast(last, unsigned), before.variable(unsigned, "highest_index")
        given = inside.cast(index, unsigned)
        inside.write(highest, inside.compute("max", inside.read(highest), given))
        clamped = inside.cast(inside.compute("min", given, last), index.dtype)
        result = replace(check, operation="cast", operands=(clamped,), target=None)
        changes[check] = [*inside.statements, result]
        worst = after.cast(after.cast(after.read(highest), index.dtype), INT64)
        after.compute("index", worst, length, target=Check(check.target_as(Check).subject))
    return [*before.statements, *replaced([loop], changes), *after.statements]
