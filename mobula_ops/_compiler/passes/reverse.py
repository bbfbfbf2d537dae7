"""Reverse mode: makes the program that computes the inputs' gradients from the results'.

One rule serves every block. Its statements are first *replayed*, which gives all their values
again, and are then reversed, from the last to the first. To reverse an If, the side that was taken
is treated in the same way. To reverse a Loop, so is each iteration, from the last to the first.

An iteration can be replayed only from the state in which it began. So the first replay of a loop
keeps that on tapes. analysis/keeping.py decides what, and replaying.py does it.

All of this is written out in full. Simplifying then removes whatever no gradient needs.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from ..._dtypes import BOOL
from ..analysis.activity import active_in
from ..analysis.dependence import Dependence
from ..analysis.keeping import Keeper, Keeping
from ..analysis.liveness import Needs
from ..analysis.teams import thread_query
from ..ir import (
    Block,
    If,
    Instruction,
    Loop,
    Memory,
    Program,
    Role,
    Statement,
    Value,
    blocks_of,
    constant,
    results_of,
    targets,
)
from ..ops import WRITES
from ..request import Refusal
from .copying import Copier
from .derivatives import Term, contribution
from .narrowing import without_gradient_sources
from .replaying import Replayed, Replayer


def reverse_mode(program: Program, prefix: str, wanted: Collection[str] | None = None) -> Program:
    """A gradient's name is the prefix and its array's name.

    Without `wanted`, every input has a gradient, and each of those may be null.
    """
    varied = active_in(program.body, wanted)
    dependence, body = Dependence(program), Block(program.body)
    if dependence.links_threads and program.depends_on_team:
        reason = "its results may depend on the number of threads, and threads read each other's"
        raise Refusal(program.depends_on_team, reason)
    # A kernel that asks for its thread has placed its own barriers, which may not suit a gradient.
    has_leader = not thread_query(program.body)
    is_serial = program.is_serial or (dependence.links_threads and not has_leader)
    threads = _Threads(dependence, is_serial, has_leader)
    keeper = Keeper(body, dependence, varied)
    reverser = functools.partial(_Reverser, varied, threads, keeper, prefix, wanted is None)
    trial = reverser(keeper.all_it_may_need)
    trial.reverse_block(body, [])
    live = Needs(without_gradient_sources(trial.statements)).live()

    def just_enough(root: If | Loop, block: Block) -> Keeping:
        tapes = trial.replayed[root].recording.tapes
        return keeper.just_enough(root, block, [x for x in tapes if tapes[x] in live])

    final = reverser(just_enough)
    final.reverse_block(body, [])
    return dataclasses.replace(program, body=final.statements, is_serial=is_serial)


def as_scratch(program: Program, names: Collection[str]) -> Program:
    """These results get no gradient, and are computed only if something else needs them."""
    copier, arrays = Copier(), targets(program.body, Memory, "declare")
    hidden = (x for x in arrays if x.role is Role.RESULT and x.name in names)
    copier.copies |= {x: dataclasses.replace(x, role=Role.SCRATCH) for x in hidden}
    copier.copy(program.body)
    return dataclasses.replace(program, body=copier.statements)


class _Threads(NamedTuple):
    dependence: Dependence
    is_serial: bool
    has_leader: bool

    def share_loads(self, memory: Memory) -> bool:
        return not self.is_serial and self.dependence.is_read_by_several(memory)

    def share_stores(self, memory: Memory) -> bool:
        return not self.is_serial and self.dependence.is_stored_by_several(memory, self.has_leader)


class _Reverser(Replayer):
    def __init__(
        self,
        varied: set[Any],
        threads: _Threads,
        keeper: Keeper,
        prefix: str,
        may_be_null: bool,
        keeping: Callable[[If | Loop, Block], Keeping],
    ) -> None:
        has_phases = threads.dependence.links_threads and not threads.is_serial
        super().__init__(has_phases, keeper.unread)
        self._varied, self._threads, self._keeper = varied, threads, keeper
        self._prefix, self._may_be_null, self._keeping = prefix, may_be_null, keeping
        # The variable that sums each varied value's gradient, and each varied memory's gradient.
        self._gradients: dict[Any, Any] = {}
        # The gradients of the arrays that are read back, where threads may add to one element.
        self._meeting: set[Memory] = set()
        self.replayed: dict[Statement, Replayed] = {}

    def reverse_block(self, block: Block, gradients: Sequence[Value | None]) -> None:
        """`gradients` are those of the block's outputs."""
        self._replay(block)
        for output, gradient in zip(block.outputs, gradients, strict=True):
            self._add_gradient(output, gradient)
        for statement in reversed(block.statements):
            if isinstance(statement, Instruction):
                self.place = statement.place
                self._reverse_instruction(statement)
                continue
            with self.within(statement, self.replayed[statement]):
                if isinstance(statement, If):
                    self._reverse_if(statement)
                elif isinstance(statement, Loop):
                    self._reverse_loop(statement)

    def _replay(self, block: Block) -> None:
        arrays = targets(block.statements, Memory, *WRITES)
        self.written = {x for x in arrays if self._keeper.homes[x] is block}
        for statement in block.statements:
            if isinstance(statement, If | Loop):
                self.replayed[statement] = self.record(statement, self._keeping(statement, block))
            else:
                self.copy([statement])
            if isinstance(statement, Instruction) and statement.operation == "declare":
                self._declare_gradient(statement.memory, self.new(statement.operands[0]))
            self._begin_gradients(results_of(statement))
        self.written = set()

    # Gradients.

    def _declare_gradient(self, memory: Memory, size: Value) -> None:
        if memory not in self._varied:
            return
        name, dtype = self._prefix + memory.name, memory.dtype.accumulator
        gradient = Memory(name, dtype, Role.SCRATCH, is_complex=memory.is_complex)
        if memory.role is Role.LOCAL:
            gradient.role = Role.LOCAL
        elif memory.role is Role.INPUT:
            gradient.role, gradient.is_optional = Role.RESULT, self._may_be_null
            gradient.is_shared = self._threads.share_loads(memory)
        elif memory.role is Role.RESULT and self._threads.dependence.is_written_once(memory):
            gradient.role, gradient.dtype = Role.INPUT, memory.dtype
        else:
            gradient.is_shared = self._threads.share_stores(memory)
            self._meeting.update([gradient] * self._threads.share_loads(memory))
        self._gradients[memory] = gradient
        self.emit("declare", size, target=gradient)

    def _begin_gradients(self, values: Iterable[Value]) -> None:
        for value in values:
            if value in self._varied:
                name = value.name and self._prefix + value.name
                self._gradients[value] = self.variable(value.dtype.accumulator, name)

    def _gradient(self, value: Value) -> Value | None:
        return self.read(self._gradients[value]) if value in self._varied else None

    def _add_gradient(self, value: Value, term: Value | None) -> None:
        if term and value in self._varied:
            total = self._gradients[value]
            self.write(total, self.compute("sum", self.read(total), self.cast(term, total.dtype)))

    # Reversing.

    def _reverse_instruction(self, old: Instruction) -> None:
        if old.operation == "barrier" and not self._threads.is_serial:
            self.emit("barrier")
        elif isinstance(old.target, Memory):
            if old.target in self._varied and old.operation in ("load", *WRITES):
                self._reverse_access(old, self._gradients[old.target], self.new(old.operands[0]))
        elif old.result and (d := self._gradient(old.result)):
            values = [*map(self.new, (*old.operands, old.result))]
            for k, operand in enumerate(old.operands):
                if operand in self._varied:
                    self._add_gradient(operand, contribution(old, values, k, Term(self, d)))

    def _reverse_access(self, access: Instruction, gradient: Memory, index: Value) -> None:
        if access.result and (d := self._gradient(access.result)):
            is_wanted = constant(True, BOOL)
            if gradient.is_optional:
                is_wanted = self.compute("is_present", target=gradient)
            with self.only_if(is_wanted):
                self.emit(
                    "atomic_add" if gradient in self._meeting else "add", index, d, target=gradient
                )
        elif not access.result:
            # A store replaces the element, so whatever was there before gets none of its gradient.
            clears = access.operation == "store" and gradient.role is not Role.INPUT
            d = self.compute("take" if clears else "load", index, target=gradient)
            self._add_gradient(access.operands[1], d)

    def _reverse_if(self, branch: If) -> None:
        gradients, sides = [*map(self._gradient, branch.results)], []
        condition = self.new(branch.condition)
        for old in blocks_of(branch):
            with self.block() as side:
                self.reverse_block(old, gradients)
            sides.append(side)
        self.statements.append(If(condition, sides[0], sides[1]))

    def _reverse_loop(self, loop: Loop) -> None:
        with self.forwards(loop) if self._keeper.has_free_order(loop) else self.backwards(loop):
            self._reverse_iteration(loop)
        for carried in loop.carried:
            self._add_gradient(carried.initial, self._gradient(carried.result))

    def _reverse_iteration(self, loop: Loop) -> None:
        """The variable for a result's gradient hands it on to the iteration before."""
        later = [self._gradient(carried.result) for carried in loop.carried]
        self._begin_gradients([carried.current for carried in loop.carried])
        self.reverse_block(loop.body, later)
        for carried in loop.carried:
            if earlier := self._gradient(carried.current):
                self.write(self._gradients[carried.result], earlier)
