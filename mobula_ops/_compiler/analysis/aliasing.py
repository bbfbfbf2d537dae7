"""Finds which of a forward kernel's arrays may be the very same array, as in `twice(n, x, x)`.

An input may be an output too if no element is read after it has been written. Two outputs may be
one if no two iterations touch the same element. Any other two arrays *clash*, and
_kernels/overlap.py gives such a call a copy or one thread.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from ..._dtypes import INT32, INT64, UINT64
from ..._source.signature import Form
from ..ir import (
    Block,
    If,
    Instruction,
    Loop,
    Memory,
    Program,
    Statement,
    Value,
    blocks_of,
    parameters_of,
    results_of,
    targets,
)
from ..ops import READS, WRITES
from .polynomials import Polynomial

_MOST_TERMS, _MOST_COUNTERS = 64, 5
_EXPANDED = ("+", "-", "*", "cast", "count", "index", "offset")
# Arithmetic that overflows in these types raises an error, or else wraps as an address does.
_WIDE = (INT32, INT64, UINT64)


class _Access(NamedTuple):
    instruction: Instruction
    # Its place in the program's text.
    number: int
    loops: tuple[Loop, ...]
    # The side that it stands on, for each branch around it.
    sides: dict[If, Block]


class _Digits(NamedTuple):
    """An index that is `base` plus a multiple of each counter, and differs for all their values."""

    base: Polynomial
    strides: list[Polynomial]
    counters: list[Value]


def written_arrays(program: Program) -> tuple[str, ...]:
    written = targets(program.body, Memory, *WRITES)
    return tuple(x.parameter.name for x in program.bindings if x.memory in written)


def clashes_of(program: Program) -> tuple[tuple[str, str], ...]:
    """The program must still have the author's loops, and its Views' lengths."""
    arrays = [x.memory for x in program.bindings if x.memory]
    written, aliasing = written_arrays(program), _Aliasing(program)
    return tuple(
        (a.name, b.name)
        for a, b in itertools.permutations(arrays, 2)
        if b.name in written and not aliasing.may_be_one(a, b, is_input=a.name not in written)
    )


class _Aliasing:
    def __init__(self, program: Program) -> None:
        self._accesses: dict[Memory, list[_Access]] = collections.defaultdict(list)
        self._definitions: dict[Value, Instruction] = {}
        self._in_loops: set[Value] = set()
        self._numbers = itertools.count()
        self._note(program.body, (), {})
        # Two Views count as one array only if they have the same shape.
        self._keys: dict[Value, object] = {
            length: (len(x.numbers), axis)
            for x in program.bindings
            if x.parameter.type.form is Form.VIEW
            for axis, length in enumerate(x.numbers)
        }
        self._symbols: dict[object, int] = {}
        self._varying: set[int] = set()
        self._polynomials: dict[Value, Polynomial] = {}
        self._digits: dict[Instruction, _Digits | None] = {}

    def may_be_one(self, first: Memory, output: Memory, is_input: bool) -> bool:
        for a, b in itertools.product(self._accesses[first], self._accesses[output]):
            if {a.instruction.operation, b.instruction.operation}.isdisjoint(WRITES):
                continue
            is_exclusive = any(b.sides.get(x, side) is not side for x, side in a.sides.items())
            if is_exclusive and not {*a.loops} & {*b.loops}:
                continue
            if is_input and a.number > b.number and not is_exclusive:
                return False
            if not self._meet_in_one_iteration(a, b):
                return False
        return True

    def _meet_in_one_iteration(self, a: _Access, b: _Access) -> bool:
        """Whether each loop around both has the same counter whenever they touch one element."""
        common = [x for x in a.loops if x in b.loops]
        if any(x.is_parallel and x not in common for x in (*a.loops, *b.loops)):
            return False
        ours, theirs = self._digits_of(a), self._digits_of(b)
        if not (ours and theirs) or (ours.base, ours.strides) != (theirs.base, theirs.strides):
            return False
        same = [x for x, y in zip(ours.counters, theirs.counters, strict=True) if x is y]
        return all(loop.range and loop.range.counter in same for loop in common)

    def _note(
        self, statements: Sequence[Statement], loops: tuple[Loop, ...], sides: dict[If, Block]
    ) -> None:
        for x in statements:
            self._in_loops.update(parameters_of(x), results_of(x) if loops else ())
            if isinstance(x, Instruction):
                if x.result:
                    self._definitions[x.result] = x
                if x.operation in (*READS, *WRITES):
                    self._accesses[x.memory].append(_Access(x, next(self._numbers), loops, sides))
            for block in blocks_of(x):
                inner = (*loops, x) if isinstance(x, Loop) else loops
                self._note(block.statements, inner, sides | {x: block} if type(x) is If else sides)

    def _digits_of(self, access: _Access) -> _Digits | None:
        if access.instruction not in self._digits:
            self._digits[access.instruction] = self._taken_apart(access)
        return self._digits[access.instruction]

    def _taken_apart(self, access: _Access) -> _Digits | None:
        position = access.instruction.operands[0]
        # Each is a value that is never negative, and a number that it stays below.
        limits = [x.operands for x in self._checked_indices(position)]
        rest, strides = self._polynomial(position), {}
        for span in filter(None, (loop.range for loop in access.loops)):
            stride, rest = rest.split(self._symbol(span.counter))
            if stride.terms:
                strides[span.counter] = stride
            if span.start.constant is not None and span.start.constant >= 0:
                limits.append((span.counter, span.stop))
        if any(x.symbols & self._varying for x in (rest, *strides.values())):
            return None

        def fits_below(low: Value, high: Value) -> bool:
            own = (y for x, y in limits if self._polynomial(x) == self._polynomial(low))
            return any(strides[low] * self._polynomial(x) == strides[high] for x in own)

        for counters in itertools.permutations(strides) if len(strides) <= _MOST_COUNTERS else ():
            starts_with_number = not (counters and strides[counters[0]].symbols)
            if starts_with_number and all(map(fits_below, counters, counters[1:])):
                return _Digits(rest, [strides[x] for x in counters], [*counters])
        return None

    def _symbol(self, value: Value) -> int:
        symbol = self._symbols.setdefault(self._keys.get(value, value), len(self._symbols))
        if value in self._in_loops:
            self._varying.add(symbol)
        return symbol

    def _polynomial(self, value: Value) -> Polynomial:
        if value not in self._polynomials:
            self._polynomials[value] = self._expanded(value)
        return self._polynomials[value]

    def _expanded(self, value: Value) -> Polynomial:
        if value.constant is not None:
            return Polynomial(int(value.constant))
        x = self._definitions.get(value)
        if x and x.operation in _EXPANDED and all(y.dtype in _WIDE for y in (value, *x.operands)):
            a, b, *_ = *map(self._polynomial, x.operands), Polynomial()
            found = a * b if x.operation == "*" else {"+": a + b, "-": a - b}.get(x.operation, a)
            if len(found.terms) <= _MOST_TERMS and max(map(len, found.terms), default=0) < 8:
                return found
        return Polynomial({(self._symbol(value),): 1})

    def _checked_indices(self, position: Value) -> list[Instruction]:
        """The indices of a View from which a position is made."""
        found: set[Instruction] = set()
        pending = [position]
        while pending:
            x = self._definitions.get(pending.pop())
            if x and x.operation in _EXPANDED and x not in found:
                found.add(x)
                pending += x.operands
        return [x for x in found if x.operation == "index"]
