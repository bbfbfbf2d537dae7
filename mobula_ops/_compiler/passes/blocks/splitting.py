"""Splits a thread's code wherever threads meet, and puts each piece in a loop over the threads.

What is the same for all threads stays outside those loops. A value that a later piece needs is
worked out again if it follows from the thread's indices, and is otherwise kept in an array.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ...._dtypes import INT32, INT64
from ...ir import (
    Block,
    Check,
    If,
    Instruction,
    Loop,
    LoopKind,
    Memory,
    Range,
    Role,
    Statement,
    Value,
    choice_of,
    constant,
    definitions_in,
    operands_of,
    results_of,
    walk,
)
from ...ops import BLOCK_INDEX, THREAD_INDEX, is_pure
from ...request import Refusal
from ..copying import Copier
from ..simplifying import simplified
from .launch import AXES, Launch, index, index_in, indices_of
from .lockstep import in_lockstep
from .meetings import Meetings, accesses_in
from .variance import Variance
from .warps import LANE, ONE_WARP

_ZERO, _ONE = constant(0, INT64), constant(1, INT64)


def as_loops(launch: Launch, is_forward: bool) -> list[Statement]:
    """Gives what follows the launch's start."""
    code = _Splitter(launch, is_forward)
    sizes = {BLOCK_INDEX + k: launch.sizes[BLOCK_INDEX + k] for k in AXES}
    sizes = {x: y for x, y in sizes.items() if y.constant != 1} or {BLOCK_INDEX: _ONE}
    span = Range(Value(INT64, "block"), _ZERO, code.product(sizes.values()), LoopKind.PARALLEL)
    with code.block() as body:
        code.indices = indices_of(code, span.counter, sizes)
        code.split(code.body)
    return [*code.statements, Loop(body, launch.place, span._replace(is_independent=True))]


