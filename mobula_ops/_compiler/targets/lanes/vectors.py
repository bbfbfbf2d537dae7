"""Finds the values that are vectors. Each is one because it is computed from another."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence
from typing import Any

from ...analysis.liveness import closure
from ...ir import If, Instruction, Loop, Memory, Statement, Variable, choice_of, walk
from ...ops import OPS


def vectors_in(statements: Sequence[Statement]) -> set[Any]:
    """The values, and the variables and local arrays that hold them."""
    sources: list[object] = []
    users: dict[object, list[object]] = collections.defaultdict(list)

    def link(operands: Iterable[object], result: object) -> None:
        for operand in operands:
            users[operand].append(result)

    for x in walk(statements):
        if isinstance(x, Instruction):
            target, gives_vector = x.target, OPS[x.operation].gives_vector
            sources += [target] * (isinstance(target, Memory) and target.is_per_lane)
            if x.result and gives_vector:
                sources.append(x.result)
            elif x.result and gives_vector is None:
                link([*x.operands, *filter(None, [target])], x.result)
            elif isinstance(target, Variable):
                link(x.operands, target)
        elif isinstance(x, If):
            for result in x.results:
                link(choice_of(result, x), result)
        elif isinstance(x, Loop):
            for (initial, current, result), output in zip(x.carried, x.body.outputs, strict=True):
                link([initial, output], current)
                link([current], result)
    return closure(users, sources)
