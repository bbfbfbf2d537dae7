"""Finds the loops whose passes may run in any order, because they only add to sums."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ..ir import (
    READS,
    WRITES,
    If,
    Instruction,
    Loop,
    Memory,
    Program,
    Role,
    Statement,
    Value,
    operands_of,
    results_of,
    steps,
    targets,
    walk,
)
from .sharing import Sharing


def free_order(program: Program) -> None:
    """Makes such loops run forwards, and marks those whose sums may be kept in vectors."""
    sharing, logged = Sharing(program), targets(program.body, "undo")
    for loop in walk(program.body):
        if not (isinstance(loop, Loop) and loop.range and _has_only_sums(loop)):
            continue
        if steps([loop], "push", "pop", "undo", "barrier"):
            continue
        if all(map(_is_input, steps([loop], *READS))):
            loop.range = loop.range._replace(is_backwards=False)
        if loop.carried and _is_plain(loop, logged) and sharing.has_separate_passes(loop):
            loop.range = loop.range._replace(is_backwards=False, is_independent=True)


def _is_plain(loop: Loop, logged: Collection[Memory]) -> bool:
    """Whether a loop is one that a compiler can vectorise, if it is told that it may."""
    inside = [*walk(loop.body.statements)]
    return not (
        (loop.range and loop.range.is_parallel)
        or any(isinstance(statement, Loop) for statement in inside)
        or steps([loop], "declare", "atomic_add")
        or any(x.is_shared for x in targets([loop], "take"))
        or any(memory in logged for memory in targets([loop], *WRITES))
    )


def _is_input(step: Instruction) -> bool:
    return step.operation == "load" and step.target.role is Role.INPUT


def _has_only_sums(loop: Loop) -> bool:
    """Whether each pass does nothing with each carried value but add to it, with `sum`."""
    return all(_is_sum(loop, k) for k in range(len(loop.carried)))


def _is_sum(loop: Loop, k: int) -> bool:
    # Each of these is the carried value plus some terms that do not depend on it.
    totals: set[Value] = {loop.carried[k].current}
    if not _follow(loop.body.statements, totals):
        return False
    return [x in totals for x in loop.body.outputs] == [j == k for j in range(len(loop.carried))]


def _follow(statements: Sequence[Statement], totals: set[Value]) -> bool:
    for statement in statements:
        if isinstance(statement, If):
            sides = statement.then, statement.otherwise
            if not all(_follow(side.statements, totals) for side in sides):
                return False
            for result, a, b in zip(statement.results, *(x.outputs for x in sides), strict=True):
                if (a in totals) != (b in totals):
                    return False
                totals.update([result] if a in totals else [])
            continue
        uses = sum(x in totals for inner in walk([statement]) for x in operands_of(inner))
        if uses:
            expected = {"sum": 1, "select": 2}.get(getattr(statement, "operation", ""))
            if uses != expected:
                return False
            totals.update(results_of(statement))
    return True
