"""Prints the updates that may meet, and the team that runs a parallel loop which has them.

mobula/sharing.h chooses between private sums, atomics and one thread, from estimates that are
printed here.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..._source.work import Work
from ..analysis.work import LoopWork
from ..ir import (
    Estimate,
    Instruction,
    Loop,
    Memory,
    Program,
    Role,
    Value,
    instructions,
    replaced,
    walk,
)
from ..ops import JOINS, OPS, READS, WRITES, Call, Symbol
from .lanes.printing import LanesPrinter
from .spelling import Code, spell, type_name

_HEADER = "mobula/sharing.h"
# After the first few updates with one of these, an element seldom changes.
_SETTLING = ("max", "min", "fmax", "fmin", "std::max", "std::min", "&", "|")


def estimate_sharing(program: Program) -> Program:
    changes = {}
    for loop in (x for x in walk(program.body) if isinstance(x, Loop) and x.is_parallel):
        if loop.range and (shared := [*filter(_is_shared, instructions([loop]))]):
            work, arrays = LoopWork(program, loop), {x.memory for x in shared}
            updates = {x: work.count([y for y in shared if y.memory is x]) for x in arrays}
            span = loop.range._replace(estimate=Estimate(work.total(), updates))
            changes[loop] = [replace(loop, range=span)]
    return replace(program, body=replaced(program.body, changes))


class SharingPrinter(LanesPrinter):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        # Inside such a loop: the names of its team, and of each array's Sums.
        self._loop_team = ""
        self._sums: dict[Memory, str] = {}

    @contextlib.contextmanager
    def _sharing(self, loop: Loop, count: str) -> Iterator[str]:
        """Stands round a parallel loop, and gives the count that this thread must pass to it."""
        estimate = loop.range and loop.range.estimate
        if not (estimate and (shared := [*filter(_is_shared, instructions([loop]))])):
            yield count
            return
        with self._braces("", "Iterations may update the same element."):
            self._declare_loop_team(loop, shared, estimate)
            yield f"{self._loop_team}.count({count})"
            self._line(f"{self._loop_team}.finish({', '.join(self._sums.values())});")
        self._loop_team, self._sums = "", {}

    def _declare_loop_team(
        self, loop: Loop, shared: Sequence[Instruction], estimate: Estimate
    ) -> None:
        self._headers.add(_HEADER)
        costs = {}
        for memory in dict.fromkeys(x.memory for x in shared):
            updates = [x for x in shared if x.memory is memory]
            arguments, size = self._amount(estimate.updates[memory]), self._size(memory)
            if _is_only_summed(memory, loop):
                arguments += f", {size} * {memory.dtype.numpy.itemsize}.0"
            elif all(x.operation in JOINS and JOINS[x.operation][0] in _SETTLING for x in updates):
                arguments = f"gradient::likely_changes({arguments}, {size})"
            costs[memory] = self._fresh(f"{memory.name}_cost")
            self._line(f"const gradient::Overhead {costs[memory]}{{{arguments}}};")
        team = self._loop_team = self._fresh("team")
        overhead = " + ".join(f"{x}.least()" for x in costs.values())
        work = self._amount(estimate.work)
        self._line(f"const gradient::LoopTeam {team}{{{work}, {overhead}}};")
        for memory in (x for x in costs if _is_only_summed(x, loop)):
            self._sums[memory] = name = self._fresh(f"{memory.name}_sums")
            arguments = f"{self._text(memory)}, {self._size(memory)}, {costs[memory]}"
            self._line(f"const auto {name} = {team}.sums({arguments});")

    def _size(self, memory: Memory) -> str:
        (lengths,) = (x.numbers for x in self._program.bindings if x.memory is memory)
        return " * ".join([*map(self._text, lengths), *["2"] * memory.is_complex]) or "1"

    def _amount(self, work: Work, is_inside: bool = False) -> str:
        """An estimate is in floating point, so that it cannot overflow."""
        if isinstance(work, int):
            return f"{work}.0"
        if isinstance(work, str) or work[0] == "shape":
            name, axis = (work, 0) if isinstance(work, str) else work[1:]
            (numbers,) = (x.numbers for x in self._program.bindings if x.parameter.name == name)
            return f"double({self._text(numbers[axis])})"
        if work[0] not in ("min", "max"):
            text = f" {work[0]} ".join(self._amount(x, True) for x in work[1:])
            return f"({text})" if is_inside else text
        first, *others = work[1:]
        rest = self._amount((work[0], *others) if others[1:] else others[0])
        function = "larger" if work[0] == "max" else "smaller"
        return f"gradient::{function}({self._amount(first)}, {rest})"

    def _effect(self, instruction: Instruction) -> None:
        operation = instruction.operation
        is_shared = self._loop_team and _is_shared(instruction)
        if not (is_shared or operation in JOINS or operation == "member_add"):
            super()._effect(instruction)
            return
        self._headers.add(_HEADER)
        index, value = map(self._text, instruction.operands)
        element = f"{self._text(instruction.memory)}[{index}]"
        owner = f"{self._loop_team}." if is_shared else "gradient::"
        if operation in JOINS:
            kind = type_name(instruction.operands[1].dtype)
            self._line(f"{owner}update<{kind}>({element}, {value}, {_join(instruction)});")
        elif sums := self._sums.get(instruction.memory):
            self._line(f"{sums}.add({index}, {value});")
        else:
            self._line(f"{owner}{'add' if is_shared else 'add_as_member'}({element}, {value});")


def _is_shared(x: Instruction) -> bool:
    return x.operation in ("shared_add", *JOINS) and x.memory.role is not Role.LOCAL


def _is_only_summed(memory: Memory, loop: Loop) -> bool:
    accesses = {x.operation for x in instructions([loop], *READS, *WRITES) if x.target is memory}
    return accesses == {"shared_add"} and memory.dtype is memory.dtype.accumulator


def _join(update: Instruction) -> str:
    """The lambda that gives an element's new value."""
    (operation, is_swapped), dtype = JOINS[update.operation], update.operands[1].dtype
    spelling = OPS[operation].spelling
    if not isinstance(spelling, Symbol | Call):
        raise ValueError(f"'{update.operation}' cannot be printed.")
    codes = [Code("a"), Code("b")][:: -1 if is_swapped else 1]
    result, kind = spell(spelling, [Value(dtype)] * 2, codes, dtype), type_name(dtype)
    return f"[]({kind} a, {kind} b) {{ return {result.text}; }}"
