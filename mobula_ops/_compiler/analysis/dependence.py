"""Proves, where it can, that different iterations of a loop touch different array elements.

A proof only allows quicker code. Without one, threads get sums of their own for an input's
gradient, and a result's gradient is copied so that it can be cleared.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._dtypes import INT64
from ..folding import holds_all_of
from ..ir import (
    Instruction,
    Loop,
    Memory,
    Program,
    Range,
    Role,
    Statement,
    Value,
    blocks_of,
    constant,
    parameters_of,
    results_of,
    targets,
)
from ..ops import WRITES
from .polynomials import Polynomial

_ONE = Polynomial(1)
# Bounds the work on an index that is the product of many sums.
_MOST_TERMS = 64
# For each symbol: (lowest, highest) for each range that it is known to lie in.
_Bounds = dict[int, list[tuple[Polynomial, Polynomial]]]
# The parts of a counter, each with the number that it stays below. The last has 0, for no limit.
_Digits = dict[Value, Polynomial]


class _Access(NamedTuple):
    instruction: Instruction
    # The loops around it, from the outermost.
    loops: tuple[Loop, ...]

    @property
    def position(self) -> Value:
        return self.instruction.operands[0]

    @property
    def parallel_loop(self) -> Loop | None:
        return next((x for x in self.loops if x.is_parallel), None)


class _Index(NamedTuple):
    """An access's index, written as `counter * stride + rest` for the counter of one loop."""

    stride: Polynomial
    rest: Polynomial
    # The counter runs from `start` up to, but not including, `stop`.
    start: Polynomial
    stop: Polynomial
    bounds: _Bounds


class Rows(NamedTuple):
    """An array is a table with one row for each iteration of a parfor, which no other touches."""

    loop: Loop
    counter: Value
    # The length of a row is the product of these.
    length_factors: list[Value]
    # An iteration's first access, if that reaches each element of the row exactly once.
    sweep: Instruction | None


def _positive_lengths(size: Polynomial) -> set[int]:
    """An array that is touched is not empty, so none of its lengths is 0."""
    return size.symbols if len(size.terms) == 1 else set()


