"""Replaces `break`, `continue` and `return` with flags that guard the statements after them."""

from __future__ import annotations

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
)

# An ordered set of labels.
_Labels = dict[Label, None]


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
        labels: _Labels = {}
        # Whatever follows a possible jump goes inside an If. Those are nested, because a later
        # statement may use an earlier one's values.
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
    if _ends_with_jump(then):
        return If(branch.condition, branch.then, Block([*otherwise, *rest]))
    if _ends_with_jump(otherwise):
        return If(branch.condition, Block([*then, *rest]), branch.otherwise)
    return None


def _ends_with_jump(statements: Sequence[Statement]) -> bool:
    last = statements[-1] if statements else None
    return isinstance(last, Instruction) and last.operation == "jump"
