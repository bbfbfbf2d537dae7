"""Rewrites a loop's maxima and minima into an array, so that their derivatives need no order.

`y[k] = max(y[k], v)` becomes three copies of its loop. The first finds each element's final value,
the *top*. The second counts the values that equal it, the *winners*. The third is the author's own,
in which each winner adds a zero to the top. That zero has the winner's derivative over the count.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..._dtypes import INT64
from ..analysis.teams import thread_query
from ..analysis.updates import Updates
from ..ir import (
    Instruction,
    Loop,
    LoopKind,
    Memory,
    Program,
    Range,
    Role,
    Statement,
    Value,
    blocks_of,
    constant,
    instructions,
    replaced,
    targets,
)
from ..ops import EXTREMES, JOINS, READS, WRITES
from ..request import WINNERS_ARRAYS, Refusal
from .copying import Copier
from .derivatives import Term
from .simplifying import simplified
from .updates import meeting_updates, with_updates

# The reader writes atomic_max and atomic_min as a load, one of these, and a store.
_ATOMIC = {"tied_max": "max", "tied_min": "min"}


def lower_atomic_extremes(program: Program) -> Program:
    """passes/updates.py will make them atomic again wherever they may meet."""
    found = instructions(program.body, *_ATOMIC)
    if found and thread_query(program.body):
        reason = "it uses atomic_max or atomic_min, and divides its work by hand"
        raise Refusal(found[0].place, reason)
    changes = {x: [replace(x, operation=_ATOMIC[x.operation])] for x in found}
    return replace(program, body=replaced(program.body, changes))


def share_between_winners(program: Program) -> Program:
    """An array for which this is not possible keeps its updates, and they run in order."""
    for memory in targets(program.body, Memory, "store"):
        if memory.dtype.is_float and not (memory.role is Role.LOCAL or memory.is_complex):
            program = _shared(program, memory) or program
    return lower_atomic_extremes(program)


def _join_of(operation: str) -> str:
    """The row of ops.EXTREMES that an update makes, if any."""
    name = JOINS[operation].operation if operation in JOINS else ""
    name = _ATOMIC.get(name, name)
    return name if name in EXTREMES else ""


def _shared(program: Program, memory: Memory) -> Program | None:
    if memory not in targets(program.body, Memory, "load"):
        return None
    updates = Updates(program.body)
    own = [x for x in updates.found if x.write.memory is memory and x.loops]
    own = [x for x in own if _join_of(x.form.operation)]
    is_atomic = any(JOINS[x.form.operation].operation in _ATOMIC for x in own)
    if not own or not (is_atomic or {x.write for x in own} & {*meeting_updates(program, updates)}):
        return None
    program = with_updates(program, updates, {x.write: x.form for x in own})
    loops = [*_loops_that_update(program.body, memory)]
    if None in loops or len({_join_of(x.form.operation) for x in own}) > 1:
        return None
    sharer = _Sharer(memory, _join_of(own[0].form.operation), loops, program.body)
    sharer.copy(program.body)
    return replace(program, body=simplified(sharer.statements))


def _loops_that_update(statements: Sequence[Statement], memory: Memory) -> Iterator[Loop | None]:
    """The outermost loops that can be run three times. None stands for an update outside those."""
    for x in statements:
        accesses = [y.operation for y in instructions([x], *READS, *WRITES) if y.target is memory]
        if not any(name in JOINS for name in accesses):
            continue
        own, read, written = (targets([x], Memory, *y) for y in (["declare"], READS, WRITES))
        is_repeatable = all(y in own or y not in read for y in written)
        if isinstance(x, Loop) and is_repeatable and all(name in JOINS for name in accesses):
            yield x
        elif isinstance(x, Instruction) or (isinstance(x, Loop) and x.is_parallel):
            yield None
        else:
            yield from (y for z in blocks_of(x) for y in _loops_that_update(z.statements, memory))


class _Sharer(Copier):
    def __init__(
        self, memory: Memory, join: str, loops: Collection[Loop | None], body: Sequence[Statement]
    ) -> None:
        super().__init__()
        self._memory, self._join, self._loops = memory, join, loops
        dtypes = memory.dtype.accumulator, INT64, INT64
        # The last says for how many winners an element's value stands, before a loop.
        self._top, self._count, self._earlier = (
            Memory(prefix + memory.name, dtype, Role.SCRATCH)
            for prefix, dtype in zip(WINNERS_ARRAYS, dtypes, strict=True)
        )
        others = [x for x in instructions(body, *WRITES) if x.target is memory]
        is_plain = all(x.operation in JOINS or _stores_constant(x) for x in others)
        # Without this, one loop runs once, and finds only constants in the array.
        self._has_earlier = not is_plain or len(loops) > 1 or any(x not in body for x in loops)
        # What the present copy of a loop does for an update, given its index and its value.
        self._action: Callable[[Value, Value], None] = self._add_share
        # The arrays that it may write to. With None, it may write to all.
        self._writable: Collection[Memory] | None = None

    def copy_instruction(self, old: Instruction) -> None:
        is_own, is_write = old.target is self._memory, old.operation in WRITES
        if is_own and old.operation in JOINS:
            index, value = map(self.new, old.operands)
            rounded = self.cast(value, self._memory.dtype)
            self._action(index, self.cast(rounded, self._top.dtype))
            return
        if not is_write or self._writable is None or old.target in self._writable:
            super().copy_instruction(old)
        if is_own and old.operation == "declare":
            self._size = self.new(old.operands[0])
            for memory in (self._top, self._count, *[self._earlier] * self._has_earlier):
                self.emit("declare", self._size, target=memory)
        elif is_own and is_write and self._has_earlier:
            # A constant has no derivative, and so takes no share.
            count = constant(not _stores_constant(old), INT64)
            self.emit("store", self.new(old.operands[0]), count, target=self._earlier)
        elif is_own and is_write:
            # If nothing else reads the array, a gradient then need not compute it.
            index, start = self.new(old.operands[0]), self.cast(old.operands[1], self._top.dtype)
            self.emit("store", index, start, target=self._top)

    def copy_loop(self, loop: Loop) -> None:
        if loop not in self._loops:
            super().copy_loop(loop)
            return
        if self._has_earlier:
            with self._each_element(loop) as k:
                self.emit("store", k, self._element(k).stop_gradient().value, target=self._top)
        self._copy_for(loop, self._find_top)
        if self._has_earlier:
            with self._each_element(loop) as k:
                self.emit("store", k, self._earlier_winners(k).value, target=self._count)
        self._copy_for(loop, self._count_winner)
        with self._each_element(loop) as k:
            self._set_to_top(k)
        super().copy_loop(loop)

    def _copy_for(self, loop: Loop, action: Callable[[Value, Value], None]) -> None:
        self._action, self._writable = action, targets([loop], Memory, "declare")
        super().copy_loop(loop)
        self._action, self._writable = self._add_share, None

    @contextlib.contextmanager
    def _each_element(self, loop: Loop) -> Iterator[Value]:
        span = Range(Value(INT64, "k"), constant(0, INT64), self._size, LoopKind.PARALLEL)
        self.place = loop.place
        with self.block() as body:
            yield span.counter
        self.statements.append(Loop(body, loop.place, span))

    def _find_top(self, index: Value, value: Value) -> None:
        fixed = self.compute("stop_gradient", value)
        self.emit(f"atomic_{self._join}", index, fixed, target=self._top)

    def _count_winner(self, index: Value, value: Value) -> None:
        with self.only_if(self._wins(index, Term(self, value)).value):
            self.emit("atomic_add", index, constant(1, INT64), target=self._count)

    def _add_share(self, index: Value, value: Value) -> None:
        with self.only_if(self._wins(index, Term(self, value)).value):
            share = Term(self, value) / self._as_float(self._load(self._count, index))
            zero = self.compute("with_gradient_of", constant(0, value.dtype), share.value)
            self.emit("atomic_add", index, zero, target=self._memory)

    def _set_to_top(self, k: Value) -> None:
        top = self._load(self._top, k)
        if self._has_earlier:
            earlier, count = self._earlier_winners(k), self._load(self._count, k)
            share = self._as_float(earlier) / self._as_float(count.max(1))
            top = top.with_gradient_of(self._element(k).scale(share))
            self.emit("store", k, count.value, target=self._earlier)
        self.emit("store", k, self.cast(top.value, self._memory.dtype), target=self._memory)

    def _earlier_winners(self, k: Value) -> Any:
        return self._load(self._earlier, k).where(self._wins(k, self._element(k)))

    def _wins(self, index: Value, value: Any) -> Any:
        top = self._load(self._top, index)
        return value.equals(top) | (value.isnan() & top.isnan())

    def _element(self, index: Value) -> Any:
        return self._as_float(self._load(self._memory, index))

    def _load(self, memory: Memory, index: Value) -> Any:
        return Term(self, self.compute("load", index, target=memory))

    def _as_float(self, term: Term) -> Any:
        return Term(self, self.cast(term.value, self._top.dtype))


def _stores_constant(write: Instruction) -> bool:
    return write.operation == "store" and write.operands[1].constant is not None
