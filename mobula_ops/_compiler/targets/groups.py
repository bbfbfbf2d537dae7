"""Maps each group to one thread, which runs the iterations of the group's calls in order."""

from __future__ import annotations

from dataclasses import replace

from ..ir import Loop, LoopKind, Program, Statement, answered, instructions, replaced, walk
from ..passes.ordering import as_serial


def map_groups(program: Program) -> Program:
    """Every value stays the same object."""
    return program.rewritten(_mapped)


def _mapped(statements: list[Statement]) -> list[Statement]:
    changes: dict[Statement, list[Statement]] = {}
    for x in walk(statements):
        if isinstance(x, Loop) and x.range and x.kind is LoopKind.GROUPS:
            changes |= as_serial([x])
            changes[x] = [replace(x, range=x.range._replace(kind=LoopKind.PARALLEL))]
    for x in instructions(statements, "member_add"):
        changes[x] = [replace(x, operation="add")]
    return answered(replaced(statements, changes), "leads_group", True)
