"""Finds the local arrays that are tables of constants."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import (
    Instruction,
    Memory,
    Role,
    Statement,
    Value,
    blocks_of,
    constant,
    instructions,
    walk,
)


def constant_tables(body: Sequence[Statement]) -> dict[Memory, list[Value]]:
    """The elements of each array that is filled with constants and afterwards only read."""
    blocks = [body, *(block.statements for x in walk(body) for block in blocks_of(x))]
    block_of = {statement: k for k, block in enumerate(blocks) for statement in block}
    uses: dict[Memory, list[Instruction]] = {}
    for x in instructions(body):
        if isinstance(x.target, Memory) and x.target.role is Role.LOCAL:
            uses.setdefault(x.target, []).append(x)
    tables = {}
    for memory, (declaration, *accesses) in uses.items():
        while accesses and accesses[-1].operation == "load":
            accesses.pop()
        size = declaration.operands[0].constant
        if size and all(_fills(x, size) and block_of[x] == block_of[declaration] for x in accesses):
            given = {x.operands[0].constant: x.operands[1] for x in accesses}
            tables[memory] = [given.get(k, constant(0, memory.dtype)) for k in range(size)]
    return tables


def _fills(access: Instruction, size: int) -> bool:
    is_constant = all(x.constant is not None for x in access.operands)
    return access.operation == "store" and is_constant and 0 <= access.operands[0].constant < size
