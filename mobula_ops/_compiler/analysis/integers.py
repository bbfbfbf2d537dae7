"""Writes each of a program's integers as a polynomial, whose value is exactly the same.

A value that is not a sum or a product of others, or whose arithmetic may have wrapped round, is a
symbol. premises.py says what is known about the symbols, and ranges.py draws conclusions.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from ..._dtypes import BOOL, DType
from ..ir import (
    Check,
    Instruction,
    Loop,
    Program,
    Statement,
    Value,
    blocks_of,
    instructions,
    parameters_of,
    results_of,
)
from ..ops import COMPARISONS, OPS
from .polynomials import Polynomial

# No process can address more bytes than this.
LONGEST_ARRAY = 2**47
# These bound the work on a product of many sums.
MOST_TERMS, _HIGHEST_DEGREE = 32, 8
Expansion = Callable[[Value], Polynomial]


class Interval(NamedTuple):
    lowest: int
    highest: int

    def fits(self, dtype: DType) -> bool:
        return bool(dtype.lowest <= self.lowest and self.highest <= dtype.highest)


def limits_of(dtype: DType) -> Interval:
    return Interval(int(dtype.lowest), int(dtype.highest))


class Quotient(NamedTuple):
    """It is rounded towards zero. A proof may need one that the program never computes."""

    dividend: Polynomial
    divisor: Polynomial


class Symbol(NamedTuple):
    meaning: Value | Quotient
    interval: Interval
    # A symbol ranks above all those that it is computed from. One that follows from others by plain
    # arithmetic ranks just above them, wherever the program computes it.
    rank: tuple[int, int]


class Integers:
    def __init__(self, program: Program) -> None:
        self.symbols: list[Symbol] = []
        # The statement that gives each value, or to whose body it is given.
        self.definitions: dict[Value, Statement] = {}
        self._numbers: dict[Value | Quotient, int] = {}
        self._ranks: dict[Value, tuple[int, int]] = {}
        self._polynomials: dict[Value, Polynomial] = {}
        self._residues: dict[Value, Polynomial | None] = {}
        statements = [*program.checks, *program.body]
        self._compared = {y for x in instructions(statements, *COMPARISONS) for y in x.operands}
        for number in program.numbers:
            limits = Interval(0, LONGEST_ARRAY) if number in program.lengths else None
            self._add_symbol(number, limits)
        self._survey(statements)

    def of(self, value: Value) -> Polynomial:
        return self._polynomials[value] if value.constant is None else Polynomial(value.constant)

    def modulo_64_bits(self, value: Value) -> Polynomial:
        """It may differ from the value by a multiple of 2**64, and so has fewer symbols.

        If it is a valid index, it does not differ.
        """
        return self._residues.get(value) or self.of(value)

    def unwrapped(
        self, instruction: Instruction, expand: Expansion | None = None
    ) -> Polynomial | None:
        """What a sum, a product or a cast would give if its type had no limits."""
        if any(x.dtype.is_float for x in instruction.operands):
            return None
        return _arithmetic(instruction, [*map(expand or self.of, instruction.operands)])

    def stopping_at(self, computed: Collection[Value], expand: Expansion) -> Expansion:
        """Like `expand`, but it does not take apart a product that is among the computed values."""

        @functools.cache
        def stopping(value: Value) -> Polynomial:
            whole, definition = expand(value), self.definitions.get(value)
            if not isinstance(definition, Instruction) or all(len(x) < 2 for x in whole.terms):
                return whole
            if value in computed:
                return Polynomial.of(self._numbers[value])
            return self.unwrapped(definition, stopping) or whole

        return stopping

    def quotient(self, dividend: Polynomial, divisor: Polynomial) -> Polynomial:
        """The divisor must not be zero."""
        if (whole := dividend.divided_by(divisor)) is not None:
            return whole
        low, high = self.interval(dividend)
        if not (dividend.symbols or divisor.symbols or low < 0 or divisor.constant <= 0):
            return Polynomial(low // divisor.constant)
        if (least := self.interval(divisor).lowest) < 0:
            low, high = min(low, -high), max(high, -low)
        low, high = (x // max(least, 1) for x in (low, high))
        ranks = [self.symbols[x].rank for x in dividend.symbols | divisor.symbols]
        interval = Interval(min(low, 0), max(high, 0))
        return self._symbol(Symbol(Quotient(dividend, divisor), interval, _above(ranks)))

    def is_fixed_in(self, loop: Loop, symbol: int) -> bool:
        """Whether it follows from the values that there are before a loop which carries some."""
        return self.symbols[symbol].rank < min(self._ranks[x] for x in parameters_of(loop))

    def interval(self, polynomial: Polynomial) -> Interval:
        """What follows from each symbol's own interval."""
        lowest = highest = 0
        for monomial, factor in polynomial.terms.items():
            low = high = factor
            for symbol in monomial:
                a, b = self.symbols[symbol].interval
                corners = low * a, low * b, high * a, high * b
                low, high = min(corners), max(corners)
            lowest, highest = lowest + low, highest + high
        return Interval(lowest, highest)

    def _survey(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            self._add_parameters(statement)
            for block in blocks_of(statement):
                self._survey(block.statements)
            for value in results_of(statement):
                self.definitions[value] = statement
                if isinstance(statement, Instruction):
                    self._add_result(statement, value)
                else:
                    self._add_symbol(value)

    def _add_parameters(self, statement: Statement) -> None:
        span = statement.range if isinstance(statement, Loop) else None
        for value in parameters_of(statement):
            self.definitions[value], limits = statement, None
            if span and value is span.counter:
                start, stop = (self.interval(self.of(x)) for x in (span.start, span.stop))
                highest = min(stop.highest, limits_of(value.dtype).highest) - 1
                limits = Interval(start.lowest, max(start.lowest, highest))
            self._add_symbol(value, limits)

    def _add_result(self, instruction: Instruction, result: Value) -> None:
        operation, operands = instruction.operation, instruction.operands
        if OPS[operation].is_safe:
            self._ranks[result] = _above([self._ranks.get(x, (0, 0)) for x in operands])
        is_index = operation in ("index", "offset")
        longest = self.interval(self.of(operands[1])).highest if is_index else None
        self._add_symbol(result, None if longest is None else Interval(0, max(longest - 1, 0)))
        if result.dtype is BOOL or any(x.dtype.is_float for x in (result, *operands)):
            return
        if operation == "/":
            self._polynomials[result] = self.quotient(*map(self.of, operands))
        elif (ideal := self.unwrapped(instruction)) and (
            isinstance(instruction.target, Check) or self.interval(ideal).fits(result.dtype)
        ):
            self._polynomials[result] = ideal
        # A value that some condition limits is of more use whole.
        is_wide = all(x.dtype.numpy.itemsize == 8 for x in (result, *operands[:1]))
        if is_wide and operation != "count" and result not in self._compared:
            self._residues[result] = _arithmetic(instruction, [*map(self.modulo_64_bits, operands)])

    def _add_symbol(self, value: Value, limits: Interval | None = None) -> None:
        rank = self._ranks.setdefault(value, (len(self._ranks) + 1, 0))
        if not value.dtype.is_float:
            widest = limits_of(value.dtype)
            low, high = limits or widest
            interval = Interval(max(low, widest.lowest), min(high, widest.highest))
            self._polynomials[value] = self._symbol(Symbol(value, interval, rank))

    def _symbol(self, symbol: Symbol) -> Polynomial:
        if symbol.meaning not in self._numbers:
            self._numbers[symbol.meaning] = len(self.symbols)
            self.symbols.append(symbol)
        return Polynomial.of(self._numbers[symbol.meaning])


def _above(ranks: Sequence[tuple[int, int]]) -> tuple[int, int]:
    position, height = max(ranks, default=(0, 0))
    return position, height + 1


def _arithmetic(instruction: Instruction, operands: Sequence[Polynomial]) -> Polynomial | None:
    match instruction.operation, operands:
        case "+", (a, b):
            result = a + b
        case "-", (a, b):
            result = a - b
        case "*", (a, b):
            result = a * b
        case "<<", (a, b) if not b.symbols and 0 <= b.constant < 32:
            result = a * 2**b.constant
        case "negative", (a,):
            result = -a
        case "cast" | "count", (a,):
            result = a
        case _:
            return None
    is_small = len(result.terms) <= MOST_TERMS
    return result if is_small and all(len(x) <= _HIGHEST_DEGREE for x in result.terms) else None
