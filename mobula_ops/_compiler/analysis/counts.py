"""Finds upper bounds for a program's integers, as expressions over its arguments.

An integer is first written as a polynomial, so that the start of a window cancels out of its end.
Each symbol is then replaced by what the arguments say of it.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Sequence
from itertools import compress

from ..._dtypes import INT32, INT64
from ..._source.signature import Form
from ..._source.work import OPERATIONS, Work
from ..folding import holds_all_of
from ..ir import (
    If,
    Instruction,
    Loop,
    Program,
    Range,
    Value,
    blocks_of,
    choice_of,
    parameters_of,
    walk,
)
from .polynomials import Polynomial
from .premises import Knowledge
from .ranges import Ranges

# How many values may be looked at for one bound. This limits the expression's size too.
_MOST_STEPS = 200
# See mobula/gradient/segments.h. The last two never fall as their first operand rises.
OF_SEGMENTS = ("shortest_segment", "segment_length", "segment_number")


class Unbounded(Exception):
    """An integer may be of any size, as one that is loaded from an array may."""


def joined(operation: str, operands: Iterable[Work]) -> Work:
    """For an operation whose operands may come in any order. It folds the numbers among them."""
    flat: list[Work] = []
    for x in operands:
        flat += x[1:] if isinstance(x, tuple) and x[0] == operation else [x]
    numbers = [x for x in flat if isinstance(x, int)]
    others: list[Work] = [x for x in flat if not isinstance(x, int)]
    if not others or (operation == "*" and 0 in numbers):
        return int(OPERATIONS[operation](numbers))
    if numbers and (number := OPERATIONS[operation](numbers)) != {"+": 0, "*": 1}.get(operation):
        others.insert(0, number)
    return (operation, *others) if len(others) > 1 else others[0]


class Counts:
    """It takes it that no symbol is negative and that nothing wraps round, so it may be too low."""

    def __init__(self, program: Program) -> None:
        self.arguments = _arguments_of(program)
        # For each value: its operation and its operands. "counter" has the end of its loop.
        self._definitions: dict[Value, tuple[str, Sequence[Value]]] = {}
        for x in walk([*program.checks, *program.body]):
            if isinstance(x, Instruction) and x.result:
                self._definitions[x.result] = x.operation, x.operands
            elif isinstance(x, If):
                self._definitions |= {y: ("select", choice_of(y, x)) for y in x.results}
            elif isinstance(x, Loop) and x.range:
                self._definitions[x.range.counter] = "counter", (x.range.stop,)
        self._symbols: list[Value] = []
        self._steps = 0

    def of(self, span: Range) -> Work:
        """For a loop's count. Like `most`, it is never negative, and may raise Unbounded."""
        self._steps = 0
        count = self._polynomial(span.stop) - self._polynomial(span.start)
        return joined("max", [0, self._most(count)])

    def most(self, value: Value) -> Work:
        self._steps = 0
        return joined("max", [0, self._most(self._polynomial(value))])

    # CertainCounts is stricter about these three.

    def _cannot_wrap(self, result: Value, operation: str, operands: Sequence[Value]) -> bool:
        return True

    def _is_natural(self, value: Value) -> bool:
        """Whether it is never negative."""
        return True

    def _exact(self, symbol: Value) -> Work | None:
        return self.arguments.get(symbol)

    def _definition(self, value: Value) -> tuple[str, Sequence[Value]]:
        """A selection of the smaller or the larger of two values comes as "min" or "max"."""
        operation, operands = self._definitions.get(value, ("", ()))
        if operation == "select":
            test, compared = self._definitions.get(operands[0], ("", ()))
            if test in ("<", "<=", ">", ">=") and {*compared} == {*operands[1:]}:
                takes_smaller = ("<" in test) == (compared[0] is operands[1])
                return "min" if takes_smaller else "max", compared
            return operation, operands[1:]
        return operation.removeprefix("std::"), operands

    def _polynomial(self, value: Value) -> Polynomial:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise Unbounded
        if value.constant is not None:
            return Polynomial(int(value.constant))
        operation, operands = self._definition(value)
        is_integral = not any(x.dtype.is_float for x in operands)
        if is_integral and self._cannot_wrap(value, operation, operands):
            if operation in ("cast", "count"):
                return self._polynomial(operands[0])
            if operation == "negative":
                return -self._polynomial(operands[0])
            if operation in ("+", "-", "*"):
                a, b = map(self._polynomial, operands)
                return a + b if operation == "+" else a - b if operation == "-" else a * b
        if value not in self._symbols:
            self._symbols.append(value)
        return Polynomial.of(self._symbols.index(value))

    def _most(self, polynomial: Polynomial) -> Work:
        for symbol in sorted(polynomial.symbols):
            operation, choices = self._definition(value := self._symbols[symbol])
            if operation in ("min", "max", "select") and self._exact(value) is None:
                cases = [polynomial.substituted(symbol, self._polynomial(x)) for x in choices]
                factor = polynomial.split(symbol)[0] * (1 if operation == "min" else -1)
                if operation != "select" and symbol not in factor.symbols and self._rises(factor):
                    return self._least_known(cases)
                return joined("max", map(self._most, cases))
        terms = polynomial.terms.items()
        return joined("+", [self._most_of_term(x, [self._symbols[k] for k in m]) for m, x in terms])

    def _rises(self, factor: Polynomial) -> bool:
        """Whether a product with it rises, or stays, as the other factor rises."""
        values = (self._symbols[x] for x in factor.symbols)
        return min(factor.terms.values()) > 0 and all(map(self._is_natural, values))

    def _most_of_term(self, factor: int, values: Sequence[Value]) -> Work:
        exact = {x: y for x in values if (y := self._exact(x)) is not None}
        scale = joined("*", [factor, *(exact[x] for x in values if x in exact)])
        if not (others := [x for x in values if x not in exact]):
            return scale
        has_factors_sign = all(map(self._is_natural, exact))
        if all(map(self._is_natural, others)):
            if has_factors_sign and factor < 0:
                return 0
            scale = scale if has_factors_sign else joined("max", [0, scale])
        elif len(others) > 1 or factor < 0 or not has_factors_sign:
            raise Unbounded
        return joined("*", [scale, *map(self._bound, others)])

    def _least_known(self, bounds: Sequence[Polynomial]) -> Work:
        known = []
        for bound in bounds:
            with contextlib.suppress(Unbounded):
                known.append(self._most(bound))
        if not known:
            raise Unbounded
        least = joined("min", known)
        return least if len(known) == len(bounds) else self._as_limit(least)

    def _as_limit(self, limit: Work) -> Work:
        """For a bound of something that the data decide. It may raise Unbounded."""
        return limit

    def _bound(self, symbol: Value) -> Work:
        if symbol.dtype.kind == "bool":
            return self._truth(symbol)
        operation, operands = self._definition(symbol)
        if symbol.dtype.is_float or operation not in ("counter", "%", "&", "/", ">>"):
            raise Unbounded
        if operation == "counter":
            return self._most(self._polynomial(operands[0]) - 1)
        (a, b), are_natural = map(self._polynomial, operands), [*map(self._is_natural, operands)]
        if operation in ("%", "&"):
            return self._least_known([*compress([a, b - (operation == "%")], are_natural)])
        if not all(are_natural):
            raise Unbounded
        dividend, divisor = self._most(a), self._exact_sum(b)
        if operation == ">>":
            divisor = 2 ** (divisor % 64) if isinstance(divisor, int) else None
        return dividend if divisor is None else ("/", dividend, joined("max", [1, divisor]))

    def _truth(self, condition: Value) -> Work:
        """It is 0 if the arguments show that the condition is false, and otherwise 1."""
        operation, operands = self._definition(condition)
        with contextlib.suppress(Unbounded):
            if operation == "&":
                return joined("min", [self._most(self._polynomial(x)) for x in operands])
            if operation in ("<", "<=", ">", ">=") and not operands[0].dtype.is_float:
                low, high = map(self._polynomial, operands[:: 1 if "<" in operation else -1])
                gap = self._most(high - low + ("=" in operation))
                return joined("min", [1, joined("max", [0, gap])])
        return 1

    def _exact_sum(self, polynomial: Polynomial) -> Work | None:
        is_exact = all(self._exact(self._symbols[x]) is not None for x in polynomial.symbols)
        return self._most(polynomial) if is_exact else None


