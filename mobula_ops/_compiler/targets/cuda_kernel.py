"""Prints what a GPU needs beside a `__global__` function that the compiler can read.

Its author has tuned that function, so it runs wherever the lengths prove that it stays in bounds.
Any other call runs the same work, thread for thread, with checks.
"""

from __future__ import annotations

from dataclasses import replace

from ..._dtypes import BOOL
from ..analysis.premises import Knowledge
from ..analysis.ranges import NEVER, Ranges
from ..ir import (
    Check,
    Instruction,
    Loop,
    Memory,
    Program,
    Value,
    constant,
    instructions,
    replaced,
    results_of,
)
from ..ops import BLOCK_INDEX, THREAD_INDEX
from ..passes.blocks.launch import index_in
from ..passes.simplifying import simplify
from ..request import ForwardSubject
from .conditions import ConditionWriter
from .forward_kernel import ForwardPrinter
from .lengths import drop_lengths, drop_sizes
from .spelling import Code, type_name


def print_test_of_bounds(program: Program, subject: ForwardSubject) -> str:
    """A function of the kernel's parameters. The program has one loop over all the threads."""
    loops = [x for x in program.body if isinstance(x, Loop) and x.is_parallel]
    start = program.body[: program.body.index(loops[0])] if loops else []
    known = {*program.numbers, *(y for x in start for y in results_of(x))}
    ranges = Ranges(Knowledge(program))
    writer = ConditionWriter(ranges.integers, known, subject.place)
    checks = [
        x for x in instructions(loops) if isinstance(x.target, Check) and not ranges.passes(x)
    ]
    conditions = (
        [*ranges.conditions_for(checks, loops[0], writer.knows, known).values()] if loops else []
    )
    holds = constant(False, BOOL) if NEVER in conditions else writer.all_of(conditions)
    writer.emit("return", holds)
    body = replaced([*start, *writer.statements], dict.fromkeys(instructions(start, "fail"), ()))
    head = f"static MOBULA_DEVICE bool {subject.name}_stays_in_bounds"
    program = drop_sizes(simplify(drop_lengths(replace(program, body=body))))
    return ForwardPrinter(program, {}).function(head, subject)


def print_thread(program: Program, subject: ForwardSubject) -> str:
    """The program is what one thread does."""
    return _ThreadPrinter(program, {}).function(f"static MOBULA_KERNEL {subject.name}", subject)


class _ThreadPrinter(ForwardPrinter):
    def _spelt(self, instruction: Instruction) -> Code:
        if (which := index_in(instruction)) is None:
            return super()._spelt(instruction)
        name, axis = divmod(which - BLOCK_INDEX, THREAD_INDEX - BLOCK_INDEX)
        return Code(f"int64_t({('blockIdx', 'threadIdx')[name]}.{'xyz'[axis]})")

    def _declare_local(self, memory: Memory, size: Value) -> None:
        kind = type_name(memory.dtype)
        if memory.is_sized_by_launch:
            self._line(f"MOBULA_DYNAMIC_SHARED({(words := self._fresh('mobula_words'))});")
            self._line(f"{kind}* const {self._name(memory)} = reinterpret_cast<{kind}*>({words});")
        elif memory.is_of_block:
            self._line(f"__shared__ {kind} {self._name(memory)}[{size.constant}];")
        else:
            super()._declare_local(memory, size)
