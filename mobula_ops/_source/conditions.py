"""Evaluates the condition of an #if without a compiler, and says whether the answer is sure."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .tokens import integer_literal


class Guess(NamedTuple):
    """The value of an expression. It is not `sure` if it depends on a macro that we cannot see."""

    value: int
    sure: bool


UNKNOWN = Guess(0, False)

# Maps each binary operator to its precedence and its function.
_BINARY: dict[str, tuple[int, Callable[[int, int], int]]] = {
    "||": (1, lambda a, b: bool(a or b)),
    "&&": (2, lambda a, b: bool(a and b)),
    "|": (3, operator.or_),
    "^": (4, operator.xor),
    "&": (5, operator.and_),
    "==": (6, operator.eq),
    "!=": (6, operator.ne),
    "<": (7, operator.lt),
    ">": (7, operator.gt),
    "<=": (7, operator.le),
    ">=": (7, operator.ge),
    "+": (8, operator.add),
    "-": (8, operator.sub),
    "*": (9, operator.mul),
    "/": (9, operator.floordiv),
    "%": (9, operator.mod),
}
_WORDS = {"or": "||", "and": "&&", "not": "!", "true": "1", "false": "0"}


def evaluate(terms: Sequence[str | Guess]) -> Guess:
    """Evaluates tokens whose macros have been replaced. Returns UNKNOWN if they do not parse."""
    pending = [_WORDS.get(term, term) if isinstance(term, str) else term for term in terms][::-1]
    try:
        result = _expression(pending, 0)
    except (ValueError, IndexError, ZeroDivisionError, RecursionError):
        return UNKNOWN
    return UNKNOWN if pending else result


def _expression(pending: list[str | Guess], outer_precedence: int) -> Guess:
    left = _operand(pending)
    while pending and (symbol := pending[-1]) in _BINARY and _BINARY[symbol][0] > outer_precedence:
        pending.pop()
        precedence, apply = _BINARY[symbol]
        right = _expression(pending, precedence)
        short_circuits = symbol in ("||", "&&") and any(
            side.sure and bool(side.value) == (symbol == "||") for side in (left, right)
        )
        left = _bounded(
            apply(left.value, right.value), short_circuits or (left.sure and right.sure)
        )
    return left


def _operand(pending: list[str | Guess]) -> Guess:
    term = pending.pop()
    if isinstance(term, Guess):
        return term
    if term == "!":
        value, sure = _operand(pending)
        return Guess(not value, sure)
    if term == "(":
        inner = _expression(pending, 0)
        if pending.pop() != ")":
            raise ValueError(term)
        return inner
    number = integer_literal(term)
    if number is None:
        raise ValueError(term)
    return _bounded(number, True)


def _bounded(value: int, sure: bool) -> Guess:
    """Gives up on negative and huge values, for which C's arithmetic differs from Python's."""
    return Guess(value, sure) if 0 <= value < 1 << 63 else UNKNOWN
