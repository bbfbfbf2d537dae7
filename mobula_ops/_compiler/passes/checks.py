"""Separates a kernel's checks, such as CHECK and assert, from the rest of its work.

A GPU reports a failure late, so a derivative may run although the forward kernel has failed. Each
derivative therefore begins by making the checks itself, in loops of their own, and all other passes
see a program without any.
"""

from __future__ import annotations

from ..ir import (
    WRITES,
    Block,
    Instruction,
    Memory,
    Program,
    Role,
    Statement,
    blocks_of,
    steps,
    walk,
)
from .copying import Copier
from .counting import Counter
from .pruning import needs_of
from .simplifying import simplify
from .teams import dependence_on_team


def without_checks(program: Program) -> Program:
    return simplify(program, _WithoutChecks)


def only_checks(program: Program) -> list[Statement]:
    """The statements that make each check which depends only on the kernel's inputs and numbers."""
    if not steps(program.body, "fail"):
        return []
    program = simplify(program, _WithoutResults)
    needs = needs_of(program.body)
    unknown = {step for step in steps(program.body) if step.operation.startswith("unknown")}
    impossible = {x for x in steps(program.body, "fail") if not unknown.isdisjoint(needs(x))}
    for block in (Block(program.body), *(y for x in walk(program.body) for y in blocks_of(x))):
        block.statements[:] = [x for x in block.statements if x not in impossible]
    program = simplify(simplify(program), Counter)
    # A derivative may run on fewer threads, where a check of one thread's share could fail.
    return program.body if steps(program.body, "fail") and not dependence_on_team(program) else []


class _WithoutChecks(Copier):
    def copy_step(self, step: Instruction) -> None:
        if step.operation != "fail":
            super().copy_step(step)


class _WithoutResults(Copier):
    """Writes no result, so whatever is read back from one is unknown."""

    def copy_step(self, step: Instruction) -> None:
        is_of_result = isinstance(step.target, Memory) and step.target.role is Role.RESULT
        if is_of_result and step.operation == "load" and step.result:
            self.define(step.result, self.emit("unknown", dtype=step.result.dtype))
        elif not (is_of_result and step.operation in WRITES):
            super().copy_step(step)
