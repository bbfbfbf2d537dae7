"""Finds the statements and values on which a statement, or any result of the kernel, depends."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..ir import Check, If, Instruction, Loop, Memory, Role, Statement, Value, blocks_of
from ..ops import OPS, Effect


def closure(edges: Mapping[Any, Sequence[Any]], starts: Iterable[Any]) -> set[Any]:
    """Everything that can be reached from the starts."""
    reached = set(starts)
    pending = [*reached]
    while pending:
        for node in edges.get(pending.pop(), ()):
            if node not in reached:
                reached.add(node)
                pending.append(node)
    return reached


def reversed_edges(edges: Mapping[Any, Sequence[Any]]) -> dict[Any, list[Any]]:
    found: dict[Any, list[Any]] = collections.defaultdict(list)
    for start, ends in edges.items():
        for end in ends:
            found[end].append(start)
    return found


class Needs:
    """Links each statement and value to what it needs. A memory needs its writes."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self._needs: dict[object, list[object]] = collections.defaultdict(list)
        # The instructions whose effects can be seen from outside the kernel.
        self._roots: list[Instruction] = []
        self._declarations: dict[Memory, Instruction] = {}
        self._add(statements, None)

    def of(self, *items: Statement | Memory | Value) -> set[object]:
        return closure(self._needs, items)

    def live(self) -> set[object]:
        return closure(self._needs, self._roots)

    def _add(self, statements: Sequence[Statement], parent: Statement | None) -> None:
        for statement in statements:
            self._needs[statement].append(parent)
            if isinstance(statement, Instruction):
                self._add_instruction(statement)
            elif isinstance(statement, If):
                self._add_if(statement)
            elif isinstance(statement, Loop):
                self._add_loop(statement)
            for block in blocks_of(statement):
                self._add(block.statements, statement)

    def _add_instruction(self, instruction: Instruction) -> None:
        needs, target, effects = self._needs, instruction.target, OPS[instruction.operation].effects
        needs[instruction] += instruction.operands
        if instruction.result:
            needs[instruction.result].append(instruction)
        if instruction.operation == "declare":
            self._declarations[instruction.memory] = instruction
        elif isinstance(target, Memory):
            needs[instruction].append(self._declarations.get(target))
        if isinstance(target, Check) and target.is_kept:
            self._roots.append(instruction)
        if effects is Effect.NONE:
            return
        if Effect.READS in effects:
            needs[instruction.result].append(target)
        if Effect.WRITES in effects or instruction.operation == "reserve":
            needs[target].append(instruction)
        if Effect.VISIBLE in effects or (Effect.WRITES in effects and self._outlives(target)):
            self._roots.append(instruction)

    def _outlives(self, target: object) -> bool:
        """Whether it is an array that code after the statements may read."""
        if not isinstance(target, Memory):
            return False
        return target.role is Role.RESULT or (
            target.is_of_block and target not in self._declarations
        )

    def _add_if(self, branch: If) -> None:
        self._needs[branch].append(branch.condition)
        outputs = branch.then.outputs, branch.otherwise.outputs
        for result, *sources in zip(branch.results, *outputs, strict=True):
            self._needs[result] += [branch, *sources]

    def _add_loop(self, loop: Loop) -> None:
        self._needs[loop] += [loop.range.start, loop.range.stop] if loop.range else [loop.again]
        for carried, output in zip(loop.carried, loop.body.outputs, strict=True):
            self._needs[carried.result].append(carried.current)
            self._needs[carried.current] += [loop, carried.initial, output]
