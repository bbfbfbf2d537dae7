"""Gives each lane a copy of a row of its own that it goes along again and again.

In `for j: for k: ... a(i, k) - b(j, k)`, every lane would gather `a(i, k)` once for each j. Its
copy is a local array, in which the lanes' elements lie side by side. A row of a gradient
is likewise summed in such an array, which is added to it afterwards.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ...._dtypes import INT64
from ...analysis.uniformity import Uniformity
from ...building import Builder
from ...ir import (
    Block,
    If,
    Instruction,
    Loop,
    Memory,
    Range,
    Role,
    Statement,
    Value,
    constant,
    instructions,
    results_of,
    walk,
)
from ...ops import ADDITIONS, READS, WRITES
from ...passes.ahead import Speculator, unchanging
from .accesses import Pattern, pattern_of

# Any elements beyond so many are still gathered.
LONGEST_COPY = 128
_QUICK = (Pattern.SCALAR, Pattern.SUMMED, Pattern.STRIDED)


class Row(NamedTuple):
    access: Instruction
    # The loop that goes along it.
    along: Loop


def only_added_to(loop: Loop) -> set[Memory]:
    """The arguments to which the loop does nothing but add, in one way."""
    operations = collections.defaultdict(set)
    for x in instructions([loop], *READS, *WRITES):
        operations[x.memory].add(x.operation)
    sums = [{x} for x in ADDITIONS if x != "fetch_add"]
    return {x for x in operations if x.role is not Role.LOCAL and operations[x] in sums}


def rows_reused_in(loop: Loop, marked: Loop, uniformity: Uniformity) -> Iterator[Row]:
    """The loop is inside the marked one."""
    arrays = unchanging(marked)
    movable = {*arrays, *only_added_to(loop)}
    for inner in (x for x in walk(loop.body.statements) if isinstance(x, Loop) and x.range):
        code, span = Speculator(loop, arrays, {}), inner.span
        if span.start.constant != 0 or not (
            uniformity.is_uniform(span.stop) and code.can_compute(span.stop)
        ):
            continue
        accesses = [x for x in instructions([inner], "load", "add") if x.target in movable]
        changing = [
            x
            for x in accesses
            if pattern_of(x, uniformity) not in _QUICK and not code.can_compute(x.operands[0])
        ]
        code = Speculator(loop, arrays, {})
        code.give(span.counter, span.counter)
        yield from (Row(x, inner) for x in changing if code.can_compute(x.operands[0]))


def copied(row: Row, before: Speculator, after: Builder, walker: Speculator) -> list[Statement]:
    """Adds the code round the loop, and gives what replaces the access. `walker` must be new."""
    (access, along), longest = row, constant(LONGEST_COPY, INT64)
    memory, index = access.memory, access.operands[0]
    dtype = (access.result or access.operands[1]).dtype
    copy = Memory(f"{memory.name}_row", dtype, Role.LOCAL, is_zeroed=False)
    before.emit("declare", longest, target=copy)
    stop = before.compute("min", before.cast(before.value(along.span.stop), INT64), longest)
    span, zero = Range(Value(INT64, "k"), constant(0, INT64), stop), constant(0, dtype)
    with walker.block() as filling:
        walker.emit("store", span.counter, zero, target=copy)
    with walker.block() as going_along:
        walker.give(along.span.counter, walker.cast(span.counter, along.span.counter.dtype))
        if access.result:
            walker.emit("store", span.counter, walker.value(access.result), target=copy)
        else:  # Only an element that has got a term is known to exist.
            total = walker.compute("load", span.counter, target=copy)
            with walker.only_if(walker.compute("!=", total, zero)):
                walker.emit("add", walker.value(index), total, target=memory)
    before.statements.append(Loop(going_along if access.result else filling, access.place, span))
    after.statements += [] if access.result else [Loop(going_along, access.place, span)]

    code = Builder()
    code.place, k = access.place, code.cast(along.span.counter, INT64)
    near = replace(access, operands=(k, *access.operands[1:]), target=copy)
    results = results_of(access)
    # The two sides share their result, until they are copied.
    sides = Block([near], results), Block([replace(access)], results)
    code.statements.append(If(code.compute("<", k, longest), *sides, results))
    return code.statements
