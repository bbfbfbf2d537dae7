"""Collects what is known about a program's integers: at each statement, and about each symbol."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._dtypes import BOOL
from ..ir import (
    Block,
    If,
    Instruction,
    Loop,
    Program,
    Range,
    Statement,
    Value,
    blocks_of,
    choice_of,
)
from ..ops import COMPARISONS
from .implications import implied_by
from .integers import Integers, Quotient, limits_of
from .multiples import Multiples
from .polynomials import Polynomial

_NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
# An index that is a multiple of this is taken for that of a record, such as a float4.
_SHORTEST_RECORD = 4


class Bound(NamedTuple):
    """It says that a polynomial is not negative, provided that none of some others is."""

    polynomial: Polynomial
    provided: tuple[Polynomial, ...] = ()
    # Whether those are so unlikely that only a proof of them will do, and not a test.
    needs_proof: bool = False


class Premises(NamedTuple):
    """What holds whenever a statement runs."""

    bounds: tuple[Bound, ...] = ()
    # The conditions that have led there, each with its truth.
    guards: tuple[tuple[Value, bool], ...] = ()

    def and_also(self, *bounds: Bound) -> Premises:
        return self._replace(bounds=(*self.bounds, *bounds))


class Case(NamedTuple):
    """One of the values that a choice can have, and what holds if it does."""

    value: Polynomial
    premises: Premises


class Knowledge:
    def __init__(self, program: Program) -> None:
        self.integers = Integers(program)
        self._of, self._multiples = self.integers.of, Multiples(self.integers.definitions)
        # The premises before each statement, and at the end of each block.
        self.premises: dict[Statement | Block, Premises] = {}
        for statements in (program.checks, program.body):
            self._survey(Block(statements), Premises())

    # What holds at a statement.

    def _survey(self, block: Block, premises: Premises) -> None:
        for statement in block.statements:
            self.premises[statement] = premises
            if isinstance(statement, If):
                sides = [self.assuming(premises, statement.condition, x) for x in (True, False)]
                for side, own in zip(blocks_of(statement), sides, strict=True):
                    self._survey(side, own)
                if _fails(statement.then) or _fails(statement.otherwise):
                    premises = sides[_fails(statement.then)]
            elif isinstance(statement, Loop):
                span = statement.range
                self._survey(statement.body, self._inside(span, premises) if span else premises)
        self.premises[block] = premises

    def _inside(self, span: Range, premises: Premises) -> Premises:
        """The premises of an iteration, which would not run if the loop's range were empty."""
        stop = span.stop
        if (choice := self._choice(stop)) and choice[2] is span.start:
            premises, stop = self.assuming(premises, choice[0], True), choice[1]
        operation, operands = self._operation(stop)
        counter, start = self._of(span.counter), self._of(span.start)
        end = self._of(operands[0] if operation == "count" else stop)
        bounds = [end - start - 1, counter - start, end - counter - 1]
        # A product of lengths is positive only if each of them is.
        factors = end.symbols if len(end.terms) == 1 and start == Polynomial() else set()
        if all(self.integers.symbols[x].interval.lowest >= 0 for x in factors):
            bounds += [Polynomial.of(x) - 1 for x in sorted(factors) if end.symbol is None]
        return premises.and_also(*map(Bound, bounds))

    def assuming(self, premises: Premises, condition: Value, truth: bool) -> Premises:
        """Adds what follows if a condition is true, or if it is false."""
        for guard in implied_by(condition, truth, self.integers.definitions):
            if guard not in premises.guards:
                bounds = (*premises.bounds, *self._compared(*guard))
                premises = Premises(bounds, (*premises.guards, guard))
        return premises

    def _compared(self, condition: Value, truth: bool) -> Sequence[Bound]:
        operation, operands = self._operation(condition)
        if operation == "is_present":
            return [Bound(self._of(condition) - 1)] * truth
        if operation not in (*COMPARISONS, "cast") or operands[0].dtype.is_float:
            return []
        gap = self._of(operands[0]) - (0 if operation == "cast" else self._of(operands[1]))
        operation = "!=" if operation == "cast" else operation
        operation = operation if truth else _NEGATED[operation]
        if operation == "<" and (power := self._multiples.of(operands[0])) > 1:
            # The index of a record's first field leaves room for the others, if the end is even.
            last = self.integers.quotient(self._of(operands[1]) - 1, Polynomial(power)) * power
            return [Bound(last - self._of(operands[0]))]
        gaps = dict.fromkeys([gap, gap + self._remainder_less_symbol(operands[0])])
        return [y for x in gaps for y in _signs(x, operation)]

    def _remainder_less_symbol(self, value: Value) -> Polynomial:
        """With this, `j % 2 == 1` also says something of `j / 2`."""
        operation, operands = self._operation(value)
        if operation != "%" or (operands[1].constant or 0) <= 0:
            return Polynomial()
        a, b = map(self._of, operands)
        return a - self.integers.quotient(a, b) * b - self._of(value)

    # What holds of a symbol, wherever it has a value.

    def bounds_of(self, symbol: int) -> Iterator[Bound]:
        meaning, interval, _ = self.integers.symbols[symbol]
        own = Polynomial.of(symbol)
        if isinstance(meaning, Quotient):
            yield from _bounds_of_quotient(own, *meaning)
        elif meaning.dtype is BOOL:
            yield Bound(-own + 1)
        elif isinstance(definition := self.integers.definitions.get(meaning), Instruction):
            yield from self._bounds_of_result(own, definition, meaning)
        if interval.lowest == 0:
            yield Bound(own)

    def _bounds_of_result(
        self, own: Polynomial, instruction: Instruction, result: Value
    ) -> Sequence[Bound]:
        if (ideal := self.integers.unwrapped(instruction)) is not None:
            # A value that is too high wraps round to a lower one, and the other way round.
            lowest, highest = limits_of(result.dtype)
            return Bound(ideal - own, (ideal - lowest,)), Bound(own - ideal, (-ideal + highest,))
        if any(x.dtype.is_float for x in instruction.operands):
            return []
        match instruction.operation, [*map(self._of, instruction.operands)]:
            case "team_size" | "shortest_segment" | "segment_length", _:
                return [Bound(own - 1)]
            case "first_in_share" | "segment_number" | "row_team", _:
                return [Bound(own)]
            case "index" | "offset", (_, length):
                return [Bound(length - own - 1)]
            case "%", (a, b):
                above = self._above_remainder(own, instruction.operands[0], b)
                return above, Bound(own, (a,)), Bound(own + b - 1, (b,))
            case "max" | "std::max", (a, b):
                return Bound(own - b), Bound(own - a)
            case "min" | "std::min", (a, b):
                return Bound(b - own), Bound(a - own)
            case "&", (a, b):
                return [Bound(y, (x,)) for x in (b, a) for y in (own, x - own)]
            case ">>", (a, b) if not b.symbols and 0 <= b.constant < 32:
                rest = a - own * 2**b.constant
                return Bound(own, (a,)), Bound(rest), Bound(-rest + (2**b.constant - 1))
        return []

    def _above_remainder(self, own: Polynomial, dividend: Value, divisor: Polynomial) -> Bound:
        """The column of a record leaves room for its fields, if each row has whole records."""
        if (power := self._multiples.of(dividend)) < _SHORTEST_RECORD:
            return Bound(divisor - own - 1, (divisor,))
        whole = self.integers.quotient(divisor, Polynomial(power)) * power
        return Bound(divisor - own - power, (divisor, whole - divisor))

    def cases_of(self, value: Value, premises: Premises) -> Sequence[Case]:
        """There are none unless the value is a choice."""
        if choice := self._choice(value):
            condition, *sides = choice
            return [
                Case(self._of(side), self.assuming(premises, condition, truth))
                for side, truth in zip(sides, (True, False), strict=True)
            ]
        operation, operands = self._operation(value)
        if (operation := operation.removeprefix("std::")) not in ("min", "max", "abs"):
            return []
        a, b = self._of(operands[0]), self._of(operands[-1])
        if operation == "abs":
            if self.integers.interval(a).lowest <= value.dtype.lowest:
                return []  # The lowest integer has no absolute value.
            b = -a
        lead = b - a if operation == "min" else a - b
        return Case(a, premises.and_also(Bound(lead))), Case(b, premises.and_also(Bound(-lead - 1)))

    def _operation(self, value: Value) -> tuple[str, Sequence[Value]]:
        definition = self.integers.definitions.get(value)
        if isinstance(definition, Instruction):
            return definition.operation, definition.operands
        return "", ()

    def _choice(self, value: Value) -> Sequence[Value]:
        return choice_of(value, self.integers.definitions.get(value))


def _signs(gap: Polynomial, comparison: str) -> Sequence[Bound]:
    """What it says if the gap compares with zero in this way."""
    match comparison:
        case "==":
            return Bound(gap), Bound(-gap)
        case "!=":
            return [Bound(x - 1, (x,), needs_proof=True) for x in (gap, -gap)]
        case order:
            return [Bound((gap if ">" in order else -gap) - ("=" not in order))]


def _bounds_of_quotient(own: Polynomial, a: Polynomial, b: Polynomial) -> Sequence[Bound]:
    """The divisor is not zero, or there would be no quotient."""
    rest = a - own * b
    return [
        *(Bound(rest, (x, b)) for x in (a, own - 1)),
        Bound(b - rest - 1, (b,)),
        Bound(own, (a, b)),
    ]


def _fails(block: Block) -> bool:
    return any(isinstance(x, Instruction) and x.operation == "fail" for x in block.statements)
