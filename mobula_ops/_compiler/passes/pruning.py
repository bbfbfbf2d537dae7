"""Removes the statements and values on which no result of the kernel depends."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from ..analysis.liveness import Needs
from ..ir import Block, If, Loop, Statement


def pruned(statements: Sequence[Statement]) -> list[Statement]:
    return _kept(statements, Needs(statements).live())


def _kept(statements: Sequence[Statement], live: set[object]) -> list[Statement]:
    def block(old: Block, flags: Sequence[bool]) -> Block:
        return Block(_kept(old.statements, live), [*compress(old.outputs, flags)])

    kept = [statement for statement in statements if statement in live]
    for k, old in enumerate(kept):
        if isinstance(old, If):
            flags = [result in live for result in old.results]
            then, otherwise = block(old.then, flags), block(old.otherwise, flags)
            kept[k] = If(old.condition, then, otherwise, [*compress(old.results, flags)])
        elif isinstance(old, Loop):
            flags = [carried.current in live for carried in old.carried]
            carried = [*compress(old.carried, flags)]
            kept[k] = replace(old, body=block(old.body, flags), carried=carried)
    return kept
