"""Removes the statements and values on which no result of the kernel depends."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

from ..ir import READS, WRITES, Block, If, Instruction, Loop, Memory, Role, Statement, blocks_of


def pruned(statements: Sequence[Statement]) -> list[Statement]:
    """Changes the Ifs and Loops in place."""
    graph = _Needs()
    graph.add(statements, None, {})
    return _kept(statements, closure(graph.needs, graph.roots))


def needs_of(statements: Sequence[Statement]) -> Callable[[Statement], set[Any]]:
    """A function that gives all the statements and values on which one of these depends."""
    graph = _Needs()
    graph.add(statements, None, {})
    return lambda statement: closure(graph.needs, [statement])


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


class _Needs:
    """Links each statement and value to what it needs. A memory or a tape needs its writes."""

    def __init__(self) -> None:
        self.needs: dict[Any, list[Any]] = collections.defaultdict(list)
        self.roots: list[Any] = []
        self._declarations: dict[Memory, Instruction] = {}

    def add(
        self,
        statements: Sequence[Statement],
        parent: Statement | None,
        undos: Mapping[Memory, list[Instruction]],
    ) -> None:
        """`undos` has the steps in enclosing blocks that have prepared each memory for reading."""
        for statement in statements:
            self.needs[statement].append(parent)
            if isinstance(statement, Instruction):
                self._add_step(statement, undos)
                if statement.operation == "undo":
                    memory = statement.target
                    undos = {**undos, memory: [*undos.get(memory, ()), statement]}
                continue
            if isinstance(statement, If):
                self._add_if(statement)
            elif isinstance(statement, Loop):
                self._add_loop(statement)
            for block in blocks_of(statement):
                self.add(block.statements, statement, undos)

    def _add_step(self, step: Instruction, undos: Mapping[Memory, list[Instruction]]) -> None:
        needs, operation, target = self.needs, step.operation, step.target
        needs[step] += step.operands
        if step.result:
            needs[step.result].append(step)
        if operation == "declare":
            self._declarations[target] = step
        elif isinstance(target, Memory):
            needs[step].append(self._declarations[target])
        if operation in (*READS, "pop"):
            needs[step.result] += [target, *undos.get(target, ())]
        if operation in (*WRITES, "push"):
            needs[target].append(step)
        if operation in ("barrier", "fail") or (operation in WRITES and target.role is Role.RESULT):
            self.roots.append(step)

    def _add_if(self, branch: If) -> None:
        self.needs[branch].append(branch.condition)
        outputs = branch.then.outputs, branch.otherwise.outputs
        for result, *sources in zip(branch.results, *outputs, strict=True):
            self.needs[result] += [branch, *sources]

    def _add_loop(self, loop: Loop) -> None:
        self.needs[loop] += [loop.range.start, loop.range.stop] if loop.range else [loop.again]
        for carried, output in zip(loop.carried, loop.body.outputs, strict=True):
            self.needs[carried.result].append(carried.current)
            self.needs[carried.current] += [loop, carried.initial, output]


def _kept(statements: Sequence[Statement], live: set[Any]) -> list[Statement]:
    kept = [statement for statement in statements if statement in live]
    for statement in kept:
        flags = []
        if isinstance(statement, If):
            flags = [result in live for result in statement.results]
            statement.results = [*compress(statement.results, flags)]
        elif isinstance(statement, Loop):
            flags = [carried.current in live for carried in statement.carried]
            statement.carried = [*compress(statement.carried, flags)]
        for block in blocks_of(statement):
            _prune_block(block, flags, live)
    return kept


def _prune_block(block: Block, flags: Sequence[bool], live: set[Any]) -> None:
    block.statements = _kept(block.statements, live)
    block.outputs = [*compress(block.outputs, flags)]