class Dependence:
    def __init__(self, program: Program) -> None:
        self._lengths = program.lengths
        self._definitions: dict[Value, Instruction] = {}
        self._accesses: dict[Memory, list[_Access]] = collections.defaultdict(list)
        self._sizes: dict[Memory, Value] = {}
        # The loops around the definition of each value.
        self._loops: dict[Value, tuple[Loop, ...]] = {}
        self._survey(program.body, ())
        # What each symbol stands for: some values, and the operation on them if there is one.
        self._symbols: dict[tuple[Any, ...], int] = {}
        self.is_serial = any(map(self._links_threads, self._accesses))

    def is_shared(self, memory: Memory, operation: str) -> bool:
        """Whether two threads may do this to the same element."""
        accesses = [x for x in self._accesses[memory] if x.instruction.operation == operation]
        pairs = [(access.parallel_loop, access) for access in accesses]
        return bool(accesses) and not (self.is_serial or self._separates(pairs, None))

    def is_written_once(self, memory: Memory) -> bool:
        """Whether nothing reads the array, and no store replaces what was written before it."""
        accesses = self._accesses[memory]
        operations = {access.instruction.operation for access in accesses}
        if operations <= {"add", "atomic_add"}:
            return True
        loops, *others = {access.loops for access in accesses}
        if operations != {"store"} or others or not accesses[0].parallel_loop:
            return False
        return self._differ_in_each_iteration(accesses) and all(
            self._separates([(loop, x) for x in accesses], loop) for loop in loops
        )

    def _differ_in_each_iteration(self, accesses: Sequence[_Access]) -> bool:
        positive = _positive_lengths(self._size(accesses[0].instruction.memory))
        indices = [self._polynomial(x.position, None, {}) for x in accesses]
        # Indices that never meet keep the order which they have where every symbol is 1.
        indices.sort(key=lambda index: sum(index.terms.values()))
        gaps = (b - a for a, b in itertools.pairwise(indices))
        return all(self._is_never_negative(gap - _ONE, {}, positive) for gap in gaps)

    def has_separate_iterations(self, loop: Loop) -> bool:
        """Whether no iteration of the loop touches an element that another writes."""
        return all(
            self._separates([(loop, x) for x in self._accesses[memory] if loop in x.loops], loop)
            for memory in targets([loop], Memory, *WRITES)
        )

    def rows_of(self, memory: Memory) -> Rows | None:
        accesses = self._accesses[memory]
        loop, *others = {access.parallel_loop for access in accesses} or {None}
        if others or loop is None or loop.range is None:
            return None
        size = self._size(memory)
        indices = [self._index(access, loop.range) for access in accesses]
        stride = indices[0].stride
        if len(stride.terms) != 1 or not self._is_never_negative(stride, {}, set()):
            return None
        for index in indices:
            is_whole_array = index.stride == stride and stride * index.stop == size
            if not (is_whole_array and self._is_within_stride(index, Polynomial(), size)):
                return None
        ((symbols, number),) = stride.terms.items()
        lengths = [value for symbol in symbols for value in self._values_of(symbol)]
        sweep = accesses[0].instruction if self._sweeps_row(accesses, indices[0]) else None
        return Rows(loop, loop.range.counter, [constant(number, INT64), *lengths], sweep)

    def _sweeps_row(self, accesses: Sequence[_Access], index: _Index) -> bool:
        """Whether the first access is alone in a loop over the row, and no branch can skip it."""
        first, loops = accesses[0]
        pairs = zip(loops, (*loops[1:], first), strict=True)
        if not all(inner in outer.body.statements for outer, inner in pairs):
            return False
        if len(loops) == 1:
            return index.stride == _ONE
        span = loops[1].range
        if len(loops) > 2 or span is None or any(loops[1] in x.loops for x in accesses[1:]):
            return False
        column, start, stop = (self._polynomial(x, None, {}) for x in span[:3])
        return (index.rest, start, stop) == (column, Polynomial(), index.stride)

    def _survey(self, statements: Sequence[Statement], loops: tuple[Loop, ...]) -> None:
        for statement in statements:
            self._loops |= dict.fromkeys(results_of(statement), loops)
            inner = loops
            if isinstance(statement, Loop):
                inner = (*loops, statement)
                self._loops |= dict.fromkeys(parameters_of(statement), inner)
            elif isinstance(statement, Instruction):
                self._note(statement, loops)
            for block in blocks_of(statement):
                self._survey(block.statements, inner)

    def _note(self, instruction: Instruction, loops: tuple[Loop, ...]) -> None:
        if instruction.result:
            self._definitions[instruction.result] = instruction
        if instruction.operation == "declare":
            self._sizes[instruction.memory] = instruction.operands[0]
        elif instruction.operation in ("load", *WRITES):
            self._accesses[instruction.memory].append(_Access(instruction, loops))

    def _links_threads(self, memory: Memory) -> bool:
        """Whether a thread may read an element of this array that another has written."""
        accesses = self._accesses[memory]
        operations = {access.instruction.operation for access in accesses}
        if memory.role in (Role.INPUT, Role.LOCAL) or "load" not in operations:
            return False
        pairs = [(access.parallel_loop, access) for access in accesses]
        return not self._separates(pairs, None)

    def _separates(self, pairs: Sequence[tuple[Loop | None, _Access]], within: Loop | None) -> bool:
        """Whether each element goes to one value of the counter, by the same rule in all accesses.

        That rule must not change while the loop `within` runs, or at all if that is None.
        """
        spans = [loop.range for loop, _ in pairs if loop and loop.range]
        if len(spans) < len(pairs):
            return False
        accesses = [access for _, access in pairs]
        size = self._size(accesses[0].instruction.memory)
        if self._tell_apart([*map(self._index, accesses, spans)], size, within):
            return True
        # A kernel may take its counter apart, as in `y(k / w, k % w)`.
        if len({span.counter for span in spans}) > 1 or spans[0].start.constant != 0:
            return False
        digits = self._digits(spans[0].counter)
        return len(digits) > 1 and all(
            self._tell_apart([self._index_by(x, digit, digits) for x in accesses], size, within)
            for digit in digits
        )

    def _digits(self, whole: Value) -> _Digits:
        """Takes apart a value that is never negative, as far as the kernel's `/` and `%` do."""
        exact = {
            (x.operation, x.operands): y for y, x in self._definitions.items() if self._is_exact(x)
        }
        for (operation, operands), quotient in exact.items():
            if operation == "/" and (rest := exact.get(("%", operands))):
                dividend, base = (self._polynomial(x, None, {}) for x in operands)
                is_of_whole = dividend == self._polynomial(whole, None, {})
                if is_of_whole and self._is_never_negative(base, {}, set()):
                    return {rest: base, **self._digits(quotient)}
        return {whole: Polynomial()}

    def _tell_apart(self, indices: list[_Index], size: Polynomial, within: Loop | None) -> bool:
        """Whether the counter can be worked out from any of these indices.

        That is so if each is `base + counter * stride + rest`, with 0 <= rest < stride, apart from
        multiples of `stop * stride`. The base, the stride and the stop must be fixed.
        """
        indices = [
            x._replace(rest=x.rest.without_multiples_of(x.stride * x.stop))
            if x.start == Polynomial()
            else x
            for x in indices
        ]
        first = indices[0]
        if any((x.stride, x.stop) != (first.stride, first.stop) for x in indices):
            return False
        if not self._is_fixed(first.stride.symbols | first.stop.symbols, within):
            return False
        fixed_part = first.rest.only(lambda monomial, _: self._is_fixed(monomial, within))
        return any(
            all(self._is_within_stride(index, base, size) for index in indices)
            for base in (Polynomial(), fixed_part)
        )

    def _index(self, access: _Access, span: Range) -> _Index:
        """`span` is the range of one of the loops around the access."""
        bounds, counter = self._bounds_of_counters(access), self._symbol(span.counter)
        stride, rest = self._polynomial(access.position, counter, bounds).split(counter)
        lowest, highest = bounds[counter][0]
        return _Index(stride, rest, lowest, highest + _ONE, bounds)

    def _index_by(self, access: _Access, digit: Value, digits: _Digits) -> _Index:
        """The same, as if each digit of a counter were the counter of a loop."""
        bounds, counter = self._bounds_of_counters(access), self._symbol(digit)
        for value, stop in digits.items():
            bounds[self._symbol(value)] += [(Polynomial(), stop - _ONE)] if stop.terms else []
        stride, rest = self._polynomial(access.position, counter, bounds).split(counter)
        return _Index(stride, rest, Polynomial(), digits[digit], bounds)

    def _bounds_of_counters(self, access: _Access) -> _Bounds:
        bounds: _Bounds = collections.defaultdict(list)
        for around in filter(None, (loop.range for loop in access.loops)):
            start, stop = (self._polynomial(x, None, bounds) for x in (around.start, around.stop))
            bounds[self._symbol(around.counter)].append((start, stop - _ONE))
        return bounds

    def _size(self, memory: Memory) -> Polynomial:
        return self._polynomial(self._sizes[memory], None, {})

    def _is_within_stride(self, index: _Index, base: Polynomial, size: Polynomial) -> bool:
        """Whether 0 <= rest - base < stride, in an array of this size."""
        offset, positive = index.rest - base, _positive_lengths(size)
        margins = offset, index.stride - _ONE - offset
        return all(self._is_never_negative(x, index.bounds, positive) for x in margins)

    def _symbol(self, *key: Any) -> int:
        return self._symbols.setdefault(key, len(self._symbols))

    def _values_of(self, symbol: int) -> list[Value]:
        return [x for x in [*self._symbols][symbol] if isinstance(x, Value)]

    def _is_fixed(self, symbols: Any, within: Loop | None) -> bool:
        around = (self._loops.get(x, ()) for symbol in symbols for x in self._values_of(symbol))
        return not any(within in loops if within else loops for loops in around)

    def _polynomial(self, value: Value, counter: int | None, bounds: _Bounds) -> Polynomial:
        """Adds to `bounds` what a View's lengths say of its indices.

        A value that is in `bounds` already is not expanded.
        """
        if value.constant is not None:
            return Polynomial(int(value.constant))
        is_symbol = self._symbols.get((value,)) in bounds
        definition = None if is_symbol else self._definitions.get(value)
        if definition and _changes_only_negatives(definition, value):
            count = self._polynomial(definition.operands[0], counter, bounds)
            if self._is_never_negative(count, {}, set()):
                return count
        if definition and self._is_exact(definition):
            found = self._expanded(definition, counter, bounds)
            if found is not None and len(found.terms) <= _MOST_TERMS:
                return found
        return Polynomial({(self._symbol(value),): 1})

    def _is_exact(self, definition: Instruction) -> bool:
        """Whether it is integer arithmetic that is exact modulo 2**64, in a valid kernel."""
        operation = definition.operation
        if operation not in ("+", "-", "*", "/", "%", "negative", "cast", "count", "index"):
            return False
        source = definition.operands[0]
        dtype = (definition.result or source).dtype
        if operation not in ("cast", "count"):
            return dtype.kind == "int" or dtype.highest > INT64.highest
        if (clamp := self._definitions.get(source)) and clamp.operation == "max":
            source = clamp.operands[0] if clamp.operands[1].constant == 0 else source
        is_a_count = source in self._lengths and dtype.numpy.itemsize >= 4
        if operation == "count":
            return is_a_count
        is_widened = holds_all_of(dtype, source.dtype) or dtype.numpy.itemsize == 8
        return not source.dtype.is_float and (is_widened or is_a_count)

    def _expanded(
        self, definition: Instruction, counter: int | None, bounds: _Bounds
    ) -> Polynomial | None:
        a, b, *_ = *(self._polynomial(x, counter, bounds) for x in definition.operands), _ONE
        quotient = Polynomial({(self._symbol("/", *definition.operands),): 1})
        if definition.operation == "index" and definition.result:
            is_symbol = [*a.terms.values()] == [1] and len(next(iter(a.terms))) == 1
            if counter in a.symbols or not a.symbols:
                return a
            symbol = min(a.symbols) if is_symbol else self._symbol(definition.result)
            bounds.setdefault(symbol, []).append((Polynomial(), b - _ONE))
            return a if is_symbol else None
        if definition.operation == "%" and definition.operands[0].dtype.kind == "uint":
            return None  # A dividend below zero has wrapped round, which changes the remainder.
        results = {"+": a + b, "-": a - b, "*": a * b, "/": quotient, "%": a - b * quotient}
        return -a if definition.operation == "negative" else results.get(definition.operation, a)

    def _is_never_negative(self, x: Polynomial, bounds: _Bounds, positive: set[int]) -> bool:
        """Puts each bounded symbol at the end of its range where `x` is least."""
        if bounded := [symbol for symbol in x.symbols if bounds.get(symbol)]:
            # One whose bounds depend on another must go first.
            mentioned = {s for k in bounded for ends in bounds[k] for e in ends for s in e.symbols}
            symbol = max(bounded, key=lambda k: (k not in mentioned, k))
            others = {k: ranges for k, ranges in bounds.items() if k != symbol}
            a, b = x.split(symbol)
            return symbol not in a.symbols and any(
                self._is_never_negative(sign, others, positive)
                and self._is_never_negative(a * end + b, others, positive)
                for low, high in bounds[symbol]
                for sign, end in ((a, low), (-a, high))
            )
        keys = [*self._symbols]
        if not all(keys[symbol][0] in self._lengths for symbol in x.symbols):
            return False
        for symbol in positive:
            x = x.substituted(symbol, Polynomial({(symbol,): 1, (): 1}))
        return all(factor > 0 for factor in x.terms.values())


def _changes_only_negatives(instruction: Instruction, result: Value) -> bool:
    """Whether the result is the first operand, unless that is below zero."""
    if instruction.operation == "count":
        return result.dtype.highest >= instruction.operands[0].dtype.highest
    return instruction.operation == "max" and instruction.operands[1].constant == 0
