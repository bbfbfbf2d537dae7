"""Takes values through a GPU's barriers in *kept* arrays, which last from one launch to the next.

launches.py then has only to decide which statements each launch runs.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from ..._dtypes import INT32, INT64
from ..building import Builder
from ..ir import (
    Block,
    If,
    Instruction,
    Memory,
    Role,
    Statement,
    Value,
    constant,
    instructions,
    results_of,
)
from ..ops import TEAM_JOINS
from ..request import Place
from .joins import IDENTITIES

_ZERO, _ONE = constant(0, INT64), constant(1, INT64)
# The most numbers that each thread may keep.
MOST_KEPT = 64


class NeedsOneBlock(Exception):
    def __init__(self, place: Place, reason: str) -> None:
        super().__init__(f"at line {place.line}, {reason}")


class Keeper:
    """Rewrites a block's statements, so that only arrays take anything through a barrier."""

    def __init__(self, tables: Iterable[Memory], team_size: str) -> None:
        """`team_size` is the operation that says how many threads take part in a join."""
        self._tables, self._team_size = {*tables}, team_size
        self.declarations = Builder()
        # The kept array of each value that a phase makes. Any that is never loaded is pruned.
        self.homes: dict[Value, Memory] = {}

    def parts(self, statements: Sequence[Statement]) -> list[list[Statement]]:
        """Each statement that is or has a barrier, and each run of the others."""
        parts = _parts([y for x in statements for y in self._without_results(x)])
        users = collections.Counter(y for part in parts for y in arrays_in(part))
        own = (x for part in parts for x in part if isinstance(x, Instruction))
        lasting = {x for x in own if x.operation == "declare" and users[x.memory] > 1}
        return [
            [y for x in part for y in (self._kept(x) if x in lasting else [x])] for part in parts
        ]

    def loads(self, values: Iterable[Value], place: Place) -> list[Statement]:
        """They define those of the values again that are kept."""
        kept = (x for x in dict.fromkeys(values) if x in self.homes)
        return [Instruction("load", (_ZERO,), x, self.homes[x], place) for x in kept]

    def stores(
        self, values: Iterable[Value], owners: Iterable[Value], place: Place
    ) -> list[Statement]:
        """They store each value in the home of the owner at the same position."""
        pairs = zip(values, owners, strict=True)
        return [Instruction("store", (_ZERO, x), None, self._home(y), place) for x, y in pairs]

    def _home(self, value: Value) -> Memory:
        if value not in self.homes:
            name = f"kept_{value.name or 'value'}"
            self.homes[value] = Memory(name, value.dtype, Role.LOCAL, is_zeroed=False, is_kept=True)
            self.declarations.emit("declare", _ONE, target=self.homes[value])
        return self.homes[value]

    def _without_results(self, x: Any) -> list[Statement]:
        if not (results_of(x) and (waits := waits_in([x]))):
            return [x]
        if isinstance(x, Instruction):
            return self._join(x)

        def storing(block: Block) -> Block:
            stores = self.stores(block.outputs, results_of(x), waits[0].place)
            return Block([*block.statements, *stores])

        if isinstance(x, If):
            return [If(x.condition, storing(x.then), storing(x.otherwise))]
        self.homes |= {y.current: self._home(y.result) for y in x.carried}
        first = self.stores((y.initial for y in x.carried), results_of(x), x.place)
        return [*first, replace(x, body=storing(x.body), carried=[])]

    def _join(self, join: Instruction) -> list[Statement]:
        """Each block joins its threads' values. In the next phase, it joins those of all blocks."""
        name, (own,) = join.operation.removeprefix("team_"), join.operands
        part, size = Value(own.dtype, own.name), Value(INT32)
        neutral = constant(IDENTITIES[name], own.dtype) if name in IDENTITIES else part
        return [
            replace(join, operation=f"block_{name}", result=part),
            Instruction("barrier", (), None, None, join.place),
            Instruction(self._team_size, (), size, None, join.place),
            replace(
                join,
                operation=f"grid_{name}",
                operands=(_ZERO, neutral, size),
                target=self._home(part),
            ),
        ]

    def _kept(self, declaration: Instruction) -> list[Statement]:
        """What replaces the declaration of an array that several phases use."""
        memory, (size,) = declaration.memory, declaration.operands
        if always_lasts(memory) or memory in self._tables:
            return [declaration]
        if not 0 < (size.constant or 0) <= MOST_KEPT:
            reason = f"the local array '{memory.name}' is too long to keep across a barrier"
            raise NeedsOneBlock(declaration.place, reason)
        code = Builder()
        code.place = declaration.place
        if memory.is_zeroed:
            code.fill_with_zeros(memory, size)
        # The splitter works on a copy of its own, so it may change an array.
        memory.is_kept, memory.is_zeroed = True, False
        self.declarations.statements.append(declaration)
        return code.statements


def always_lasts(memory: Memory) -> bool:
    """Whether it is an argument, or a tape that targets/scratch.py will move into one."""
    return memory.role is not Role.LOCAL or bool(memory.is_tape and memory.capacity)


def waits_in(statements: Sequence[Statement]) -> list[Instruction]:
    return instructions(statements, "barrier", *TEAM_JOINS)


def arrays_in(statements: Sequence[Statement]) -> set[Memory]:
    return {x.target for x in instructions(statements) if isinstance(x.target, Memory)}


def _parts(statements: Sequence[Statement]) -> list[list[Statement]]:
    parts: list[list[Statement]] = []
    for stands_alone, group in itertools.groupby(statements, lambda x: bool(waits_in([x]))):
        run = [*group]
        parts += [[x] for x in run] if stands_alone else [run]
    return parts
