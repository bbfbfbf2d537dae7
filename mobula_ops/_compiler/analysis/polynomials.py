"""Polynomials with integer coefficients, in which the index of an access is written for a proof."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Mapping

# A product of symbols, which are numbered, in ascending order. The empty product is 1.
Monomial = tuple[int, ...]


class Polynomial:
    """It is never changed, so it can be a key. An int can stand for the second of two operands."""

    def __init__(self, terms: Mapping[Monomial, int] | int = 0) -> None:
        terms = {(): terms} if isinstance(terms, int) else terms
        self.terms = {monomial: factor for monomial, factor in terms.items() if factor}

    @staticmethod
    def of(symbol: int) -> Polynomial:
        return Polynomial({(symbol,): 1})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __add__(self, other: Polynomial | int) -> Polynomial:
        total = dict(self.terms)
        for monomial, factor in _terms(other).items():
            total[monomial] = total.get(monomial, 0) + factor
        return Polynomial(total)

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        product: dict[Monomial, int] = collections.defaultdict(int)
        for ours, a in self.terms.items():
            for theirs, b in _terms(other).items():
                product[tuple(sorted(ours + theirs))] += a * b
        return Polynomial(product)

    def __neg__(self) -> Polynomial:
        return Polynomial({monomial: -factor for monomial, factor in self.terms.items()})

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self + -other

    @property
    def constant(self) -> int:
        """The term that has no symbols."""
        return self.terms.get((), 0)

    @property
    def symbols(self) -> set[int]:
        return {symbol for monomial in self.terms for symbol in monomial}

    @property
    def symbol(self) -> int | None:
        """The symbol that this is, if it is just one."""
        return next((x for x in self.symbols if self.terms == {(x,): 1}), None)

    def renamed(self, new: Callable[[int], int]) -> Polynomial:
        """`new` must keep different symbols different."""
        return Polynomial({tuple(sorted(map(new, m))): x for m, x in self.terms.items()})

    def only(self, keeps: Callable[[Monomial, int], bool]) -> Polynomial:
        return Polynomial({m: factor for m, factor in self.terms.items() if keeps(m, factor)})

    def split(self, symbol: int) -> tuple[Polynomial, Polynomial]:
        """(a, b), such that this is a * symbol + b and b lacks the symbol."""
        with_it = {m: factor for m, factor in self.terms.items() if symbol in m}
        a = {m[: m.index(symbol)] + m[m.index(symbol) + 1 :]: x for m, x in with_it.items()}
        return Polynomial(a), Polynomial({m: x for m, x in self.terms.items() if m not in with_it})

    def substituted(self, symbol: int, value: Polynomial) -> Polynomial:
        a, b = self.split(symbol)
        return a.substituted(symbol, value) * value + b if a.terms else b

    def divided_by(self, divisor: Polynomial) -> Polynomial | None:
        """Gives None unless the divisor is a single term that divides each of these."""
        quotients = [_divided(*term, divisor) for term in self.terms.items()]
        is_whole = len(divisor.terms) == 1 and all(quotients)
        return Polynomial(dict(filter(None, quotients))) if is_whole else None

    def without_multiples_of(self, divisor: Polynomial) -> Polynomial:
        """Leaves out each term that the divisor divides, if the divisor is a single term."""
        return self.only(lambda monomial, factor: not _divided(monomial, factor, divisor))


def _terms(x: Polynomial | int) -> Mapping[Monomial, int]:
    return {(): x} if isinstance(x, int) else x.terms


def _divided(monomial: Monomial, factor: int, divisor: Polynomial) -> tuple[Monomial, int] | None:
    if len(divisor.terms) != 1:
        return None
    ((symbols, number),), rest = divisor.terms.items(), [*monomial]
    for symbol in symbols:
        if symbol not in rest:
            return None
        rest.remove(symbol)
    return None if factor % number else (tuple(rest), factor // number)
