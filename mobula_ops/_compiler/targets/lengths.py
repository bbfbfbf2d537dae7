"""Drops the lengths that served only for proofs, so that the kernel need not be given them."""

from __future__ import annotations

from dataclasses import replace

from ..._dtypes import INT64
from ..ir import Program, Role, Statement, constant, instructions, replaced


def drop_lengths(program: Program) -> Program:
    return program.rewritten(_without_lengths)


def _without_lengths(statements: list[Statement]) -> list[Statement]:
    plain = {
        x: [replace(x, operation="cast", operands=x.operands[:1])]
        for x in instructions(statements, "index", "offset")
        if x.target is None
    }
    for declaration in instructions(statements, "declare"):
        # An argument's size is needed only to give threads sums of their own.
        if not (declaration.memory.role is Role.LOCAL or declaration.memory.has_private_sums):
            plain[declaration] = [replace(declaration, operands=(constant(0, INT64),))]
    return replaced(statements, plain)
