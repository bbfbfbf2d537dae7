"""Removes the checks that cannot fail, and moves others in front of their loops.

Many checks pass if something holds of values that are known before a loop, such as `n <= x_size`.
That loop then gets two versions. The quick one lacks those checks, and runs if the condition holds.
The careful one keeps them, so it raises an error only if an access would really stray.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..analysis.premises import Knowledge
from ..analysis.ranges import NEVER, Ranges, at_least_zero
from ..ir import (
    Block,
    Check,
    If,
    Instruction,
    Loop,
    LoopKind,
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
from ..ops import TEAM_JOINS
from ..passes.counting import hoist_integers
from ..passes.simplifying import simplified
from .conditions import ConditionWriter
from .gathers import can_wait, with_checks_after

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


class _Context(NamedTuple):
    # The checks that cannot fail here.
    settled: frozenset[Instruction]
    in_scope: set[Value]
    # Inside one version of a loop, only an innermost loop gets versions of its own.
    is_versioned: bool = False
    in_parallel_loop: bool = False


class _Settler:
    def __init__(self, program: Program) -> None:
        self._ranges = Ranges(Knowledge(program))
        self._integers = self._ranges.integers
        checks = _checks([*program.checks, *program.body])
        self.proved = frozenset(filter(self._ranges.passes, checks))

    def block(self, statements: Sequence[Statement], around: _Context) -> list[Statement]:
        """The statements without the settled checks."""
        around, result = around._replace(in_scope=set(around.in_scope)), list[Statement]()
        for statement in statements:
            if isinstance(statement, Instruction):
                is_settled = statement in around.settled
                result.append(replace(statement, target=None) if is_settled else statement)
            elif isinstance(statement, Loop) and self._may_have_versions(statement, around):
                result += self._versions(statement, around)
            elif isinstance(statement, If | Loop):
                result += self._compound(statement, around)
            around.in_scope.update(results_of(statement))
        return result

    def _compound(
        self, old: If | Loop, around: _Context, late: Sequence[Instruction] = ()
    ) -> list[Statement]:
        """`late` are the checks that an innermost loop is to make once it has ended."""
        inside = around._replace(in_scope=around.in_scope.union(parameters_of(old)))
        if isinstance(old, Loop) and old.is_parallel:
            inside = inside._replace(in_parallel_loop=True)
        blocks = [Block(self.block(x.statements, inside), x.outputs) for x in blocks_of(old)]
        if isinstance(old, If):
            return [replace(old, then=blocks[0], otherwise=blocks[1])]
        loop = replace(old, body=blocks[0])
        if late:
            return with_checks_after(loop, late, self._integers.definitions)
        return [_in_lanes_if_unchecked(loop)]

    def _may_have_versions(self, loop: Loop, around: _Context) -> bool:
        inner_loops = _loops(loop.body.statements)
        # Threads that wait for each other must do so in the same version.
        if any(x.is_parallel for x in inner_loops) or instructions([loop], "barrier", *TEAM_JOINS):
            return False
        elements = sum(x.operands[0].constant for x in instructions([loop], "declare"))
        if self._is_short(loop) or elements > _MOST_LOCAL_ELEMENTS:
            return False
        is_small = len(instructions([loop])) <= _MOST_INSTRUCTIONS
        return not inner_loops or (is_small and not around.is_versioned)

    def _versions(self, loop: Loop, around: _Context) -> list[Statement]:
        writer = ConditionWriter(self._integers, around.in_scope, loop.place)
        checks = [x for x in _checks([loop]) if x not in around.settled]
        found = {
            x: self._ranges.condition_for(x, loop, writer.knows, around.in_scope) for x in checks
        }
        conditions = {check: condition for check, condition in found.items() if condition != NEVER}
        settled = around.settled.union(conditions)
        late = _gathers(loop, settled, around.in_scope)
        for check in late:
            conditions[check] = at_least_zero(self._integers.of(check.operands[1]) - 1)
        # A check costs little outside the innermost loops, or beside a division.
        saved = {*instructions(_innermost(loop))} - {*instructions([loop], "/", "%")}
        if saved.isdisjoint(conditions) or (around.is_versioned and len(conditions) < len(checks)):
            return self._compound(loop, around)
        choice = "inner_needs_no_checks" if around.in_parallel_loop else "needs_no_checks"
        holds = writer.compute(choice, writer.all_of(conditions.values()))
        results = results_of(loop)
        quick = self._compound(loop, around._replace(settled=settled, is_versioned=True), late)
        if _loops(loop.body.statements) and not self._is_rectangular(loop, checks, writer):
            careful = self._compound(loop, around._replace(is_versioned=True))
        else:
            careful = _without(loop, around.settled)
        # The two share their values, until `simplified` copies them.
        branch = If(holds, Block(quick, results), Block(careful, results), results)
        return [*writer.statements, branch]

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


def _gathers(
    loop: Loop, settled: Collection[Instruction], in_scope: Collection[Value]
) -> list[Instruction]:
    """The checks that are left in a loop, if they can all wait until it has ended."""
    left = [x for x in _checks([loop]) if x not in settled]
    lengths = [x.operands[-1] for x in left]
    are_known = all(x in in_scope or x.constant for x in lengths)
    return left if are_known and can_wait(left, loop) else []


def _innermost(loop: Loop) -> list[Loop]:
    return [x for x in _loops([loop]) if not _loops(x.body.statements)]


def _loops(statements: Sequence[Statement]) -> list[Loop]:
    return [x for x in walk(statements) if isinstance(x, Loop)]


def _checks(statements: Sequence[Statement]) -> list[Instruction]:
    return [x for x in instructions(statements) if isinstance(x.target, Check)]


def _without(loop: Loop, settled: Collection[Instruction]) -> list[Statement]:
    (plain,) = replaced([loop], {x: [replace(x, target=None)] for x in settled})
    return replaced([plain], {x: [_in_lanes_if_unchecked(x)] for x in _loops([plain])})


def _in_lanes_if_unchecked(loop: Loop) -> Loop:
    """An error cannot leave a loop whose iterations share a vector."""
    if loop.range and loop.kind is LoopKind.VECTOR and _checks([loop]):
        return replace(loop, range=loop.range._replace(kind=LoopKind.SERIAL))
    return loop
