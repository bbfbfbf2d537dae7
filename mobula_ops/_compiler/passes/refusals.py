"""Refuses a kernel whose results need something that cannot be worked out.

This comes after the last simplification, so that it does not matter what unused code does.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ..ir import Instruction, Memory, Program, Statement, blocks_of
from ..request import Refusal


def refuse_unknowns(program: Program) -> Program:
    _refuse([*program.checks, *program.body], ())
    return program


def _refuse(statements: Sequence[Statement], outer: Collection[Memory]) -> None:
    """`outer` has the memories that enclosing blocks have declared."""
    declared = {*outer}
    for statement in statements:
        if not isinstance(statement, Instruction):
            for block in blocks_of(statement):
                _refuse(block.statements, declared)
        elif isinstance(target := statement.target, str):
            raise Refusal(statement.place, target)
        elif statement.operation == "declare":
            declared.add(statement.memory)
        elif isinstance(target, Memory) and target not in declared:
            raise Refusal(statement.place, f"'{target.name}' is used outside its own block")
