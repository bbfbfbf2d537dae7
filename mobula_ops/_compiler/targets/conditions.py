"""Writes the code that tests a condition of analysis/ranges.py. That code must not overflow."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable

from ..._dtypes import BOOL, FLOAT64, INT64, DType
from ..analysis.integers import LONGEST_ARRAY, Integers, Quotient
from ..analysis.polynomials import Monomial, Polynomial
from ..analysis.ranges import ALWAYS, Condition, both
from ..building import Builder
from ..ir import Instruction, Value, constant
from ..ops import OPS, cannot_trap
from ..request import Place


class ConditionWriter(Builder):
    def __init__(self, integers: Integers, in_scope: Collection[Value], place: Place) -> None:
        super().__init__()
        self._integers, self._in_scope, self.place = integers, in_scope, place
        self._is_known: dict[Value, bool] = {}

    def knows(self, symbol: int) -> bool:
        """Whether a condition may mention this symbol."""
        meaning = self._integers.symbols[symbol].meaning
        if isinstance(meaning, Quotient):
            return all(self.knows(x) for part in meaning for x in part.symbols)
        return self._can_compute(meaning)

    def _can_compute(self, value: Value) -> bool:
        if value.constant is not None or value in self._in_scope:
            return True
        if value not in self._is_known:
            definition = self._integers.definitions.get(value)
            self._is_known[value] = (
                isinstance(definition, Instruction)
                and cannot_trap(definition)
                and all(map(self._can_compute, definition.operands))
            )
        return self._is_known[value]

    def all_of(self, conditions: Iterable[Condition]) -> Value:
        # The conditions that are waived in the same calls become one.
        merged: dict[Condition, Condition] = {}
        for first, *others in conditions:
            merged[(*others,)] = both(self._integers, merged.get((*others,), ALWAYS), (first,))
        return self._each([self._any_of((*x, *others)) for others, x in merged.items()])

    def _any_of(self, condition: Condition) -> Value:
        return self.any_of(self._each(map(self._is_not_negative, x)) for x in condition)

    def _each(self, values: Iterable[Value]) -> Value:
        join = functools.partial(self.compute, "&")
        return functools.reduce(join, dict.fromkeys(values), constant(True, BOOL))

    def _is_not_negative(self, polynomial: Polynomial) -> Value:
        symbol = min(polynomial.symbols)
        meaning, own = self._integers.symbols[symbol].meaning, Polynomial.of(symbol)
        if isinstance(meaning, Value) and meaning.dtype is BOOL and polynomial in (own - 1, -own):
            flag = self._value(meaning)
            return self.compute("!", flag) if polynomial == -own else flag
        number = polynomial.constant
        more = polynomial.only(lambda monomial, factor: bool(monomial) and factor > 0)
        less = more + number - polynomial
        ways = [(less, more + number), (less - number, more)]
        ways = ways if number >= 0 else ways[::-1]
        sides = next((x for x in ways if all(map(self._fits_int64, x))), None)
        dtype = INT64 if sides else FLOAT64
        return self.compute("<=", *(self._sum(x, dtype) for x in sides or ways[0]))

    def _fits_int64(self, polynomial: Polynomial) -> bool:
        """Whether each partial sum does. A quotient needs floats, as its divisor may be zero."""
        if any(isinstance(self._integers.symbols[x].meaning, Quotient) for x in polynomial.symbols):
            return False
        terms = [self._integers.interval(Polynomial({m: x})) for m, x in polynomial.terms.items()]
        lowest, highest = sum(min(x, 0) for x, _ in terms), sum(max(x, 0) for _, x in terms)
        return bool(INT64.lowest <= lowest and highest <= INT64.highest)

    def _sum(self, polynomial: Polynomial, dtype: DType) -> Value:
        ordered = sorted(polynomial.terms.items(), key=lambda term: -len(term[0]))
        terms = [self._term(*x, dtype) for x in ordered] or [constant(0, dtype)]
        return functools.reduce(functools.partial(self.compute, "+"), terms)

    def _term(self, monomial: Monomial, factor: int, dtype: DType) -> Value:
        """As a float it is either exact, and so is a sum of such terms, or it is NaN."""
        result = constant(factor, dtype)
        for symbol in monomial:
            result = self.compute("*", result, self._symbol(symbol, dtype))
        largest = max(map(abs, self._integers.interval(Polynomial({monomial: factor}))))
        is_exact = dtype is INT64 or not monomial or largest <= LONGEST_ARRAY
        return result if is_exact else self.compute("exact", result)

    def _symbol(self, symbol: int, dtype: DType) -> Value:
        meaning = self._integers.symbols[symbol].meaning
        if isinstance(meaning, Value):
            return self.cast(self._value(meaning), dtype)
        ratio = self.compute("/", *(self._sum(x, dtype) for x in meaning))
        return self.compute("whole", ratio)

    def _value(self, value: Value) -> Value:
        """One that the loop computes is computed again here."""
        definition = self._integers.definitions.get(value)
        if value in self._in_scope or not isinstance(definition, Instruction):
            return value
        operands = map(self._value, definition.operands)
        target = definition.target if OPS[definition.operation].check is None else None
        return self.emit(definition.operation, *operands, dtype=value.dtype, target=target)  # type: ignore[no-any-return]
