"""Lets each of a row's threads move a *pack* of neighbouring elements in one instruction.

A loop over columns gets a second version that does so, for rows that are aligned. A thread then has
whole *runs* of columns. Loops that pass anything on through memory must all give it the same ones.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...._dtypes import BOOL, INT32, INT64
from ...analysis.uniformity import Stride, Trust, Uniformity
from ...ir import (
    PACK,
    Block,
    Check,
    If,
    Instruction,
    Loop,
    LoopKind,
    Memory,
    Program,
    Range,
    Role,
    Statement,
    Value,
    Variable,
    blocks_of,
    constant,
    instructions,
    replaced,
    results_of,
    targets,
    walk,
)
from ...ops import PACK_WIDTHS, READS, WRITES
from ...passes.ahead import Ahead
from ...passes.copying import Copier
from ...passes.simplifying import simplified

_PACK_BYTES = 16
# A larger loop takes long to build when it is unrolled, and does not wait for memory.
_MOST_INSTRUCTIONS = 100
_ALWAYS = constant(True, BOOL)


class _Pack(NamedTuple):
    memory: Memory
    position: Value
    # The condition for its accesses, which is the same in all columns.
    guard: Value
    accesses: Sequence[Instruction]


def pack_columns(program: Program) -> Program:
    changes: dict[Statement, list[Statement]] = {}
    for statements in _after_each_team(program.body):
        changes |= _packed(statements)
    if not changes:
        return program
    return replace(program, body=simplified(replaced(program.body, changes)))


def _after_each_team(statements: Sequence[Statement]) -> Iterator[Sequence[Statement]]:
    """Each "begin_rows", with the rest of its block."""
    for k, x in enumerate(statements):
        if isinstance(x, Instruction) and x.operation == "begin_rows":
            yield statements[k:]
        yield from (y for block in blocks_of(x) for y in _after_each_team(block.statements))


def _packed(statements: Sequence[Statement]) -> dict[Statement, list[Statement]]:
    (begin, *_), written = instructions(statements), targets(statements, Memory, *WRITES)
    loops = [x for x in walk(statements) if isinstance(x, Loop) and x.kind is LoopKind.COLUMNS]
    shared = {x for x in written if x.role is not Role.LOCAL}
    coupled = {x for x in loops if not shared.isdisjoint(targets([x], Memory, *READS, *WRITES))}
    packs = {x: found for x in loops if (found := _packs_of(x))}
    # Without packs, a loop over runs would not coalesce.
    if not packs or not coupled <= {*packs, *_careful(statements)}:
        return {}
    widest = max(y.memory.dtype.numpy.itemsize for x in packs.values() for y in x)
    width = min(_PACK_BYTES // widest, max(PACK_WIDTHS))
    changes: dict[Statement, list[Statement]] = {
        begin: [replace(begin, operands=(begin.operands[0], constant(width, INT32)))]
    }
    for loop in loops:
        kind = LoopKind.RUNS if loop in coupled else LoopKind.COLUMNS
        single = replace(loop, range=loop.span._replace(kind=kind))
        changes[loop] = _either(single, packs[loop], width) if loop in packs else [single]
    return changes


def _careful(statements: Sequence[Statement]) -> set[Statement]:
    """Those that run only if a call's bounds cannot be proved, which is seldom."""
    tests = {x.result for x in instructions(statements, "needs_no_checks", "inner_needs_no_checks")}
    branches = (x for x in walk(statements) if isinstance(x, If) and x.condition in tests)
    return {y for x in branches for y in walk(x.otherwise.statements)}


def _packs_of(loop: Loop) -> list[_Pack]:
    """There are none, unless all the accesses that go along the columns can be packed."""
    everything, uniformity, ahead = instructions([loop]), Uniformity(loop), Ahead(loop)
    if len(everything) > _MOST_INSTRUCTIONS or any(map(_hinders, everything)):
        return []
    guards = _guards_in(loop, ahead)
    ahead.give(loop.span.counter, loop.span.start)
    accesses = [x for x in instructions([loop], *READS, *WRITES) if x.memory.role is not Role.LOCAL]
    groups, packs = collections.defaultdict(list), []
    for x in (x for x in accesses if x.operation != "column_add"):
        if uniformity.of(x.operands[0]).step:
            groups[x.memory, x.operands[0]].append(x)
    written = targets([loop], Memory, *WRITES)
    for (memory, index), own in groups.items():
        is_next = uniformity.of(index) == Stride(1, Trust.EXACT) and ahead.can_compute(index)
        is_alone = memory not in written or all(x in own for x in accesses if x.memory is memory)
        # The thread must be sure to touch all of the pack, or to change all of it.
        sure = {guards.get(x) for x in own if x.operation in WRITES or memory not in written}
        guard = _ALWAYS if _ALWAYS in sure else guards.get(own[0])
        is_sure = guard in sure and (guard is _ALWAYS or all(guards.get(x) is guard for x in own))
        if not (guard and is_sure and is_next and is_alone and all(map(_is_plain, own))):
            return []
        packs.append(_Pack(memory, index, guard, own))
    return packs


