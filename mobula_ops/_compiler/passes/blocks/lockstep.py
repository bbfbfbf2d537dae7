"""Rewrites a thread's code so that its block can go through it in step.

Shuffles, votes and counts become accesses of shared memory. A loop in which threads meet runs for
all of them, until the last has left it. Each branch in which they meet is skipped if none takes it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from ...._dtypes import BOOL, DTYPES, INT32, INT64, DType
from ...ir import (
    Block,
    If,
    Instruction,
    Loop,
    Memory,
    Message,
    Role,
    Statement,
    Value,
    blocks_of,
    constant,
    instructions,
    targets,
)
from ...ops import THREAD_INDEX, WRITES
from ..ahead import Ahead
from ..copying import Copier
from ..counting import without_test
from ..simplifying import simplified
from .launch import AXES, WARP, Formulas, Launch, stride_loop, thread_in_block, used_in
from .meetings import OF_BLOCK, OF_WARP, Meetings
from .variance import Variance

_UINT32 = DTYPES["uint32"]
_ZERO, _ONE = constant(0, INT64), constant(1, INT64)
_ALL_LANES = constant(2**32 - 1, _UINT32)
_UNEVEN = Message(
    (
        "Only ",
        " of the block's threads reach this __syncthreads(), but ",
        " have not returned. All must reach it.",
    )
)


def in_lockstep(launch: Launch, checks_barriers: bool) -> list[Statement]:
    stepper = _Stepper(launch, checks_barriers)
    stepper.copy(launch.body)
    return simplified(stepper.statements)


class _Stepper(Copier):
    def __init__(self, launch: Launch, checks_barriers: bool) -> None:
        super().__init__()
        body, self._sizes, self.place = launch.body, launch.sizes, launch.place
        meetings = Meetings(launch)
        self._split, self._meeting = meetings.inside, meetings.operations
        self._variance = Variance(body, self._split)
        self._formulas, self._used = Formulas([*launch.start, *body]), used_in(body)
        self._checks_barriers, self._last_loops = checks_barriers, {*_last_loops(body)}
        self._size = self.product(launch.sizes[THREAD_INDEX + k] for k in AXES)
        self._returned = self._shared("returned", INT32, _ONE)
        # How many threads run the statements that are being copied, unless all do.
        self._active: Value | None = None
        # For the condition of each loop that is being copied: for how many threads it holds.
        self._going_on: dict[Value, Value] = {}

    def _shared(self, name: str, dtype: DType, size: Value) -> Memory:
        memory = Memory(name, dtype, Role.LOCAL, is_of_block=True)
        self.emit("declare", size, target=memory)
        return memory

    def _wait(self) -> None:
        self.emit("block_barrier")

    def _count(self, condition: Value) -> Value:
        """For how many of the active threads it holds."""
        count = self._shared("count", INT32, _ONE)
        self.emit("add", _ZERO, self.cast(condition, INT32), target=count)
        self._wait()
        return self.compute("load", _ZERO, target=count)

    # Instructions.

    def copy_instruction(self, old: Instruction) -> None:
        operation, operands = old.operation, [*map(self.new, old.operands)]
        if operation == "exit":
            self.emit("add", _ZERO, constant(1, INT32), target=self._returned)
        elif operation in OF_BLOCK:
            self._barrier()
            if old.result:
                self.define(old.result, self._count(*operands))
        elif operation in OF_WARP and operation not in self._meeting:
            super().copy_instruction(old)
        elif operation == "warp_barrier":
            self._wait()
        elif old.result and operation == "shuffle":
            self.define(old.result, self._shuffle(*operands[1:]))
        elif old.result and operation in ("ballot", "active_lanes"):
            self.define(old.result, self._ballot(*operands or (_ALL_LANES, constant(True, BOOL))))
        elif operation in ("atomic_add", "fetch_add") and old.memory.is_of_block:
            # One thread of the CPU runs the whole block.
            if old.result in self._used:
                super().copy_instruction(old)
            else:
                self.emit("add", *operands, target=self.new(old.target))
        else:
            super().copy_instruction(old)

    def _barrier(self) -> None:
        self._wait()
        if self._active and self._checks_barriers:
            returned = self.compute("load", _ZERO, target=self._returned)
            others = self.compute("-", self.cast(self._size, INT32), returned)
            with self.only_if(self.compute("!=", self._active, others)):
                self.emit("fail", self._active, others, target=_UNEVEN)

    def _warp(self) -> tuple[Value, Value, Value]:
        """How many warps the block has, this thread's position, and its warp's."""
        count = self.compute("/", self.compute("+", self._size, constant(31, INT64)), WARP)
        thread = thread_in_block(self, self._sizes)
        return count, thread, _ZERO if count.constant == 1 else self.compute("/", thread, WARP)

    def _shuffle(self, value: Value, lane: Value) -> Value:
        """A lane that does not take part gives zero."""
        warps, thread, warp = self._warp()
        offers = self._shared("offers", value.dtype, self.compute("*", warps, WARP))
        self.emit("store", thread, value, target=offers)
        self._wait()
        # The mask changes nothing, but shows later passes that the source is in this warp.
        lane = self.compute("&", self.cast(lane, INT64), constant(31, INT64))
        source = self.compute("+", self.compute("*", warp, WARP), lane)
        return self.compute("load", source, target=offers)

    def _ballot(self, mask: Value, vote: Value) -> Value:
        warps, thread, warp = self._warp()
        votes, lane = self._shared("votes", _UINT32, warps), self.compute("%", thread, WARP)
        self.emit("add", warp, self.compute("<<", self.cast(vote, _UINT32), lane), target=votes)
        self._wait()
        return self.compute("&", self.compute("load", warp, target=votes), mask)

    # Branches and loops.

    def _is_uneven(self, x: Statement) -> bool:
        return x in self._split and self._variance.diverges(x)

    @contextlib.contextmanager
    def _only_some(self, condition: Value, count: Value) -> Iterator[None]:
        outer, self._active = self._active, count
        with self.only_if(self.cast(count, BOOL)), self.only_if(condition):
            yield
        self._active = outer

    def copy_if(self, branch: If) -> None:
        if not self._is_uneven(branch):
            super().copy_if(branch)
            return
        holders, taken = [*map(self.holder_for, branch.results)], self.new(branch.condition)
        sides = [(branch.then, taken), (branch.otherwise, self.compute("!", taken))]
        # The threads that return must do so before the others come to a barrier.
        for side, condition in sorted(sides, key=lambda x: self._meets_in(x[0])):
            with contextlib.ExitStack() as stack:
                if self._meets_in(side) or instructions(side.statements, *WRITES):
                    count = self._going_on.get(condition) or self._count(condition)
                    stack.enter_context(self._only_some(condition, count))
                else:
                    stack.enter_context(self.only_if(condition))
                self.copy(side.statements)
                for holder, output in zip(holders, side.outputs, strict=True):
                    self.put(holder, output)
        for holder, result in zip(holders, branch.results, strict=True):
            self.fetch(holder, result)

    def _meets_in(self, block: Block) -> bool:
        return bool(instructions(block.statements, *self._meeting))

    def copy_loop(self, loop: Loop) -> None:
        if not (loop.again and self._is_uneven(loop)):
            super().copy_loop(loop)
            return
        self.place, ahead = loop.place, Ahead(loop)
        holders = [
            self.variable(x.current.dtype, x.current.name, self.new(x.initial))
            for x in loop.carried
        ]
        rounds, is_inside = (
            self.variable(INT64, "round"),
            self.variable(BOOL, "", constant(True, BOOL)),
        )
        found = stride_loop(loop, self._formulas, self._used)
        if found := found if found and found.step not in self._variance.varying else None:
            step = ahead.value(found.step)
            self.copy(ahead.statements)
        with self.block() as body:
            for holder, carried in zip(holders, loop.carried, strict=True):
                self.fetch(holder, carried.current)
            if found:  # Then each thread can work its counter out, and need not keep it.
                first, counter, _ = found.counter
                way = self.compute("*", self.read(rounds), self.cast(self.new(step), INT64))
                position = self.compute("+", self.cast(self.new(first), INT64), way)
                self.define(counter, self.cast(position, counter.dtype))
                self.write(rounds, self.compute("+", self.read(rounds), _ONE))
            with contextlib.ExitStack() as stack:
                # A test that comes first goes on failing for a thread that has left.
                *test, last = loop.body.statements
                if without_test(loop):
                    self.copy(test)
                    count = self._going_on[self.new(loop.again)] = self._count(self.new(loop.again))
                    self._let_others_end(loop, count)
                    self.copy([last])
                else:
                    count = self._count(condition := self.read(is_inside))
                    stack.enter_context(self._only_some(condition, count))
                    self.copy(loop.body.statements)
                    self.write(is_inside, self.new(loop.again))
                for holder, output in zip(holders, loop.body.outputs, strict=True):
                    self.put(holder, output)
            again = self.cast(count, BOOL)
        self.statements.append(Loop(body, loop.place, again=again))
        for holder, carried in zip(holders, loop.carried, strict=True):
            self.fetch(holder, carried.result)

    def _let_others_end(self, loop: Loop, count: Value) -> None:
        """A thread that leaves the kernel's last loop is as good as one that has returned."""
        if loop in self._last_loops:
            others = self.compute("-", self.cast(self._size, INT32), count)
            self.emit("store", _ZERO, others, target=self._returned)


def _last_loops(statements: Sequence[Statement]) -> Iterator[Statement]:
    """The loops after which a thread has nothing more to do."""
    for x in reversed(statements):
        if isinstance(x, If):
            yield from (y for block in blocks_of(x) for y in _last_loops(block.statements))
        elif isinstance(x, Loop):
            yield x
        if targets([x], Memory, *WRITES) or instructions([x], *OF_BLOCK, *OF_WARP):
            return
