"""Maps each group to one thread, which runs the iterations of the group's calls in order."""

from __future__ import annotations

from dataclasses import replace

from ..ir import Loop, LoopKind, Program, Statement, replaced, walk
from ..passes.reductions import inline_reductions

_KINDS = {LoopKind.GROUPS: LoopKind.PARALLEL, LoopKind.MEMBERS: LoopKind.SERIAL}


def map_groups(program: Program) -> Program:
    return inline_reductions(program).rewritten(_mapped)


def _mapped(statements: list[Statement]) -> list[Statement]:
    loops = {
        x: [replace(x, range=x.range._replace(kind=_KINDS[x.kind]))]
        for x in walk(statements)
        if isinstance(x, Loop) and x.range and x.kind in _KINDS
    }
    return replaced(statements, loops)
