"""Decides how a derivative makes its sums: in private copies, and in any order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..analysis.dependence import Dependence
from ..ir import (
    If,
    Loop,
    Memory,
    Program,
    Role,
    Statement,
    Value,
    instructions,
    operands_of,
    replaced,
    results_of,
    targets,
    walk,
)
from ..ops import ADDITIONS, READS, TEAM_JOINS, WRITES


def use_private_sums(program: Program) -> Program:
    """Gives them to each result that is only added to, in place of atomics, as a gradient has."""
    others = targets(program.body, Memory, *({*READS, *WRITES} - {"add", "atomic_add"}))
    atomic = targets(program.body, Memory, "atomic_add")
    shared = {
        x: replace(x, is_shared=True) for x in atomic if x.role is Role.RESULT and x not in others
    }
    changes = {
        x: [replace(x, operation=x.operation.removeprefix("atomic_"), target=shared[x.memory])]
        for x in instructions(program.body)
        if x.target in shared
    }
    return replace(program, body=replaced(program.body, changes))


def reorder_sums(program: Program) -> Program:
    """Makes each loop run forwards whose order matters only to its sums."""
    dependence = Dependence(program)
    reordered = {}
    for loop in walk(program.body):
        if not (isinstance(loop, Loop) and loop.range and _has_only_sums(loop)):
            continue
        if instructions([loop], "barrier", *TEAM_JOINS):
            continue
        if _only_adds_outside(loop) or dependence.has_separate_iterations(loop):
            reordered[loop] = [replace(loop, range=loop.range._replace(is_backwards=False))]
    return replace(program, body=replaced(program.body, reordered))


def _only_adds_outside(loop: Loop) -> bool:
    """Whether all that it does with any outer array is either to load from it or to add to it."""
    own, written = targets([loop], Memory, "declare"), targets([loop], Memory, *WRITES)
    accesses = (x for x in instructions([loop], *READS, *WRITES) if x.memory not in own)
    return all(x.operation in ADDITIONS or x.memory not in written for x in accesses)


def _has_only_sums(loop: Loop) -> bool:
    """Whether each iteration does nothing with each carried value but add to it, with `sum`."""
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
