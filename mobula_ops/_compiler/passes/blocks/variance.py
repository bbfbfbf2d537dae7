"""Finds what differs between the threads of a block. All else is computed once for the block."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from ...ir import (
    If,
    Instruction,
    Loop,
    Memory,
    Role,
    Statement,
    blocks_of,
    instructions,
    operands_of,
    results_of,
    targets,
    walk,
)
from ...ops import THREAD_INDEX, WRITES
from .launch import index_in
from .meetings import OF_WARP


class Variance:
    def __init__(self, body: Sequence[Statement], split: Collection[Statement]) -> None:
        """The threads go through the `split` branches and loops together."""
        self._split, self._written = split, targets(body, Memory, *WRITES)
        # The values that differ, the local arrays of which each thread needs its own, and the
        # statements that each thread must run for itself.
        self.varying: set[Any] = set()
        # For each local array: how many branches round its declaration only some threads take.
        self._depths: dict[Memory, int] = {}
        count = -1
        while count < (count := len(self.varying)):
            self._visit(body, 0)

    def diverges(self, x: Statement) -> bool:
        """Whether the threads may go different ways at a branch or a loop."""
        if isinstance(x, Loop):
            return not self.varying.isdisjoint(x.range[1:3] if x.range else [x.again])
        return isinstance(x, If) and x.condition in self.varying

    def _visit(self, statements: Sequence[Statement], depth: int) -> None:
        for x in statements:
            if x in self._split:
                for block in blocks_of(x):
                    self._visit(block.statements, depth + self.diverges(x))
                self._pass_on(x)
                continue
            self._depths |= dict.fromkeys(targets([x], Memory, "declare"), depth)
            own = [y for y in targets([x], Memory, *WRITES) if _is_of_thread(y)]
            is_uneven = any(self._depths.get(y) != depth for y in own)
            if is_uneven or any(map(self._differs, walk([x]))):
                self.varying.update([x], results_of(x), own)

    def _pass_on(self, x: Statement) -> None:
        if isinstance(x, If):
            for result, *sides in zip(x.results, x.then.outputs, x.otherwise.outputs, strict=True):
                if self.diverges(x) or self.varying.intersection(sides):
                    self.varying.add(result)
        elif isinstance(x, Loop):
            for (initial, current, result), output in zip(x.carried, x.body.outputs, strict=True):
                if self.varying & {initial, output}:
                    self.varying.update([current, result])
                elif self.diverges(x):
                    self.varying.add(result)

    def _differs(self, x: Statement) -> bool:
        if not self.varying.isdisjoint(operands_of(x)):
            return True
        if not isinstance(x, Instruction):
            return False
        if isinstance(array := x.target, Memory):
            is_argument = array.role is not Role.LOCAL and array in self._written
            return (
                array in self.varying
                or is_argument
                or (array.is_of_block and x.operation in WRITES)
            )
        is_index = (index_in(x) or 0) >= THREAD_INDEX
        return is_index or bool(instructions([x], "print", "exit", *OF_WARP))


def _is_of_thread(memory: Memory) -> bool:
    return memory.role is Role.LOCAL and not memory.is_of_block
