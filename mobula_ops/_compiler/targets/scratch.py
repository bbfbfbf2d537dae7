"""Puts a GPU thread's tapes and large local arrays in scratch arrays, whose lengths the plan knows.

Element k of all the threads' copies lies side by side, so a warp's accesses coalesce. An array
whose length depends on the data is left to the arena of mobula/gradient/storage.h.
"""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..._dtypes import INT64
from ..._source.work import Work
from ..analysis.capacities import Capacities
from ..analysis.counts import CertainCounts, Counts, Unbounded, joined
from ..analysis.work import BLOCK, widest_loop
from ..building import Builder
from ..ir import (
    Capacity,
    If,
    Instruction,
    Loop,
    LoopKind,
    Memory,
    Message,
    Program,
    Role,
    Statement,
    Value,
    definitions_in,
    instructions,
    replaced,
)
from ..passes.simplifying import simplify
from ..request import THREADS
from .stack import off_the_stack

# About as many threads as a large GPU runs at once.
_MOST_THREADS = 1 << 18
# Fewer threads work, if their arrays would take more than both of these allow.
_BYTES_ALLOWED, _TIMES_THE_ARGUMENTS = 256 << 20, 2
_TOO_SMALL = Message(("the toolkit has planned too little scratch memory. Please report that",))


def find_capacities(program: Program) -> Program:
    """Notes one on each array that is off the stack, if the arguments set a limit to its length."""
    statements = [*program.checks, *program.body]
    arrays = off_the_stack(instructions(statements, "declare"))
    if not arrays or program.is_forward or program.depends_on_team:
        return program
    sizes, capacities = collections.defaultdict(list), Capacities(program)
    for x in instructions(statements, "declare", "reserve"):
        sizes[x.memory].append(x.operands[0])
    new = {x: replace(x, capacity=capacities.of(sizes[x])) for x in arrays}
    changes = {
        x: [replace(x, target=new[x.memory])] for x in instructions(statements) if x.target in new
    }
    return program.rewritten(lambda statements: replaced(statements, changes))


def use_scratch(program: Program) -> Program:
    declarations = instructions([*program.checks, *program.body], "declare")
    if not any(x.memory.capacity for x in declarations):
        return program
    return simplify(_Planner(program).rewritten())


class _Owners(NamedTuple):
    """Those who have a copy of an array."""

    # The operation that gives each its number.
    number: str = "thread"
    # The most that there can be, if they are not the whole team.
    most: Work | None = None


class _Scratch(NamedTuple):
    memory: Memory
    size: Value
    # The distance between an owner's elements, unless that is the team's size.
    stride: Value | None


