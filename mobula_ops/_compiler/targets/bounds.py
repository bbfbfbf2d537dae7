"""Removes the checks that cannot fail, and moves others in front of their loops.

Many checks pass if something holds of values that are known before a loop, such as `n <= x_size`.
That loop then gets two versions. The quick one lacks those checks, and runs if the condition holds.
The careful one keeps them, so it raises an error only if an access would really stray.

A loop's mark for SIMD lanes is such a check too. Only the quick version keeps it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..analysis.premises import Knowledge
from ..analysis.ranges import NEVER, Condition, Ranges
from ..ir import (
    Block,
    Check,
    If,
    Instruction,
    Loop,
    Program,
    Statement,
    Value,
    blocks_of,
    instructions,
    parameters_of,
    replaced,
    results_of,
    walk,
)
from ..ops import LANE_MARKS, TEAM_JOINS
from ..passes.counting import hoist_integers
from ..passes.simplifying import simplified
from .conditions import ConditionWriter
from .lanes.marks import marked_loops, marks_of, tests_a_count

# A loop with so few iterations makes its checks as quickly as it could test a condition.
_FEW_ITERATIONS = 4
# A larger loop would take long to compile twice. The loops inside it get versions instead.
_MOST_INSTRUCTIONS = 200
# Each version has its own local arrays, and the stack must hold them.
_MOST_LOCAL_ELEMENTS = 256


def settle_checks(program: Program) -> Program:
    if not _checks([*program.checks, *program.body]):
        return program
    program = hoist_integers(program)
    settler = _Settler(program)
    start = _Context(settler.proved, {*program.numbers})
    return program.rewritten(lambda body: simplified(settler.block(body, start)))


def drop_proved_checks(program: Program) -> Program:
    """The same without versions, which would let threads wait at different barriers."""
    return replace(program, body=_without(program.body, _Context(_Settler(program).proved, set())))


class _Context(NamedTuple):
    # The checks that cannot fail here.
    settled: frozenset[Instruction]
    in_scope: set[Value]
    # Inside one version of a loop, only an innermost loop gets versions of its own.
    is_versioned: bool = False
    in_parallel_loop: bool = False
    # The marks whose tests have failed here.
    dropped: frozenset[Instruction] = frozenset()


class _Settler:
    def __init__(self, program: Program) -> None:
        self._ranges = Ranges(Knowledge(program))
        self._integers = self._ranges.integers
        checks = _checks([*program.checks, *program.body])
        self.proved = frozenset(
            x for x in checks if x.operation not in LANE_MARKS and self._ranges.passes(x)
        )

    def block(self, statements: Sequence[Statement], around: _Context) -> list[Statement]:
        """The statements without the settled checks."""
        around, result = around._replace(in_scope=set(around.in_scope)), list[Statement]()
        for statement in statements:
            if isinstance(statement, Instruction):
                result += _without([statement], around)
            elif isinstance(statement, Loop) and {*marks_of(statement)} - around.dropped:
                result += self._marked(statement, around)
            elif isinstance(statement, Loop) and self._may_have_versions(statement, around):
                result += self._versions(statement, around)
            elif isinstance(statement, If | Loop):
                result += self._compound(statement, around)
            around.in_scope.update(results_of(statement))
        return result

    def _compound(self, old: If | Loop, around: _Context) -> list[Statement]:
        inside = around._replace(in_scope=around.in_scope.union(parameters_of(old)))
        if isinstance(old, Loop) and old.is_parallel:
            inside = inside._replace(in_parallel_loop=True)
        blocks = [Block(self.block(x.statements, inside), x.outputs) for x in blocks_of(old)]
        if isinstance(old, If):
            return [replace(old, then=blocks[0], otherwise=blocks[1])]
        return [replace(old, body=blocks[0])]

    def _may_have_versions(self, loop: Loop, around: _Context) -> bool:
        inner_loops = _loops(loop.body.statements)
        # Threads that wait for each other must do so in the same version.
        if any(x.is_parallel for x in inner_loops) or instructions([loop], "barrier", *TEAM_JOINS):
            return False
        elements = sum(x.operands[0].constant or 0 for x in instructions([loop], "declare"))
        if self._is_short(loop) or elements > _MOST_LOCAL_ELEMENTS:
            return False
        # Few calls run the careful version of a loop in lanes, and branches compile slowly.
        if around.dropped and any(isinstance(x, If) for x in walk([loop])):
            return False
        is_small = len(instructions([loop])) <= _MOST_INSTRUCTIONS
        return not inner_loops or (is_small and not around.is_versioned)

    def _versions(self, loop: Loop, around: _Context) -> list[Statement]:
        writer = ConditionWriter(self._integers, around.in_scope, loop.place)
        checks = [x for x in _checks([loop]) if x not in around.settled | around.dropped]
        conditions = self._conditions(loop, checks, writer, around)
        # A check costs little outside the innermost loops, or beside a division.
        saved = {*instructions(_innermost(loop))} - {*instructions([loop], "/", "%")}
        if saved.isdisjoint(conditions) or (around.is_versioned and len(conditions) < len(checks)):
            return self._compound(loop, around)
        marks = {x for x in checks if x.operation in LANE_MARKS}
        is_exact = not _loops(loop.body.statements) or self._is_rectangular(loop, checks, writer)
        unsettled = {*checks} - conditions.keys()
        # If the test may fail in an ordinary call, the careful version must keep its lanes.
        keeps_marks = bool(marks and (unsettled or not is_exact))
        keeps_marks |= len(marks) > 1 and any(map(tests_a_count, marks))
        if keeps_marks and not _is_worth_lanes_twice(loop, unsettled):
            return self._compound(loop, around)
        settled = around.settled.union(conditions)
        quick = self._compound(loop, around._replace(settled=settled, is_versioned=True))
        failed = around._replace(dropped=around.dropped | (set() if keeps_marks else marks))
        if is_exact and not (keeps_marks or any(map(tests_a_count, marks))):
            careful = _without([loop], failed)
        else:
            careful = self._compound(loop, failed._replace(is_versioned=True))
        return _either(loop, writer, conditions.values(), quick, careful, around)

    def _marked(self, loop: Loop, around: _Context) -> list[Statement]:
        """The version in lanes has no others inside it, since a check costs little there."""
        mark, *_ = (x for x in marks_of(loop) if x not in around.dropped)
        others = {*instructions([loop], *LANE_MARKS)} - {mark}
        if mark in around.settled:
            return _without([loop], around._replace(dropped=around.dropped | others))
        writer = ConditionWriter(self._integers, around.in_scope, loop.place)
        checks = [x for x in _checks([loop]) if x not in around.settled and x not in others]
        conditions = self._conditions(loop, checks, writer, around)
        failed = around._replace(dropped=around.dropped | {mark}, is_versioned=True)
        if {*marks_of(loop)} - failed.dropped:
            careful = self._marked(loop, failed)
        elif tests_a_count(mark) and not _loops(loop.body.statements):
            careful = self._versions(loop, failed._replace(is_versioned=around.is_versioned))
        elif others - around.dropped or not self._is_rectangular(loop, checks, writer):
            careful = self._compound(loop, failed)
        else:
            careful = _without([loop], failed)
        if mark not in conditions:
            return careful
        quick = self._marked(loop, around._replace(settled=around.settled.union(conditions)))
        anywhere = around._replace(in_parallel_loop=False)
        return _either(loop, writer, conditions.values(), quick, careful, anywhere)

    def _conditions(
        self, loop: Loop, checks: Sequence[Instruction], writer: ConditionWriter, around: _Context
    ) -> dict[Instruction, Condition]:
        found = self._ranges.conditions_for(checks, loop, writer.knows, around.in_scope)
        return {check: condition for check, condition in found.items() if condition != NEVER}

    def _is_rectangular(
        self, nest: Loop, checks: Sequence[Instruction], writer: ConditionWriter
    ) -> bool:
        """Whether its condition is exact, so that only a call that fails runs the careful version.

        That is so if all the counters have fixed ranges, and nothing else varies in any check.
        """
        integers, spans = self._integers, [x.range for x in _loops([nest])]

        def unknown(values: Iterable[Value]) -> set[object]:
            symbols = {x for value in values for x in integers.modulo_64_bits(value).symbols}
            return {integers.symbols[x].meaning for x in symbols if not writer.knows(x)}

        if any(isinstance(x, If) for x in walk([nest])):
            return False
        if not all(x and not unknown([x.start, x.stop]) for x in spans):
            return False
        return unknown(y for x in checks for y in x.operands) <= {x and x.counter for x in spans}

    def _is_short(self, loop: Loop) -> bool:
        integers, span = self._integers, loop.range
        count = span and integers.of(span.stop) - integers.of(span.start)
        return count is not None and integers.interval(count).highest <= _FEW_ITERATIONS


def _either(
    loop: Loop,
    writer: ConditionWriter,
    conditions: Iterable[Condition],
    quick: list[Statement],
    careful: list[Statement],
    around: _Context,
) -> list[Statement]:
    choice = "inner_needs_no_checks" if around.in_parallel_loop else "needs_no_checks"
    holds, results = writer.compute(choice, writer.all_of(conditions)), results_of(loop)
    # The two share their values, until `simplified` copies them.
    return [*writer.statements, If(holds, Block(quick, results), Block(careful, results), results)]


def _is_worth_lanes_twice(nest: Loop, unsettled: set[Instruction]) -> bool:
    """Whether loops in lanes lie so deep that their own tests would be frequent, and need none."""
    deep = [y for x in _loops(nest.body.statements) for y in marked_loops(x.body.statements)]
    return bool(deep) and unsettled.isdisjoint(_checks(deep))


def _innermost(loop: Loop) -> list[Loop]:
    return [x for x in _loops([loop]) if not _loops(x.body.statements)]


def _loops(statements: Sequence[Statement]) -> list[Loop]:
    return [x for x in walk(statements) if isinstance(x, Loop)]


def _checks(statements: Sequence[Statement]) -> list[Instruction]:
    return [x for x in instructions(statements) if isinstance(x.target, Check)]


def _without(statements: Sequence[Statement], around: _Context) -> list[Statement]:
    """The statements without the settled checks and the dropped marks."""
    checks = _checks(statements)
    changes = {x: [replace(x, target=None)] for x in checks if x in around.settled}
    return replaced(statements, changes | {x: [] for x in checks if x in around.dropped})
