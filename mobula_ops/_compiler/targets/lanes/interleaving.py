"""Makes statements work on several vectors at once, as if a vector had that many times the lanes.

Each instruction on vectors is repeated, and all else stays single. While one vector's result is
still on its way, the processor can then work on the others.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...._dtypes import BOOL, INT64
from ...building import Builder
from ...ir import (
    Block,
    If,
    Instruction,
    Loop,
    LoopKind,
    Statement,
    Value,
    constant,
    instructions,
    operands_of,
    walk,
)
from ...ops import FIELD_COUNTS, OPS
from ...passes.copying import Copier
from .vectors import vectors_in

_OPERATORS = {"sum": "+", "product": "*", "and": "&", "or": "|", "xor": "^"}
_STEPPING = (
    *("load_lanes", "load_field", "load_spaced", "store_lanes", "store_spaced"),
    *(f"store_{count}_fields" for count in FIELD_COUNTS),
)
_FOR_BOOLS = {"+": "|", "max": "|", "*": "&", "min": "&"}


def interleaved(statements: list[Statement], count: int) -> list[Statement]:
    """The statements have variables in place of results of branches and loops."""
    if count == 1:
        return statements
    interleaver = _Interleaver(statements, count)
    interleaver.add(statements)
    return interleaver.statements


class _Interleaver(Builder):
    def __init__(self, statements: Sequence[Statement], count: int) -> None:
        super().__init__()
        self._repeated = vectors_in(statements)
        # For each vector, its own version of each value, variable, array and tape that is repeated.
        self._versions: list[dict[Any, Any]] = [{} for _ in range(count)]

    def add(self, statements: Sequence[Statement]) -> None:
        for x in statements:
            if isinstance(x, Instruction):
                self.place = x.place
                self._add_instruction(x)
            elif isinstance(x, Loop) and x.kind is LoopKind.LANES:
                for k in range(len(self._versions))[:: -1 if x.span.is_backwards else 1]:
                    self._add_turns(x, k)
            elif isinstance(x, If):
                self.statements.append(
                    If(x.condition, self._block(x.then), self._block(x.otherwise))
                )
            elif isinstance(x, Loop):
                self.statements.append(replace(x, body=self._block(x.body)))

    def _add_turns(self, loop: Loop, k: int) -> None:
        """Adds a loop in which the lanes of vector k take turns."""
        copier = Copier()
        used: list[Any] = [y for x in walk([loop]) for y in operands_of(x)]
        used += (x.target for x in instructions([loop]))
        copier.copies = {x: self._own(x, k) for x in used}
        copier.copy([loop])
        self.statements += copier.statements

    def _block(self, old: Block) -> Block:
        with self.block() as block:
            self.add(old.statements)
        return block

    def _own(self, item: Any, k: int) -> Any:
        if item not in self._repeated:
            return item
        if item not in self._versions[k]:
            self._versions[k][item] = replace(item)
        return self._versions[k][item]

    def _version(self, x: Instruction, k: int) -> Instruction:
        operands = tuple(self._own(y, k) for y in x.operands)
        return Instruction(
            x.operation, operands, self._own(x.result, k), self._own(x.target, k), x.place
        )

    def _add_instruction(self, x: Instruction) -> None:
        operation, count = x.operation, len(self._versions)
        if operation == "lane_bits":
            self._repeated.add(x.result)
        if operation == "lane_count":
            self.statements.append(
                replace(x, operation="cast", operands=(self._lanes_before(count),))
            )
        elif operation == "any_lane" or operation.startswith("lanes_"):
            join = "or" if operation == "any_lane" else operation.removeprefix("lanes_")
            self.statements.append(replace(x, operands=(self._joined(join, *x.operands),)))
        elif operation == "add_lanes":
            index, terms = x.operands
            self.statements.append(replace(x, operands=(index, self._joined("sum", terms))))
        elif OPS[operation].gives_vector or not self._repeated.isdisjoint([x.result, x.target]):
            for k in range(count):
                moved = self._moved_on(self._version(x, k), k)
                self.statements.append(moved)
        else:
            self.statements.append(x)

    def _lanes_before(self, k: int) -> Value:
        return self.compute("*", self.compute("lane_count"), constant(k, INT64))

    def _joined(self, join: str, vector: Value) -> Value:
        """One vector, whose lanes give the same join as those of all."""
        operator = _OPERATORS.get(join, join)
        operator = _FOR_BOOLS.get(operator, operator) if vector.dtype is BOOL else operator
        versions: list[Value] = [self._own(vector, k) for k in range(len(self._versions))]
        return functools.reduce(functools.partial(self.compute, operator), versions)

    def _moved_on(self, x: Instruction, k: int) -> Instruction:
        """Some instructions count from the first lane, and so must know where vector k begins."""
        if x.operation == "lane":
            lane = self.compute("lane")
            return replace(
                x, operation="+", operands=(lane, self.cast(self._lanes_before(k), lane.dtype))
            )
        if x.operation == "first_lanes":
            return replace(x, operands=(self.compute("-", *x.operands, self._lanes_before(k)),))
        if x.operation == "prefetch":
            return replace(x, operands=(self.compute("+", *x.operands, self._lanes_before(k)),))
        if x.operation in _STEPPING:
            first, step, *others = x.operands
            before = self.cast(self._lanes_before(k), step.dtype)
            first = self.compute("+", first, self.compute("*", before, step))
            return replace(x, operands=(first, step, *others))
        return x
