"""Cuts a GPU's kernel at its barriers into *phases*, each of which can be a launch of its own.

Only the threads of one block can wait for each other, but a whole grid ends before the next one
starts. The phases are numbered in the order in which they run, through all the time steps round
them. The host counts them, and gives each launch a range of numbers. From a number, the kernel
finds the time step and the part of its text, and computes again the arithmetic that those need.

So a kernel keeps its barriers, and runs as one block, if any other value passes from one phase to
another, or if the arguments do not say how many steps there are.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..._dtypes import INT64
from ..._source.work import Work
from ..analysis.tables import constant_tables
from ..analysis.work import CertainCounts, joined
from ..building import Builder
from ..ir import (
    Block,
    If,
    Instruction,
    Loop,
    LoopKind,
    Memory,
    Program,
    Range,
    Role,
    Statement,
    Value,
    constant,
    has_parallel_loop,
    instructions,
    operands_of,
    results_of,
    targets,
    walk,
)
from ..ops import OPS, TEAM_JOINS, Effect
from ..passes.simplifying import simplified
from .stack import off_the_stack

_ZERO, _ONE = constant(0, INT64), constant(1, INT64)


class _NeedsOneBlock(Exception):
    pass


def split_into_phases(program: Program) -> Program:
    if not instructions(program.body, "barrier") or program.is_serial or program.depends_on_team:
        return program
    # Each launch would take more of the arena.
    takes_memory = off_the_stack(instructions(program.body, "declare"))
    joins = instructions([*program.checks, *program.body], *TEAM_JOINS)
    if takes_memory or joins or instructions(program.checks, "barrier"):
        return program
    try:
        return _Splitter(program).split()
    except _NeedsOneBlock:
        return program


def phases_of(statements: Sequence[Statement]) -> list[list[Statement]]:
    """The statements of each phase. A kernel that has not been split has only one."""
    tests = {x.result for x in instructions(statements, "is_phase")}
    branches = [x for x in walk(statements) if isinstance(x, If) and x.condition in tests]
    return [x.then.statements for x in branches] or [[*statements]]


class _Splitter(Builder):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self._program, self._tables = program, constant_tables(program.body)
        self._counts = CertainCounts(program)
        # The values and the local arrays that a phase makes, and that are lost when it ends.
        self._lost: set[object] = set()

    def split(self) -> Program:
        body = self._program.body
        self.statements = [*itertools.takewhile(self._is_repeatable, body)]
        rest, number = body[len(self.statements) :], Value(INT64, "phase")
        self.place = instructions(rest, "barrier")[0].place
        with self.block() as one_phase:
            count = self._select(rest, number)
            self.emit("end_phase")
        span = Range(number, self.compute("first_phase"), self.compute("phase_limit"))
        self.statements.append(Loop(one_phase, self.place, span))
        phases = joined("max", [1, count])
        return replace(self._program, body=simplified(self.statements), phases=phases)

    def _select(self, statements: Sequence[Statement], number: Value) -> Work:
        """Runs their phase with this number, if they have one, and gives their count of phases."""
        count: Work = 0
        for part in _parts(statements):
            first, own = part[0], self.compute("-", number, self._value_of(count))
            if not _has_barrier(first):
                more = self._select_phase(part, own)
            elif results_of(first) or not self._lost.isdisjoint(operands_of(first)):
                raise _NeedsOneBlock
            elif isinstance(first, Loop):
                more = self._select_step(first, own)
            elif isinstance(first, If):
                more = self._select_side(first, own)
            else:
                continue
            count = joined("+", [count, more])
        return count

    def _select_phase(self, statements: Sequence[Statement], number: Value) -> Work:
        own, made = list[Statement](), set[object]()
        for x in statements:
            used: set[object] = {y for inner in walk([x]) for y in operands_of(inner)}
            used |= {y.target for y in instructions([x]) if isinstance(y.target, Memory)}
            if not self._lost.isdisjoint(used):
                raise _NeedsOneBlock
            if self._is_repeatable(x) and used.isdisjoint(made):
                self.statements.append(x)
            else:
                own.append(x)
                made |= {*results_of(x), *targets([x], Memory, "declare")}
        self._lost |= made
        if own:
            self.statements.append(If(self.compute("is_phase", number), Block(own), Block([])))
        return int(bool(own))

    def _select_side(self, branch: If, number: Value) -> Work:
        with self.block() as then:
            first = self._select(branch.then.statements, number)
        with self.block() as otherwise:
            second = self._select(branch.otherwise.statements, number)
        self.statements.append(If(branch.condition, then, otherwise))
        return joined("max", [first, second])

    def _select_step(self, loop: Loop, number: Value) -> Work:
        steps = self._counts.of(loop.range) if loop.range else None
        if steps is None or loop.kind is not LoopKind.SERIAL:
            raise _NeedsOneBlock
        span, within = loop.span, Value(INT64, "part")
        with self.block() as body:
            each = joined("max", [1, self._select(loop.body.statements, within)])
        start, stop = self.cast(span.start, INT64), self.cast(span.stop, INT64)
        step, part = (self.compute(x, number, self._value_of(each)) for x in "/%")
        counter = self.compute("+", start, step)
        exists = self.compute(
            "&", self.compute(">=", number, _ZERO), self.compute("<", counter, stop)
        )
        with self.only_if(exists):
            last = self.compute("-", stop, _ONE)
            # The minimum changes nothing, but lets a grid be sized by the counter's limit.
            counter = self.compute("min", counter, last)
            if span.is_backwards:
                counter = self.compute("-", last, step)
            for value, result in ((counter, span.counter), (part, within)):
                self.statements.append(Instruction("cast", (value,), result, None, loop.place))
            self.statements += body.statements
        return joined("*", [steps, each])

    def _value_of(self, count: Work) -> Value:
        if isinstance(count, int):
            return constant(count, INT64)
        if isinstance(count, str) or count[0] == "shape":
            return self.cast(self._counts.arguments[count], INT64)
        operation, *operands = count
        return functools.reduce(
            functools.partial(self.compute, operation), map(self._value_of, operands)
        )

    def _is_repeatable(self, statement: Statement) -> bool:
        """Whether every launch may run it, and gets the same from it."""
        return not has_parallel_loop(statement) and all(
            map(self._is_pure, instructions([statement]))
        )

    def _is_pure(self, x: Instruction) -> bool:
        if x.operation == "declare":
            return x.memory.role is not Role.LOCAL or x.memory in self._tables
        is_arithmetic = OPS[x.operation].effects is Effect.NONE
        return is_arithmetic or x.operation == "fail" or x.target in self._tables


def _has_barrier(statement: Statement) -> bool:
    return bool(instructions([statement], "barrier"))


def _parts(statements: Sequence[Statement]) -> Iterator[list[Statement]]:
    """Each statement that is or has a barrier, and each run of the others."""
    for stands_alone, group in itertools.groupby(statements, _has_barrier):
        run = [*group]
        yield from [[x] for x in run] if stands_alone else [run]