class _Splitter(Copier):
    def __init__(self, launch: Launch, is_forward: bool) -> None:
        """A derivative needs zeroed arrays, and lets the forward kernel check the barriers."""
        super().__init__()
        self.body = body = in_lockstep(launch, checks_barriers=is_forward)
        self._launch, self._sizes, self.place = launch, launch.sizes, launch.place
        self._meetings, self._is_forward = Meetings(launch._replace(body=body)), is_forward
        self._variance = Variance(body, self._meetings.inside)
        self._definitions, self._uses = definitions_in(body), _uses_in(body)
        self._size = self.product(launch.sizes[THREAD_INDEX + k] for k in AXES)
        self.indices: dict[int, Value] = {}
        # Inside a loop over the threads: the position of the current one.
        self._thread = _ZERO
        # The conditions that must hold, or must not, for a thread to run what is being copied.
        self._mask: list[tuple[Value, bool]] = []
        # The array that has each thread's own version of a value, or of a local array.
        self._arrays: dict[Any, Memory] = {}
        # How many elements of such an array each thread has.
        self._lengths: dict[Memory, Value] = {}
        self._is_repeatable: dict[Value, bool] = {}

    def split(self, statements: Sequence[Statement], last: Sequence[Instruction] = ()) -> None:
        """`last` are further statements for each thread."""
        piece: list[Statement] = []
        varying, touched = self._variance.varying, list[Instruction]()
        for x in statements:
            is_barrier = isinstance(x, Instruction) and x.operation == "block_barrier"
            own = [y for y in accesses_in([x]) if y.memory.role is Role.LOCAL]
            own = [y for y in own if y.memory not in varying]
            conflicts = itertools.starmap(self._meetings.conflict, itertools.product(touched, own))
            if is_barrier or x in self._meetings.inside or any(conflicts):
                self._for_each_thread(piece)
                piece, touched = [], []
            if isinstance(x, If) and x in self._meetings.inside:
                self._split_if(x)
            elif isinstance(x, Loop) and x in self._meetings.inside:
                self._split_loop(x)
            elif x in varying:
                piece.append(x)
                touched += own
            elif not is_barrier:
                self.copy([x])
        self._for_each_thread([*piece, *last])

    def _split_if(self, branch: If) -> None:
        holders = [*map(self._holder, branch.results)]
        if self._variance.diverges(branch):
            for side, truth in ((branch.then, True), (branch.otherwise, False)):
                self._mask.append((branch.condition, truth))
                self._split_block(side, holders)
                self._mask.pop()
        else:
            sides = []
            for side in (branch.then, branch.otherwise):
                with self.block() as block:
                    self._split_block(side, holders)
                sides.append(block)
            self.statements.append(If(self.new(branch.condition), sides[0], sides[1]))
        self._take(holders, branch.results)

    def _split_loop(self, loop: Loop) -> None:
        if self._variance.diverges(loop):
            raise Refusal(loop.place, "its threads copy different amounts within shared memory")
        holders = [self._holder(x.current) for x in loop.carried]
        self._split_block(Block([], [x.initial for x in loop.carried]), holders)
        span = loop.range and self.copied_range(loop.range)
        with self.block() as body:
            self._take(holders, [x.current for x in loop.carried])
            self._split_block(loop.body, holders)
        self.add_loop(loop, body, span)
        self._take(holders, results_of(loop))

    def _holder(self, value: Value) -> Any:
        """What takes a value out of a block: a variable, or an array if it differs."""
        is_varying = value in self._variance.varying
        return self._array_for(value, _ONE) if is_varying else self.holder_for(value)

    def _split_block(self, block: Block, holders: Sequence[Any]) -> None:
        pairs = [*zip(holders, block.outputs, strict=True)]
        # A loop's value that stays as it was is in its array already.
        changed = [
            x for x in pairs if isinstance(x[0], Memory) and self._arrays.get(x[1]) is not x[0]
        ]
        self.split(
            block.statements, [Instruction("keep", (y,), None, x, self.place) for x, y in changed]
        )
        for holder, output in pairs:
            if not isinstance(holder, Memory):
                self.put(holder, output)

    def _take(self, holders: Sequence[Any], values: Sequence[Value]) -> None:
        for holder, value in zip(holders, values, strict=True):
            if isinstance(holder, Memory):
                self._arrays[value] = holder
            else:
                self.fetch(holder, value)

    def _array_for(self, item: Value | Memory, length: Value) -> Memory:
        """Neighbouring threads have neighbouring elements."""
        is_zeroed = isinstance(item, Memory) or not self._is_forward
        array = Memory(
            item.name or "own", item.dtype, Role.LOCAL, is_zeroed=is_zeroed, is_of_block=True
        )
        self.emit("declare", self.compute("*", length, self._size), target=array)
        self._lengths[array] = length
        return array

    # One piece.

    def _for_each_thread(self, piece: Sequence[Statement]) -> None:
        if not piece:
            return
        uses, made = _uses_in(piece), definitions_in(piece)
        kept = [y for x in piece for y in results_of(x) if self._uses[y] > uses[y]]
        arrays = {x: self._array_for(x, _ONE) for x in kept if not self._can_repeat(x)}
        for x in (x for x in piece if isinstance(x, Instruction) and x.operation == "declare"):
            if self._uses[x.memory] > uses[x.memory]:
                if x.operands[0] in self._variance.varying:
                    raise Refusal(
                        x.place, f"the length of '{x.memory.name}' differs between threads"
                    )
                self._arrays[x.memory] = self._array_for(x.memory, self.new(x.operands[0]))
        with self._threads():
            for value in (x for x in uses if isinstance(x, Value) and x not in made):
                self._bring(value)
            self.copy(piece)
            for value, array in arrays.items():
                self.emit("store", self._thread, self.new(value), target=array)
        self._arrays |= arrays

    @contextlib.contextmanager
    def _threads(self) -> Iterator[None]:
        """New statements are run by each thread for which the mask holds."""
        outer, self.copies, self._thread = self.copies, dict(self.copies), _ZERO
        with contextlib.ExitStack() as stack:
            for which in (THREAD_INDEX + k for k in reversed(AXES)):
                if (size := self._sizes[which]).constant != 1:
                    is_warp = self._launch.is_in_warps and which == LANE
                    threads = self._in_step() if is_warp else self._along(which)
                    self.indices[which] = stack.enter_context(threads)
                    earlier = self.compute("*", self._thread, size)
                    self._thread = self.compute("+", earlier, self.indices[which])
            for condition, truth in self._mask:
                holds = self._bring(condition)
                stack.enter_context(self.only_if(holds if truth else self.compute("!", holds)))
            yield
        self.copies = outer

    @contextlib.contextmanager
    def _along(self, which: int) -> Iterator[Value]:
        counter, place = Value(INT32, "thread_" + "xyz"[which - THREAD_INDEX]), self.place
        ends = constant(0, INT32), self.cast(self._sizes[which], INT32)
        with self.block() as body:
            yield self.cast(counter, INT64)
        self.statements.append(Loop(body, place, Range(counter, *ends, is_independent=True)))

    @contextlib.contextmanager
    def _in_step(self) -> Iterator[Value]:
        """A warp is split in its turn, as if it were a block."""
        with self.block() as piece:
            yield index(self, LANE, ONE_WARP)
        body, own = simplified(piece.statements), {*self._lengths}
        warp = _Splitter(Launch([], body, ONE_WARP, self.place, own_arrays=own), self._is_forward)
        warp.split(warp.body)
        self.statements += warp.statements

    def _bring(self, value: Value) -> Value:
        """Gives the current thread its version of a value from an earlier piece."""
        if value in self._variance.varying and value not in self.copies:
            x = self._definitions[value]
            if not self._can_repeat(value):
                self.define(value, self.compute("load", self._thread, target=self._arrays[value]))
            elif isinstance(x, Instruction):
                for operand in x.operands:
                    self._bring(operand)
                check = x.target._replace(is_kept=False) if isinstance(x.target, Check) else None
                self.copy_instruction(replace(x, target=check or x.target))
            else:
                self.define(value, self.compute("select", *map(self._bring, choice_of(value, x))))
        return self.new(value)  # type: ignore[no-any-return]

    def _can_repeat(self, value: Value) -> bool:
        """Whether it is an integer that follows from the indices, and from what is outside."""
        if value not in self._is_repeatable:
            x, varying = self._definitions.get(value), self._variance.varying
            is_arithmetic = isinstance(x, Instruction) and not isinstance(x.target, Memory)
            if isinstance(x, Instruction) and is_arithmetic and is_pure(x.operation, x.target):
                sources, inside = x.operands, {}
            else:
                sources, inside = tuple(choice_of(value, x)), definitions_in([x] if x else [])
            self._is_repeatable[value] = (
                bool(sources)
                and not value.dtype.is_float
                and all(
                    y not in inside and (y not in varying or self._can_repeat(y)) for y in sources
                )
            )
        return self._is_repeatable[value]

    def copy_instruction(self, old: Instruction) -> None:
        which, array = index_in(old), self._arrays.get(old.target)
        if which is not None and old.result:
            self.define(old.result, self.indices[which])
        elif old.operation == "keep":
            self.emit("store", self._thread, self.new(old.operands[0]), target=old.target)
        elif array is None:
            super().copy_instruction(old)
        elif old.operation != "declare":
            element, *values = map(self.new, old.operands)
            check = Check(f"'{old.memory.name}'", is_kept=False)
            element = self.compute("offset", element, self._lengths[array], target=check)
            position = self.compute("+", self.compute("*", element, self._size), self._thread)
            dtype = old.result.dtype if old.result else None
            result = self.emit(old.operation, position, *values, dtype=dtype, target=array)
            if old.result:
                self.define(old.result, result)


def _uses_in(statements: Sequence[Statement]) -> collections.Counter[Any]:
    """How often each value and each array is named."""
    values = (value for x in walk(statements) for value in operands_of(x))
    return collections.Counter([*values, *(x.target for x in accesses_in(statements))])
