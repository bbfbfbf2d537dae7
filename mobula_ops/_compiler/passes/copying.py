"""Copies statements. Most passes are a copy in which some statements are treated differently."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

from ..building import Builder
from ..ir import Block, If, Instruction, Loop, Range, Role, Statement, Value, Variable


class Copier(Builder):
    """The copy has a variable in place of each result of an If or a Loop."""

    def __init__(self) -> None:
        super().__init__()
        # The latest copy of each value, and of each local memory.
        self.copies: dict[Any, Any] = {}

    def new(self, old: Any) -> Any:
        return self.copies.get(old, old)

    def define(self, old: Value, new: Value) -> None:
        self.copies[old] = new
        if new.constant is None:
            new.name = new.name or old.name

    def copy(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, Instruction):
                self.place = statement.place
                self.copy_instruction(statement)
            elif isinstance(statement, If):
                self.copy_if(statement)
            elif isinstance(statement, Loop):
                self.copy_loop(statement)

    def copy_instruction(self, old: Instruction) -> None:
        if old.operation == "declare" and old.memory.role is Role.LOCAL:
            self.copies[old.target] = dataclasses.replace(old.memory)
        operands, dtype = (map(self.new, old.operands), old.result.dtype if old.result else None)
        result = self.emit(old.operation, *operands, dtype=dtype, target=self.new(old.target))
        if old.result:
            self.define(old.result, result)

    def copy_if(self, branch: If) -> None:
        holders = [*map(self.holder_for, branch.results)]
        blocks = []
        for old in (branch.then, branch.otherwise):
            with self.block() as block:
                self.copy(old.statements)
                for holder, output in zip(holders, old.outputs, strict=True):
                    self.put(holder, output)
            blocks.append(block)
        self.statements.append(If(self.new(branch.condition), blocks[0], blocks[1]))
        for holder, result in zip(holders, branch.results, strict=True):
            self.fetch(holder, result)

    def copy_loop(self, loop: Loop) -> None:
        holders = [self.holder_for(carried.current) for carried in loop.carried]
        for holder, carried in zip(holders, loop.carried, strict=True):
            self.put(holder, carried.initial)
        span = loop.range and self.copied_range(loop.range)
        with self.block() as body:
            for holder, carried in zip(holders, loop.carried, strict=True):
                self.fetch(holder, carried.current)
            self.begin_iteration(loop)
            self.copy(loop.body.statements)
            outputs = loop.body.outputs
            for holder, carried, output in zip(holders, loop.carried, outputs, strict=True):
                if output is not carried.current:
                    self.put(holder, output)
        self.add_loop(loop, body, span)
        for holder, carried in zip(holders, loop.carried, strict=True):
            self.fetch(holder, carried.result)

    def copied_range(self, span: Range) -> Range:
        counter = self.copies[span.counter] = Value(span.counter.dtype, span.counter.name)
        return span._replace(counter=counter, start=self.new(span.start), stop=self.new(span.stop))

    def add_loop(self, old: Loop, body: Block, span: Range | None) -> None:
        self.statements.append(Loop(body, old.place, span, self.new(old.again)))

    def begin_iteration(self, loop: Loop) -> None:
        """Called at the top of a loop's copy, once the carried values are known."""

    # A holder takes a value out of a block. These three take the old values.

    def holder_for(self, value: Value) -> Any:
        return self.variable(value.dtype, value.name)

    def put(self, holder: Variable, value: Value) -> None:
        self.write(holder, self.new(value))

    def fetch(self, holder: Variable, value: Value) -> None:
        self.define(value, self.read(holder))