class CertainCounts(Counts):
    """Its bounds are never too low, so a result may rest on them."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._ranges = Ranges(Knowledge(program))
        self._is_proved_natural = functools.cache(self._prove_natural)
        self._exacts: dict[Value, Work | None] = {}

    def _cannot_wrap(self, result: Value, operation: str, operands: Sequence[Value]) -> bool:
        """C++ does not let signed arithmetic wrap, and such arithmetic on a count is checked."""
        if operation in ("cast", "count"):
            return holds_all_of(result.dtype, operands[0].dtype)
        return result.dtype in (INT32, INT64)

    def _is_natural(self, value: Value) -> bool:
        return self._is_proved_natural(value)

    def _prove_natural(self, value: Value) -> bool:
        integers = self._ranges.integers
        if not (definition := integers.definitions.get(value)):
            return integers.interval(integers.of(value)).lowest >= 0
        place = blocks_of(definition)[0] if value in parameters_of(definition) else definition
        return self._ranges.holds(integers.of(value), self._ranges.knowledge.premises[place])

    def _exact(self, symbol: Value) -> Work | None:
        if symbol not in self._exacts:
            is_argument = symbol in self.arguments
            self._exacts[symbol] = self.arguments[symbol] if is_argument else self._applied(symbol)
        return self._exacts[symbol]

    def _applied(self, symbol: Value) -> Work | None:
        """Its operation on its operands, if all of those are exact."""
        operation, operands = self._definition(symbol)
        if operation in ("cast", "count") and symbol.dtype is INT32 and operands[0].dtype is INT64:
            whole = self._exact_sum(self._polynomial(operands[0]))
            return _in_32_bits(whole) if whole and self._is_natural(operands[0]) else None
        if symbol.dtype.is_float or operation not in ("min", "max", "/", *OF_SEGMENTS):
            return None
        a, b = (self._exact_sum(self._polynomial(x)) for x in operands)
        if a is None or b is None:
            return None
        if operation == "/":
            return ("/", a, joined("max", [1, b])) if all(map(self._is_natural, operands)) else None
        return (operation, a, b) if operation in OF_SEGMENTS else joined(operation, [a, b])

    def _bound(self, symbol: Value) -> Work:
        operation, operands = self._definition(symbol)
        if operation in ("cast", "count") and not operands[0].dtype.is_float:
            # Whatever wraps round from above becomes lower, and a count does not wrap from below.
            if operation == "count" or self._is_natural(operands[0]):
                return joined("max", [0, self._most(self._polynomial(operands[0]))])
        elif operation in OF_SEGMENTS[1:]:
            iteration, shortest = map(self._polynomial, operands)
            if (exact := self._exact_sum(shortest)) is not None:
                return operation, joined("max", [0, self._most(iteration)]), exact
        return super()._bound(symbol)


def _in_32_bits(natural: Work) -> Work:
    turns = "/", joined("+", [natural, 1 << 31]), 1 << 32
    return joined("+", [natural, joined("*", [-1 << 32, turns])])


def _arguments_of(program: Program) -> dict[Value, Work]:
    arguments: dict[Value, Work] = {x: x.name for x in program.numbers}
    for binding in program.bindings:
        name, form = binding.parameter.name, binding.parameter.type.form
        for axis, number in enumerate(binding.numbers):
            if form is Form.VIEW:
                arguments[number] = "shape", name, axis
            elif form is Form.POINTER:
                arguments[number] = "size", name
            elif form is Form.RANDOM:
                del arguments[number]
    return arguments
