"""Follows floating-point values through a program, to find all that depends on some of them."""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from ..ir import (
    Carried,
    If,
    Instruction,
    Loop,
    Memory,
    Role,
    Statement,
    Value,
    choice_of,
    definitions_in,
    targets,
    walk,
)
from ..ops import OPS, READS, WRITES, flat
from .liveness import closure, reversed_edges

# For each operation that keeps a sum a sum: which of its operands may be the sum so far.
_TERMS = {
    **dict.fromkeys(("+", "sum"), ([True, False], [False, True])),
    "-": ([True, False],),
    "cast": ([True],),
}


def influenced(statements: Sequence[Statement], sources: Iterable[Any]) -> set[Any]:
    """The values and memories that may vary smoothly with the sources, which are among them."""
    return closure(_flows(statements), sources)


def active_in(statements: Sequence[Statement], wanted: Collection[str] | None = None) -> set[Any]:
    """All through which a result may vary with one of the wanted inputs, or with any input."""
    arrays, flows = targets(statements, Memory, "declare"), _flows(statements)
    inputs = [x for x in arrays if x.role is Role.INPUT and x.dtype.is_float]
    varied = closure(flows, [x for x in inputs if wanted is None or x.name in wanted])
    return varied & closure(reversed_edges(flows), [x for x in arrays if x.role is Role.RESULT])


def _flows(statements: Sequence[Statement]) -> dict[Any, list[Any]]:
    flows: dict[Any, list[Any]] = collections.defaultdict(list)

    def link(starts: Iterable[Any], end: Any) -> None:
        for start in starts if end.dtype.is_float else ():
            flows[start].append(end)

    for statement in walk(statements):
        if isinstance(statement, If):
            outputs = statement.then.outputs, statement.otherwise.outputs
            for result, *sides in zip(statement.results, *outputs, strict=True):
                link(sides, result)
        elif isinstance(statement, Loop):
            for carried, output in zip(statement.carried, statement.body.outputs, strict=True):
                link((carried.initial, output), carried.current)
                link([carried.current], carried.result)
                link([carried.result], carried.current)  # Reverse mode gives them one gradient.
        elif isinstance(statement, Instruction):
            if statement.operation in READS:
                link([statement.target], statement.result)
            elif statement.operation in WRITES:
                link(statement.operands[1:], statement.target)
            elif statement.result and OPS[statement.operation].derivative is not flat:
                link(statement.operands, statement.result)
    return flows


def is_plain_sum(loop: Loop, carried: Carried) -> bool:
    """Whether the loop only adds to this value, so that its gradient is the same throughout.

    A comparison may use it too.
    """
    totals = influenced(loop.body.statements, [carried.current])
    definitions = definitions_in(loop.body.statements)

    def is_total(value: Value | Memory) -> bool:
        x = definitions.get(value) if isinstance(value, Value) else None
        if isinstance(x, Loop):
            (k,) = (k for k, y in enumerate(x.carried) if value in (y.current, y.result))
            return {x.carried[k].initial, x.body.outputs[k]} <= totals
        if isinstance(value, Value) and (choice := choice_of(value, x)):
            return {*choice[1:]} <= totals
        uses = [y in totals for y in x.operands] if isinstance(x, Instruction) else []
        return isinstance(x, Instruction) and uses in _TERMS.get(x.operation, ())

    ends = [x is carried for x in loop.carried] == [x in totals for x in loop.body.outputs]
    return ends and all(map(is_total, totals - {carried.current}))
