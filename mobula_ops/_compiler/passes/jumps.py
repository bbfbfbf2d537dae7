"""Replaces `break`, `continue` and `return` with flags that guard the statements after them.

Guards are nested, because a statement may use an earlier one's values, and because an `else` is
quicker than a flag. But a long series of jumps, such as a `switch`, is cut into runs that stand one
after the other, so that its depth does not grow with its length.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..._dtypes import BOOL
from ..building import Builder
from ..ir import (
    Block,
    If,
    Instruction,
    Label,
    Loop,
    Program,
    Scope,
    Statement,
    Value,
    Variable,
    constant,
    instructions,
    operands_of,
    results_of,
    walk,
)

# An ordered set of labels.
_Labels = dict[Label, None]
_JUMPS_IN_A_RUN = 8


def remove_jumps(program: Program) -> Program:
    remover = _Remover()
    remover.add(program.body)
    return replace(program, body=remover.statements)


class _Remover(Builder):
    def __init__(self) -> None:
        super().__init__()
        # For each label, whether a jump to it is under way.
        self._flags: dict[Label, Variable] = {}

    def add(self, statements: Sequence[Statement]) -> _Labels:
        """Adds the statements. Returns the labels outside them to which they may jump."""
        runs = _runs(statements)
        if len(runs) > 1:  # An object that begins in one run may be used in the next.
            self.statements += filter(_is_allocation, statements)
            runs = [[x for x in run if not _is_allocation(x)] for run in runs]
        labels = self._add_run(runs[0])
        for run in runs[1:]:
            with self.only_if(self._none_of(labels)):
                labels |= self._add_run(run)
        return labels

    def _add_run(self, statements: Sequence[Statement]) -> _Labels:
        labels: _Labels = {}
        for k, statement in enumerate(statements):
            if isinstance(statement, Instruction) and statement.operation != "jump":
                self.statements.append(statement)
                continue
            if isinstance(statement, If) and (joined := _with_rest(statement, statements[k + 1 :])):
                return self._add_one(joined)
            labels = self._add_one(statement)
            if labels and not isinstance(statement, Instruction) and statements[k + 1 :]:
                with self.only_if(self._none_of(labels)):
                    labels |= self.add(statements[k + 1 :])
            if labels:
                break
        return labels

    def _add_one(self, statement: Statement) -> _Labels:
        if isinstance(statement, Instruction):
            label = statement.target_as(Label)
            self.write(self._flags[label], constant(True, BOOL))
            return {label: None}
        if isinstance(statement, Scope):
            self._flags[statement.label] = self.variable(BOOL)
            labels = self.add(statement.body.statements)
            labels.pop(statement.label, None)
            return labels
        if isinstance(statement, If):
            with self.block() as then:
                labels = self.add(statement.then.statements)
            with self.block() as otherwise:
                labels |= self.add(statement.otherwise.statements)
            self.statements.append(If(statement.condition, then, otherwise))
            return labels
        return self._add_loop(statement)

    def _add_loop(self, loop: Loop) -> _Labels:
        """Only loops that the reader has made have a range yet, and nothing jumps out of those."""
        with self.block() as body:
            again = self.variable(BOOL)
            last = (
                [Instruction("write", (loop.again,), None, again, loop.place)] if loop.again else []
            )
            labels = self.add([*loop.body.statements, *last])
            goes_on = loop.again and self.read(again)
        self.statements.append(Loop(body, loop.place, loop.range, goes_on))
        return labels

    def _none_of(self, labels: Iterable[Label]) -> Value:
        flags = [self.read(self._flags[label]) for label in labels]
        return self.compute("!", self.any_of(flags))


def _with_rest(branch: If, rest: Sequence[Statement]) -> If | None:
    """If one side always jumps, the statements after the branch belong to the other side."""
    then, otherwise = branch.then.statements, branch.otherwise.statements
    if _always_jumps(then):
        return If(branch.condition, branch.then, Block([*otherwise, *rest]))
    if _always_jumps(otherwise):
        return If(branch.condition, Block([*then, *rest]), branch.otherwise)
    return None


def _always_jumps(statements: Sequence[Statement]) -> bool:
    return any(isinstance(x, Instruction) and x.operation == "jump" for x in statements)


def _is_allocation(statement: Statement) -> bool:
    return isinstance(statement, Instruction) and statement.operation == "allocate"


def _may_jump(statement: Statement) -> bool:
    """Whether it holds a jump that leaves it."""
    inside = [*walk([statement])]
    labels = {x.target for x in inside if isinstance(x, Instruction) and x.operation == "jump"}
    return bool(labels.difference(x.label for x in inside if isinstance(x, Scope)))


def _runs(statements: Sequence[Statement]) -> list[Sequence[Statement]]:
    """Cuts after every few possible jumps, but never between a guarded value and its use."""
    if sum(not isinstance(x, Instruction) for x in statements) <= _JUMPS_IN_A_RUN:
        return [statements]
    last_use = {
        value: k for k, x in enumerate(statements) for y in walk([x]) for value in operands_of(y)
    }
    cuts, jumps, needed_until = [0], 0, 0
    for k, statement in enumerate(statements[:-1]):
        if jumps or cuts[-1]:
            needed_until = max([needed_until, *(last_use.get(x, 0) for x in results_of(statement))])
            if instructions([statement], "allocate_slots"):  # That cannot be moved to the start.
                needed_until = len(statements)
        if _may_jump(statement) and (jumps := jumps + 1) >= _JUMPS_IN_A_RUN and needed_until <= k:
            cuts.append(k + 1)
            jumps = 0
    return [statements[start:stop] for start, stop in itertools.pairwise([*cuts, len(statements)])]
