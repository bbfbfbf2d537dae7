"""Drops the lengths that served only for proofs, so that the kernel need not be given them."""

from __future__ import annotations

from dataclasses import replace

from ..._dtypes import INT64
from ..ir import Program, Role, Statement, constant, instructions, replaced
from ..passes.pruning import pruned


def drop_lengths(program: Program) -> Program:
    """Those of the indices that are not checked."""

    def dropped(statements: list[Statement]) -> list[Statement]:
        unchecked = [x for x in instructions(statements, "index", "offset") if x.target is None]
        plain = {x: [replace(x, operation="cast", operands=x.operands[:1])] for x in unchecked}
        return replaced(statements, plain)

    return program.rewritten(dropped)


def drop_sizes(program: Program) -> Program:
    """Those of the arguments. One is needed only to give threads sums of their own."""

    def dropped(statements: list[Statement]) -> list[Statement]:
        plain = {
            x: [replace(x, operands=(constant(0, INT64),))]
            for x in instructions(statements, "declare")
            if not (x.memory.role is Role.LOCAL or x.memory.has_private_sums or x.memory.adds_to)
        }
        return pruned(replaced(statements, plain))

    return program.rewritten(dropped)
