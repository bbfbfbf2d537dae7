"""Follows floating-point values through a program, to find all that depends on some of them."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence
from typing import Any

from ..ir import If, Instruction, Loop, Statement, walk
from ..ops import OPS, READS, WRITES, flat
from .liveness import closure


def influenced(statements: Sequence[Statement], sources: Iterable[Any]) -> set[Any]:
    """The values and memories that may vary smoothly with the sources, which are among them."""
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
        elif isinstance(statement, Instruction):
            if statement.operation in READS:
                link([statement.target], statement.result)
            elif statement.operation in WRITES:
                link(statement.operands[1:], statement.target)
            elif statement.result and OPS[statement.operation].derivative is not flat:
                link(statement.operands, statement.result)
    return closure(flows, sources)