def _guards_in(loop: Loop, ahead: Ahead) -> dict[Statement, Value]:
    """The condition for each statement that runs either in all the iterations or in none."""
    guards = dict.fromkeys(loop.body.statements, _ALWAYS)
    for x in loop.body.statements:
        if isinstance(x, If) and ahead.can_compute(x.condition):
            guards |= dict.fromkeys(x.then.statements, x.condition)
    return guards


def _hinders(x: Instruction) -> bool:
    """A pack is loaded before any check, and each of its columns would get its own local arrays."""
    return isinstance(x.target, Check) or x.operation in ("fail", "declare")


def _is_plain(access: Instruction) -> bool:
    is_float_sum = access.operation in ("add", "take") and access.memory.dtype.is_float
    return not access.memory.is_shared and (access.operation in ("load", "store") or is_float_sum)


def _either(loop: Loop, packs: Sequence[_Pack], width: int) -> list[Statement]:
    code, span, zero = Ahead(loop), loop.span, constant(0, INT64)
    code.give(span.counter, span.start)
    bits = code.cast(span.stop, INT64)
    for pack in packs:
        address = code.compute("address", target=pack.memory)
        bits = code.compute("|", bits, code.compute("+", address, code.value(pack.position)))
    is_aligned = code.compute("==", code.compute("&", bits, constant(width - 1, INT64)), zero)
    holds, results = code.compute("&", code.compute("row_has_packs"), is_aligned), results_of(loop)
    packer = _Packer(packs)
    packer.pack(loop, width)
    packed = Block(packer.statements, [*map(packer.new, results)])
    return [*code.statements, If(holds, packed, Block([loop], results), results)]


class _Packer(Copier):
    def __init__(self, packs: Sequence[_Pack]) -> None:
        super().__init__()
        self._packs = packs
        # For each access, the variable that stands for its element in the current column.
        self._elements: dict[Instruction, Variable] = {}

    def pack(self, loop: Loop, width: int) -> None:
        self.place, dtype = loop.place, loop.span.counter.dtype
        count = self.compute("/", loop.span.stop, constant(width, dtype))
        span = Range(Value(dtype, "pack"), loop.span.start, count, LoopKind.COLUMNS)
        holders = [self.variable(x.dtype, y.name, x) for x, y, _ in loop.carried]
        with self.block() as body:
            first = self.compute("*", span.counter, constant(width, dtype))
            ahead = Ahead(loop)
            ahead.give(loop.span.counter, first)
            packs = [
                x._replace(position=ahead.value(x.position), guard=ahead.value(x.guard))
                for x in self._packs
            ]
            self.statements += ahead.statements
            pairs = [(x, self._loaded(x, width)) for x in packs]
            for k in range(width):
                self._elements = {x: items[k] for pack, items in pairs for x in pack.accesses}
                self.define(loop.span.counter, self.compute("+", first, constant(k, dtype)))
                self._copy_iteration(loop, holders)
            for pack, items in pairs:
                self._store(pack, items)
        self.statements.append(Loop(body, loop.place, span))
        for holder, carried in zip(holders, loop.carried, strict=True):
            self.fetch(holder, carried.result)

    def _loaded(self, pack: _Pack, width: int) -> list[Variable]:
        memory, items = pack.memory, [self.variable(pack.memory.dtype) for _ in range(width)]
        count = constant(width, INT32)
        with self.only_if(pack.guard):
            whole = self.emit("load_pack", pack.position, count, dtype=PACK, target=memory)
            whole.name = f"{memory.name}_pack"
            for k, item in enumerate(items):
                element = self.emit("of_pack", whole, constant(k, INT32), dtype=memory.dtype)
                self.write(item, element)
        return items

    def _store(self, pack: _Pack, items: Sequence[Variable]) -> None:
        if any(x.operation in WRITES for x in pack.accesses):
            with self.only_if(pack.guard):
                values = map(self.read, items)
                self.emit(f"store_pack_of_{len(items)}", pack.position, *values, target=pack.memory)

    def _copy_iteration(self, loop: Loop, holders: Sequence[Variable]) -> None:
        for holder, carried in zip(holders, loop.carried, strict=True):
            self.fetch(holder, carried.current)
        self.copy(loop.body.statements)
        for holder, output in zip(holders, loop.body.outputs, strict=True):
            self.put(holder, output)

    def copy_instruction(self, old: Instruction) -> None:
        if not (element := self._elements.get(old)):
            super().copy_instruction(old)
        elif old.result:
            self.define(old.result, self.read(element))
            if old.operation == "take":
                self.write(element, constant(0, element.dtype))
        else:
            value = self.new(old.operands[1])
            if old.operation == "add":
                value = self.compute("+", self.cast(self.read(element), value.dtype), value)
            self.write(element, self.cast(value, element.dtype))
