"""Gives each lane a copy of a row of its own that it goes along again and again.

In `for j: for k: ... a(i, k) - b(j, k)`, every lane would gather `a(i, k)` once for each j. Its
copy is a local array, in which the lanes' elements lie side by side.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from ...._dtypes import INT64
from ...analysis.uniformity import Uniformity
from ...building import Builder
from ...ir import (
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
from .ahead import Speculator

# Any elements beyond so many are still gathered.
LONGEST_COPY = 128


class Row(NamedTuple):
    load: Instruction
    # The loop that goes along it.
    along: Loop


def rows_reused_in(loop: Loop, uniformity: Uniformity, arrays: Collection[Memory]) -> Iterator[Row]:
    """`arrays` are those that do not change."""
    for inner in (x for x in walk(loop.body.statements) if isinstance(x, Loop) and x.range):
        code, span = Speculator(loop, arrays, {}), inner.span
        if span.start.constant != 0 or not (
            uniformity.is_uniform(span.stop) and code.can_compute(span.stop)
        ):
            continue
        loads = [
            x for x in instructions([inner], "load") if not uniformity.of(x.operands[0]).is_known
        ]
        changing = [x for x in loads if x.result and not code.can_compute(x.result)]
        code = Speculator(loop, arrays, {})
        code.give(span.counter, span.counter)
        yield from (Row(x, inner) for x in changing if x.result and code.can_compute(x.result))


def copied(row: Row, before: Speculator, filler: Speculator) -> list[Statement]:
    """Adds the copying to `before`, and gives what replaces the load. `filler` must be new."""
    (load, along), longest = row, constant(LONGEST_COPY, INT64)
    (result,), memory = results_of(load), load.memory
    copy = Memory(f"{memory.name}_row", memory.dtype, Role.LOCAL, is_zeroed=False)
    before.emit("declare", longest, target=copy)
    stop = before.compute("min", before.cast(before.value(along.span.stop), INT64), longest)
    span = Range(Value(INT64, "k"), constant(0, INT64), stop)
    with filler.block() as body:
        filler.give(along.span.counter, filler.cast(span.counter, along.span.counter.dtype))
        filler.emit("store", span.counter, filler.value(result), target=copy)
    before.statements.append(Loop(body, load.place, span))

    code = Builder()
    code.place, element = load.place, code.variable(result.dtype)
    k = code.cast(along.span.counter, INT64)
    with code.block() as near:
        code.write(element, code.compute("load", k, target=copy))
    with code.block() as far:
        code.write(element, code.compute("load", *load.operands, target=memory))
    is_copied = code.compute("<", k, longest)
    code.statements.append(If(is_copied, near, far))
    return [*code.statements, replace(load, operation="read", operands=(), target=element)]
