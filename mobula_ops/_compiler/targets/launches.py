"""Cuts a GPU's kernel at its barriers into *phases*, each of which can be a launch of its own.

Only the threads of one block can wait for each other, but a whole grid ends before the next one
starts. The phases are numbered in the order in which they run, through all the time steps round
them. The host counts them, and gives each launch a range of numbers. From a number, the kernel
finds the time step and the part of its text, and computes again the arithmetic that those need.
Any other value that a later phase needs goes through an array of kept.py.

A kernel keeps its barriers, and runs as one block, if the data decide how many steps it has.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

from ..._dtypes import BOOL, INT64
from ..._source.work import Work
from ..analysis.counts import CertainCounts, Unbounded, joined
from ..analysis.facts import kept_words
from ..analysis.tables import constant_tables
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
from ..ops import OPS, ROW_QUERIES, Effect
from ..passes.simplifying import simplified, simplify
from .kept import MOST_KEPT, Keeper, NeedsOneBlock, always_lasts, arrays_in, waits_in
from .stack import off_the_stack

_ZERO, _ONE = constant(0, INT64), constant(1, INT64)
# A loop whose count depends on the data takes launches for all the steps that it might have.
_MOST_SPARE_STEPS = 64
_UNCOUNTED = (
    "a loop round a barrier does not just count. Use `for (t = 0; t < steps; ++t)`, with an `if` "
    "in place of any `break` or `return`"
)
# Every launch may run these too.
_HARMLESS = ("fail", "begin_long_rows", *ROW_QUERIES)


def split_into_phases(program: Program) -> Program:
    waits = waits_in([*program.checks, *program.body])
    if not waits or program.is_serial or program.depends_on_team:
        return program
    try:
        for x in waits_in(program.checks):
            raise NeedsOneBlock(x.place, "the checks that it repeats need all its threads")
        declarations = instructions(program.body, "declare")
        # Each launch would take more of the arena.
        in_arena = [x for x in off_the_stack(declarations) if not x.capacity]
        for x in (x for x in declarations if x.memory in in_arena):
            raise NeedsOneBlock(x.place, f"the length of '{x.memory.name}' depends on the data")
        return _Splitter(simplify(program)).split()
    except NeedsOneBlock as reason:
        return replace(program, one_block=str(reason))


def phases_of(statements: Sequence[Statement]) -> list[list[Statement]]:
    """The statements of each phase. A kernel that has not been split has only one."""
    tests = {x.result for x in instructions(statements, "is_phase")}
    branches = [x for x in walk(statements) if isinstance(x, If) and x.condition in tests]
    return [x.then.statements for x in branches] or [[*statements]]


class _Splitter(Builder):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self._program, self._tables = program, constant_tables(program.body)
        team_size = "row_size" if instructions(program.body, "begin_long_rows") else "team_size"
        self._counts, self._keeper = CertainCounts(program), Keeper(self._tables, team_size)
        self._arguments = {name: value for value, name in self._counts.arguments.items()}

    def split(self) -> Program:
        body = self._program.body
        self.statements = [*itertools.takewhile(self._is_repeatable, body)]
        rest, number = body[len(self.statements) :], Value(INT64, "phase")
        self.place = waits_in(rest)[0].place
        with self.block() as one_phase:
            count = self._select(rest, number)
            self.emit("end_phase")
        span = Range(number, self.compute("first_phase"), self.compute("phase_limit"))
        loop = Loop(one_phase, self.place, span)
        body = simplified([*self.statements, *self._keeper.declarations.statements, loop])
        if kept_words(body) > MOST_KEPT:
            raise NeedsOneBlock(
                self.place, f"over {MOST_KEPT} numbers must be kept across barriers"
            )
        return replace(self._program, body=body, phases=joined("max", [1, count]))

    def _select(self, statements: Sequence[Statement], number: Value) -> Work:
        """Runs their phase with this number, if they have one, and gives their count of phases."""
        count: Work = 0
        for part in self._keeper.parts(statements):
            own = self.compute("-", number, self._value_of(count))
            if not waits_in(part):
                count = joined("+", [count, self._select_phase(part, own)])
            elif isinstance(frame := part[0], If | Loop):
                count = joined("+", [count, self._select_inside(frame, own)])
        return count

    def _select_phase(self, statements: Sequence[Statement], number: Value) -> Work:
        own, taken, made = list[Statement](), list[Value](), set[object]()
        for x in statements:
            used = [y for inner in walk([x]) for y in operands_of(inner)]
            is_free = made.isdisjoint(
                [*used, *arrays_in([x])]
            ) and self._keeper.homes.keys().isdisjoint(used)
            if is_free and self._is_repeatable(x) and not _needs_rows_of(own, x):
                self.statements.append(x)
            else:
                own.append(x)
                taken += [y for y in used if y not in made]
                made |= {*results_of(x), *targets([x], Memory, "declare")}
        if own:
            results = [y for x in own for y in results_of(x)]
            own = [*self._keeper.loads(taken, self.place), *own]
            own += self._keeper.stores(results, results, self.place)
            self.statements.append(If(self.compute("is_phase", number), Block(own), Block([])))
        return int(bool(own))

    def _select_inside(self, frame: If | Loop, number: Value) -> Work:
        """What it depends on may be kept, and is then valid only while its own phases run."""
        with self.block() as inside:
            self.statements += self._keeper.loads(operands_of(frame), self.place)
            if isinstance(frame, If):
                count = self._select_side(frame, number)
            else:
                count = self._select_step(frame, number)
        ends = self.compute(">=", number, _ZERO), self.compute("<", number, self._value_of(count))
        self.statements.append(If(self.compute("&", *ends), inside, Block([])))
        return count

    def _select_side(self, branch: If, number: Value) -> Work:
        # A phase may load the condition again, and then has a copy of its own.
        condition = Value(BOOL)
        self.statements.append(
            Instruction("cast", (branch.condition,), condition, None, self.place)
        )
        with self.block() as then:
            first = self._select(branch.then.statements, number)
        with self.block() as otherwise:
            second = self._select(branch.otherwise.statements, number)
        self.statements.append(If(condition, then, otherwise))
        first = joined("*", [self._counts.most(branch.condition), first])
        return joined("max", [first, second])

    def _select_step(self, loop: Loop, number: Value) -> Work:
        steps = self._steps(loop)
        span, within = loop.span, Value(INT64, "part")
        with self.block() as body:
            each = joined("max", [1, self._select(loop.body.statements, within)])
        start, stop = self.cast(span.start, INT64), self.cast(span.stop, INT64)
        step, part = (self.compute(x, number, self._value_of(each)) for x in "/%")
        counter = self.compute("+", start, step)
        with self.only_if(self.compute("<", counter, stop)):
            last = self.compute("-", stop, _ONE)
            # The minimum changes nothing, but lets a grid be sized by the counter's limit.
            counter = self.compute("min", counter, last)
            if span.is_backwards:
                counter = self.compute("-", last, step)
            for value, result in ((counter, span.counter), (part, within)):
                self.statements.append(Instruction("cast", (value,), result, None, loop.place))
            self.statements += body.statements
        return joined("*", [steps, each])

    def _steps(self, loop: Loop) -> Work:
        if loop.kind is not LoopKind.SERIAL:
            raise NeedsOneBlock(loop.place, "a parallel loop has a barrier inside it")
        if not loop.range:
            raise NeedsOneBlock(loop.place, _UNCOUNTED)
        with contextlib.suppress(Unbounded):
            steps = self._counts.of(loop.range)
            is_few = isinstance(steps, int) and steps <= _MOST_SPARE_STEPS
            if is_few or self._keeper.homes.keys().isdisjoint(operands_of(loop)):
                return steps
        raise NeedsOneBlock(loop.place, "the data decide the count of a loop round a barrier")

    def _value_of(self, count: Work) -> Value:
        if isinstance(count, int):
            return constant(count, INT64)
        if isinstance(count, str) or count[0] == "shape":
            return self.cast(self._arguments[count], INT64)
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
        if x.operation in ("declare", "reserve") and x.memory not in self._tables:
            return always_lasts(x.memory)
        is_arithmetic = OPS[x.operation].effects is Effect.NONE
        return is_arithmetic or x.operation in _HARMLESS or x.target in self._tables


def _needs_rows_of(earlier: Sequence[Statement], statement: Statement) -> bool:
    """Whether it asks about a row's team that only the earlier statements have."""
    return bool(instructions([statement], *ROW_QUERIES) and instructions(earlier, "begin_rows"))