class _Planner:
    def __init__(self, program: Program) -> None:
        self._program, self._counts = program, CertainCounts(program)
        self._definitions = definitions_in([*program.checks, *program.body])
        # The versions of a loop never run at once, so their arrays can be one.
        self._arrays: dict[tuple[Capacity, _Owners], _Scratch] = {}

    def rewritten(self) -> Program:
        program = self._program.rewritten(self._with_scratch)
        planned: dict[str, Work] = {THREADS: self._threads()}
        numbers = [*program.numbers, Value(INT64, THREADS)]
        for (capacity, owners), (memory, size, stride) in self._arrays.items():
            copies = _copies(owners, THREADS)
            planned[size.name] = joined(
                "+", [capacity.shared, joined("*", [capacity.each, copies])]
            )
            planned |= {memory.name: size.name} | ({stride.name: copies} if stride else {})
            numbers += filter(None, (size, stride))
        return replace(program, numbers=(*numbers,), planned=planned)

    def _threads(self) -> Work:
        if self._program.is_serial:
            return 1
        most = joined("min", [_MOST_THREADS, widest_loop(self._program) or _MOST_THREADS])
        needed = [
            joined("*", [capacity.each, _copies(owners, most), x.memory.dtype.numpy.itemsize])
            for (capacity, owners), x in self._arrays.items()
        ]
        given = joined("*", [_TIMES_THE_ARGUMENTS, joined("+", [0, *self._bytes_of_arguments()])])
        allowed = joined("*", [most, joined("max", [_BYTES_ALLOWED, given])])
        threads = joined("min", [most, ("/", allowed, joined("max", [1, joined("+", needed)]))])
        blocks = joined("max", [1, ("/", joined("+", [threads, BLOCK - 1]), BLOCK)])
        return joined("*", [BLOCK, blocks])

    def _bytes_of_arguments(self) -> Iterator[Work]:
        counts = Counts(self._program)
        for x in instructions(self._program.body, "declare"):
            if x.memory.role in (Role.INPUT, Role.RESULT):
                with contextlib.suppress(Unbounded):
                    yield joined("*", [x.memory.dtype.numpy.itemsize, counts.most(x.operands[0])])

    def _with_scratch(self, statements: list[Statement]) -> list[Statement]:
        places = {x: (y, self._scratch(x, y)) for x, y in self._declared(statements, _Owners())}
        changes = {
            x: _in_scratch(x, *places[x.memory])
            for x in instructions(statements)
            if x.target in places
        }
        code = Builder()
        for _, (memory, size, _) in dict.fromkeys(places.values()):
            code.emit("declare", size, target=memory)
        return [*code.statements, *replaced(statements, changes)]

    def _scratch(self, local: Memory, owners: _Owners) -> _Scratch:
        name = f"mobula_scratch{len(self._arrays)}_{local.name}"
        stride = None if owners.most is None else Value(INT64, f"{name}_stride")
        new = _Scratch(
            Memory(name, local.dtype, Role.SCRATCH), Value(INT64, f"{name}_size"), stride
        )
        return self._arrays.setdefault((local.capacity, owners), new)  # type: ignore[arg-type]

    def _declared(
        self, statements: Sequence[Statement], owners: _Owners, rows: Value | None = None
    ) -> Iterator[tuple[Memory, _Owners]]:
        """If teams of threads share the rows here, `rows` is their count."""
        for x in statements:
            if isinstance(x, Instruction) and x.operation == "declare" and x.memory.capacity:
                yield x.memory, owners
            elif isinstance(x, Instruction) and x.operation == "begin_long_rows":
                rows = x.operands[1]
            elif isinstance(x, If):
                yield from self._declared(x.then.statements, self._inside(x, owners, rows), rows)
                yield from self._declared(x.otherwise.statements, owners, rows)
            elif isinstance(x, Loop):
                is_divided = x.kind is LoopKind.PARALLEL
                inner = _Owners(most=self._most(x.span.stop)) if is_divided else owners
                own_rows = x.span.stop if x.kind is LoopKind.ROWS else rows
                yield from self._declared(x.body.statements, inner, own_rows)

    def _inside(self, branch: If, owners: _Owners, rows: Value | None) -> _Owners:
        """A branch may be only for the first thread of the kernel, or of each row."""
        test = self._definitions.get(branch.condition)
        if not (isinstance(test, Instruction) and test.operation == "=="):
            return owners
        number, other = self._definitions.get(test.operands[0]), test.operands[1]
        match getattr(number, "operation", ""), other.constant:
            case "thread", 0:
                return _Owners(most=1)
            case "row_member", 0 if rows:
                return _Owners("row_team", self._most(rows))
        return owners

    def _most(self, count: Value) -> Work | None:
        with contextlib.suppress(Unbounded):
            return self._counts.most(count)
        return None


def _copies(owners: _Owners, threads: Work) -> Work:
    return threads if owners.most is None else joined("min", [threads, owners.most])


def _in_scratch(old: Instruction, owners: _Owners, scratch: _Scratch) -> list[Statement]:
    code = Builder()
    code.place = old.place
    stride = scratch.stride or code.cast(code.compute("team_size"), INT64)

    def position(index: Value) -> Value:
        own = code.cast(code.compute(owners.number), INT64)
        return code.compute("+", code.compute("*", index, stride), own)

    if old.operation not in ("declare", "reserve"):
        operands = position(old.operands[0]), *old.operands[1:]
        return [*code.statements, replace(old, operands=operands, target=scratch.memory)]
    (size,) = old.operands
    if size.constant != 0:
        with code.only_if(code.compute(">", code.compute("*", size, stride), scratch.size)):
            code.emit("fail", target=_TOO_SMALL)
    if old.operation == "declare" and old.memory.is_zeroed:
        code.fill_with_zeros(scratch.memory, size, position)
    return code.statements
