"""Polynomials with integer coefficients, in which the index of an access is written for a proof."""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping

# A product of symbols, which are numbered, in ascending order. The empty product is 1.
Monomial = tuple[int, ...]


class Polynomial:
    def __init__(self, terms: Mapping[Monomial, int] | int = 0) -> None:
        terms = {(): terms} if isinstance(terms, int) else terms
        self.terms = {monomial: factor for monomial, factor in terms.items() if factor}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __add__(self, other: Polynomial) -> Polynomial:
        total = collections.Counter(self.terms)
        total.update(other.terms)
        return Polynomial(total)

    def __mul__(self, other: Polynomial) -> Polynomial:
        product: dict[Monomial, int] = collections.defaultdict(int)
        for ours, a in self.terms.items():
            for theirs, b in other.terms.items():
                product[tuple(sorted(ours + theirs))] += a * b
        return Polynomial(product)

    def __neg__(self) -> Polynomial:
        return self * Polynomial(-1)

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + -other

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
        return Polynomial(a), self - Polynomial(with_it)

    def substituted(self, symbol: int, value: Polynomial) -> Polynomial:
        a, b = self.split(symbol)
        return a.substituted(symbol, value) * value + b if a.terms else b

    def without_multiples_of(self, divisor: Polynomial) -> Polynomial:
        """Leaves out each term that the divisor divides, if the divisor is a single term."""
        if len(divisor.terms) != 1:
            return self
        ((symbols, number),) = divisor.terms.items()
        needed = collections.Counter(symbols)
        return self.only(
            lambda m, factor: factor % number != 0 or not needed <= collections.Counter(m)
        )
