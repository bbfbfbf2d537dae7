"""Gives a GPU's kernel a second version, whose indices have 32 bits and so take fewer registers.

A parameter chooses between the two. It is a constant in each of the wrapper's `__global__`
functions, so each of those has only one version. The host tests whether a call's lengths fit.
"""

from __future__ import annotations

import contextlib
from dataclasses import replace

from ..._dtypes import BOOL, DTYPES, INT32, INT64
from ..._source.work import Work
from ..analysis.counts import CertainCounts, Unbounded, joined
from ..ir import (
    Block,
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
    instructions,
    walk,
)
from ..ops import READS, WRITES
from ..passes.copying import Copier
from ..passes.simplifying import simplified
from ..request import HAS_SHORT_INDICES
from .stack import off_the_stack

_UINT32 = DTYPES["uint32"]


def shorten_indices(program: Program) -> Program:
    # A group's calls are found again by their shape, which must therefore stay as it is.
    if any(isinstance(x, Loop) and x.kind is LoopKind.GROUPS for x in walk(program.body)):
        return program
    start = max((k + 1 for k, x in enumerate(program.body) if _is_declared_once(x)), default=0)
    shortener, rest = _Shortener(program), program.body[start:]
    shortener.copy(rest)
    is_short = Value(BOOL, HAS_SHORT_INDICES)
    versions = If(is_short, Block(shortener.statements), Block(rest))
    body = simplified([*program.body[:start], versions])
    # Each version has its own local arrays.
    if not shortener.lengths or off_the_stack(instructions(body, "declare")):
        return program
    longest = joined("max", shortener.lengths)
    return replace(program, numbers=(*program.numbers, is_short), body=body, longest=longest)


def _is_declared_once(x: Statement) -> bool:
    is_declaration = isinstance(x, Instruction) and x.operation == "declare"
    return is_declaration and (x.memory.role is not Role.LOCAL or x.memory.is_kept)  # type: ignore[union-attr]


class _Shortener(Copier):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self._counts = CertainCounts(program)
        self._sizes = {x.memory: x.operands[0] for x in instructions(program.body, "declare")}
        # What must be below 2**31, as an ordered set.
        self.lengths: dict[Work, None] = {}
        # The low 32 bits of each sum and product. Those of a valid index are all of it.
        self._low_bits: dict[Value, Value] = {}

    def copy_instruction(self, old: Instruction) -> None:
        if old.operation in (*READS, *WRITES) and self._is_short(old.memory):
            position = self.cast(self._low_bits_of(old.operands[0]), INT64)
            old = replace(old, operands=(position, *old.operands[1:]))
        super().copy_instruction(old)
        is_unchecked_sum = old.operation in ("+", "-", "*") and old.target is None
        if is_unchecked_sum and old.result and old.result.dtype is INT64:
            operands = map(self._low_bits_of, old.operands)
            self._low_bits[old.result] = self.compute(old.operation, *operands)

    def _low_bits_of(self, old: Value) -> Value:
        return self._low_bits.get(old) or self.cast(self.new(old), _UINT32)

    def _is_short(self, memory: Memory) -> bool:
        return memory.role is not Role.LOCAL and self._may_fit(self._sizes[memory])

    def _may_fit(self, length: Value) -> bool:
        """If so, the host will test that it does."""
        with contextlib.suppress(Unbounded):
            most = self._counts.most(length)
            if not isinstance(most, int) or most <= INT32.highest:
                self.lengths[most] = None
                return True
        return False

    def copied_range(self, span: Range) -> Range:
        starts_low = span.start.constant in (0, 1)
        if not (span.counter.dtype is INT64 and starts_low and self._may_fit(span.stop)):
            return super().copied_range(span)
        counter = self.copies[span.counter] = Value(INT32, span.counter.name)
        start, stop = (self.as_count(self.new(x), INT32) for x in (span.start, span.stop))
        return span._replace(counter=counter, start=start, stop=stop)

    def begin_iteration(self, loop: Loop) -> None:
        if span := loop.range:
            self.copies[span.counter] = self.cast(self.new(span.counter), span.counter.dtype)
