"""Reverse mode: makes the program that computes the inputs' gradients from the results'.

One rule serves every block. Its statements are first *replayed*, which gives all their values
again, and are then reversed, from the last to the first. To reverse an If, the side that was taken
is treated in the same way. To reverse a Loop, so is each iteration, from the last to the first.

An iteration can be replayed only from the state in which it began. So when a loop is replayed, it
pushes its carried values on tapes, along with a mark for each memory that it both reads and writes.

All of this is written out in full. Simplifying then removes whatever no gradient needs, such as the
tape of a plain sum.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from ..._dtypes import BOOL, INT64
from ..analysis.activity import influenced
from ..analysis.dependence import Dependence
from ..ir import (
    Block,
    If,
    Instruction,
    Loop,
    Memory,
    Program,
    Range,
    Role,
    Statement,
    Tape,
    Value,
    Variable,
    constant,
    results_of,
    targets,
)
from ..ops import WRITES
from ..request import Refusal
from .copying import Copier
from .derivatives import Term, contribution


def reverse_mode(program: Program, prefix: str, wanted: Collection[str] | None = None) -> Program:
    """A gradient's name is the prefix and its array's name.

    Without `wanted`, every input has a gradient, and each of those may be null.
    """
    arrays = targets(program.body, Memory, "declare")
    inputs = [x for x in arrays if x.role is Role.INPUT and x.dtype.is_float]
    varied = influenced(program.body, [x for x in inputs if wanted is None or x.name in wanted])
    dependence = Dependence(program)
    if dependence.is_serial and program.depends_on_team:
        reason = "its results may depend on the number of threads, and threads read each other's"
        raise Refusal(program.depends_on_team, reason)
    reverser = _Reverser(varied, dependence, prefix, may_be_null=wanted is None)
    reverser.reverse_block(Block(program.body), [])
    return dataclasses.replace(program, body=reverser.statements, is_serial=dependence.is_serial)


class _Recording(NamedTuple):
    """What the replay of an If or a Loop has left for reversing it."""

    # The state of each memory that the statement reads, and that is written afterwards.
    marks: dict[Memory, Value]
    # For a loop: a tape for each carried value, and for each memory that it reads and writes.
    tapes: dict[Value | Memory, Tape]
    # For a loop without a range, the number of iterations.
    iterations: Variable | None


class _Reverser(Copier):
    def __init__(
        self, varied: set[Any], dependence: Dependence, prefix: str, may_be_null: bool
    ) -> None:
        super().__init__()
        self._varied, self._dependence = varied, dependence
        self._prefix, self._may_be_null = prefix, may_be_null
        # The variable that sums each varied value's gradient, and each varied memory's gradient.
        self._gradients: dict[Any, Any] = {}
        # The loop that is being replayed for its own reversal, and its recording.
        self._recorded: tuple[Loop, _Recording] | None = None

    def reverse_block(self, block: Block, gradients: Sequence[Value | None]) -> None:
        """`gradients` are those of the block's outputs."""
        recordings = self._replay(block.statements)
        for output, gradient in zip(block.outputs, gradients, strict=True):
            self._add_gradient(output, gradient)
        for statement in reversed(block.statements):
            if isinstance(statement, Instruction):
                self.place = statement.place
                self._reverse_instruction(statement)
            elif isinstance(statement, If):
                self._reverse_if(statement, recordings[statement])
            elif isinstance(statement, Loop):
                self._reverse_loop(statement, recordings[statement])

    # Replaying.

    def _replay(self, statements: Sequence[Statement]) -> dict[Statement, _Recording]:
        last_write = {m: k for k, x in enumerate(statements) for m in targets([x], Memory, *WRITES)}
        recordings: dict[Statement, _Recording] = {}
        for k, statement in enumerate(statements):
            if not isinstance(statement, Instruction):
                stale = [m for m in _outer_reads(statement) if last_write.get(m, -1) >= k]
                recordings[statement] = self._prepare_recording(statement, stale)
            self.copy([statement])
            if isinstance(statement, Instruction) and statement.operation == "declare":
                self._declare_gradient(statement.memory, self.new(statement.operands[0]))
            self._begin_gradients(results_of(statement))
        return recordings

    def _prepare_recording(self, statement: Statement, stale: Sequence[Memory]) -> _Recording:
        recording = _Recording({memory: self._mark(memory) for memory in stale}, {}, None)
        if isinstance(statement, Loop):
            for value in (carried.current for carried in statement.carried):
                recording.tapes[value] = Tape(value.dtype, f"{value.name or 'value'}_tape")
            for memory in targets([statement], Memory, *WRITES):
                if memory in stale:
                    recording.tapes[memory] = Tape(INT64, f"{memory.name}_marks")
            if statement.range is None:
                recording = recording._replace(iterations=self.variable(INT64, "iterations"))
            self._recorded = statement, recording
        return recording

    def begin_iteration(self, loop: Loop) -> None:
        if self._recorded is None or self._recorded[0] is not loop:
            return
        recording, self._recorded = self._recorded[1], None
        for key, tape in recording.tapes.items():
            state = self._mark(key) if isinstance(key, Memory) else self.new(key)
            self.emit("push", state, target=tape)
        if count := recording.iterations:
            self.write(count, self.compute("+", self.read(count), constant(1, INT64)))

    def copy_instruction(self, old: Instruction) -> None:
        if old.operation == "declare" and old.memory.role is Role.RESULT:
            self.copies[old.target] = dataclasses.replace(old.memory, role=Role.SCRATCH)
        # A replay that reads what another thread wrote runs on one thread, so none has to wait.
        if old.operation == "atomic_add":
            super().copy_instruction(dataclasses.replace(old, operation="add"))
        elif old.operation != "barrier":
            super().copy_instruction(old)

    def _mark(self, memory: Memory) -> Value:
        return self.compute("mark", target=self.new(memory))

    # Gradients.

    def _declare_gradient(self, memory: Memory, size: Value) -> None:
        if memory not in self._varied:
            return
        name, dtype = self._prefix + memory.name, memory.dtype.accumulator
        gradient = Memory(name, dtype, Role.SCRATCH)
        if memory.role is Role.LOCAL:
            gradient.role = Role.LOCAL
        elif memory.role is Role.INPUT:
            gradient.role, gradient.is_optional = Role.RESULT, self._may_be_null
            gradient.is_shared = self._dependence.is_shared(memory, "load")
        elif memory.role is Role.RESULT and self._dependence.is_written_once(memory):
            gradient.role, gradient.dtype = Role.INPUT, memory.dtype
        else:
            gradient.is_shared = self._dependence.is_shared(memory, "store")
        self._gradients[memory] = gradient
        self.emit("declare", size, target=gradient)

    def _begin_gradients(self, values: Iterable[Value]) -> None:
        for value in values:
            if value in self._varied:
                name = value.name and self._prefix + value.name
                self._gradients[value] = self.variable(value.dtype.accumulator, name)

    def _gradient(self, value: Value) -> Value | None:
        return self.read(self._gradients[value]) if value in self._varied else None

    def _add_gradient(self, value: Value, term: Value | None) -> None:
        if term and value in self._varied:
            total = self._gradients[value]
            self.write(total, self.compute("sum", self.read(total), self.cast(term, total.dtype)))

    # Reversing.

    def _reverse_instruction(self, old: Instruction) -> None:
        if old.operation == "barrier" and not self._dependence.is_serial:
            self.emit("barrier")
        elif isinstance(old.target, Memory):
            if old.target in self._varied and old.operation in ("load", *WRITES):
                self._reverse_access(old, self._gradients[old.target], self.new(old.operands[0]))
        elif old.result and (d := self._gradient(old.result)):
            values = [*map(self.new, (*old.operands, old.result))]
            for k, operand in enumerate(old.operands):
                if operand in self._varied:
                    self._add_gradient(operand, contribution(old, values, k, Term(self, d)))

    def _reverse_access(self, access: Instruction, gradient: Memory, index: Value) -> None:
        if access.result:
            is_wanted = constant(True, BOOL)
            if gradient.is_optional:
                is_wanted = self.compute("is_present", target=gradient)
            with self.only_if(is_wanted):
                self.emit("add", index, self.read(self._gradients[access.result]), target=gradient)
            return
        # A store replaces the element, so whatever was there before gets none of its gradient.
        clears = access.operation == "store" and gradient.role is not Role.INPUT
        d = self.compute("take" if clears else "load", index, target=gradient)
        self._add_gradient(access.operands[1], d)

    def _reverse_if(self, branch: If, recording: _Recording) -> None:
        gradients, sides = [*map(self._gradient, branch.results)], []
        for old in (branch.then, branch.otherwise):
            with self.block() as side:
                for memory, mark in recording.marks.items():
                    self.emit("undo", mark, target=self.new(memory))
                self.reverse_block(old, gradients)
            sides.append(side)
        self.statements.append(If(self.new(branch.condition), sides[0], sides[1]))

    def _reverse_loop(self, loop: Loop, recording: _Recording) -> None:
        if loop.range:
            span = self.copied_range(loop.range)._replace(is_backwards=True)
        elif recording.iterations:
            count = self.read(recording.iterations)
            span = Range(Value(INT64, "iteration"), constant(0, INT64), count)
        with self.block() as body:
            marks = dict(recording.marks)
            for key, tape in recording.tapes.items():
                popped = self.compute("pop", target=tape)
                if isinstance(key, Memory):
                    marks[key] = popped
                else:
                    self.define(key, popped)
            for memory, mark in marks.items():
                self.emit("undo", mark, target=self.new(memory))
            self._reverse_iteration(loop)
        self.statements.append(Loop(body, loop.place, span))
        for carried in loop.carried:
            self._add_gradient(carried.initial, self._gradient(carried.result))

    def _reverse_iteration(self, loop: Loop) -> None:
        """The variable for a result's gradient hands it on to the iteration before."""
        later = [self._gradient(carried.result) for carried in loop.carried]
        self._begin_gradients([carried.current for carried in loop.carried])
        self.reverse_block(loop.body, later)
        for carried in loop.carried:
            if earlier := self._gradient(carried.current):
                self.write(self._gradients[carried.result], earlier)


def _outer_reads(statement: Statement) -> list[Memory]:
    """The memories from outside the statement that it reads."""
    own = targets([statement], Memory, "declare")
    return [memory for memory in targets([statement], Memory, "load") if memory not in own]
