"""Proves that a polynomial of a program's integers is never negative, or finds when that is so.

The method is to eliminate the goal's symbols one by one, from the highest rank down. To show that
`n*c - 1 - (i*c + j)` is not negative, add the bound `c - 1 - j` and then `c` times `n - 1 - i`.
If the only symbols left are known before a loop begins, the goal becomes a condition to test there.

A proof that is not found costs only the time of a check, so the search is short.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TypeVar

from ..ir import Carried, Instruction, Loop, Value
from ..ops import LANE_MARKS
from .integers import MOST_TERMS, Integers, Quotient, limits_of
from .polynomials import Polynomial
from .premises import Bound, Knowledge, Premises

# Any one of the alternatives is enough. Each says that none of its polynomials is negative.
Alternative = tuple[Polynomial, ...]
Condition = tuple[Alternative, ...]
ALWAYS: Condition = ((),)
NEVER: Condition = ()
_MOST_STEPS, _MOST_ALTERNATIVES, _DEEPEST = 400, 2, 40
# Goals that together imply another.
_Steps = Sequence[tuple[Polynomial, Premises]]
# A check's operation, one of its goals without the constant, and its premises.
_Family = tuple[str, Polynomial, Premises]
_T = TypeVar("_T")


class Ranges:
    def __init__(self, knowledge: Knowledge) -> None:
        self.knowledge, self.integers = knowledge, knowledge.integers
        self._drifts: dict[Value, list[Bound]] = {}

    def holds(self, goal: Polynomial, premises: Premises) -> bool:
        return _Search(self, None).condition(goal, premises) == ALWAYS

    def passes(self, check: Instruction) -> bool:
        """Whether a checked instruction never fails."""
        premises = self.knowledge.premises[check]
        return all(self.holds(goal, premises) for goal in self._goals(check))

    def conditions_for(
        self,
        checks: Sequence[Instruction],
        loop: Loop,
        is_known: Callable[[int], bool],
        computed: Collection[Value],
    ) -> dict[Instruction, Condition]:
        """For each check in a loop: a condition on the symbols known before, under which it passes.

        It is quick to test if it uses the products that have been `computed` there.
        """
        # Of goals that differ only in a constant, as a record's do, the strictest serves for all.
        least: dict[_Family, int] = {}
        families: dict[Instruction, list[_Family]] = {x: [] for x in checks}
        for check, own in families.items():
            for goal in self._goals(check, computed):
                variable = goal - goal.constant if goal.symbols else goal
                own.append(key := (check.operation, variable, self.knowledge.premises[check]))
                number = goal.constant - variable.constant
                least[key] = min(number, least.get(key, number))

        @functools.cache
        def condition(key: _Family) -> Condition:
            return _Search(self, is_known).condition(key[1] + least[key], key[2])

        found = dict.fromkeys(checks, ALWAYS)
        for check, own in families.items():
            for key in own:
                found[check] = found[check] and both(self.integers, found[check], condition(key))
        return {x: self._or_unreached(found[x], x, loop, is_known) for x in checks}

    def _or_unreached(
        self, found: Condition, check: Instruction, loop: Loop, is_known: Callable[[int], bool]
    ) -> Condition:
        """A call that never reaches the check, such as one without an optional array, is safe."""
        if found in (ALWAYS, NEVER):
            return found
        guards = self.knowledge.premises[check].guards
        for guard, truth in guards[len(self.knowledge.premises[loop].guards) :]:
            flag = self.integers.of(guard)
            if all(map(is_known, flag.symbols)):
                found += at_least_zero(-flag if truth else flag - 1)
        return found

    def _goals(self, check: Instruction, computed: Collection[Value] = ()) -> Sequence[Polynomial]:
        integers, operands = self.integers, check.operands
        if check.operation in ("index", "offset"):
            index = integers.stopping_at(computed, integers.modulo_64_bits)(operands[0])
            return index, integers.modulo_64_bits(operands[1]) - index - 1
        if check.operation in ("/", "%", "non_null", *LANE_MARKS):
            return [integers.of(operands[-1]) - 1]
        ideal = integers.unwrapped(check, integers.stopping_at(computed, integers.of))
        if ideal is None or check.result is None:
            return [Polynomial(-1)]
        lowest, highest = limits_of(check.result.dtype)
        return ideal - lowest, -ideal + highest

    def drift_of(self, value: Value) -> list[Bound]:
        """A carried value that no iteration lowers is never below its first value, and so on."""
        loop = self.integers.definitions.get(value)
        if value not in self._drifts and isinstance(loop, Loop):
            self._drifts[value] = []
            for carried, output in zip(loop.carried, loop.body.outputs, strict=True):
                if value in (carried.current, carried.result):
                    way = self.integers.of(value) - self.integers.of(carried.initial)
                    self._drifts[value] = [
                        Bound(way * sign, provided)
                        for sign in (1, -1)
                        for provided in self._moves_only(sign, loop, carried, output)
                    ]
        return self._drifts.get(value, [])

    def _moves_only(self, sign: int, loop: Loop, carried: Carried, output: Value) -> Condition:
        """When no step has the other sign. An unsigned one must also stop before it wraps round."""
        first, current, following = map(self.integers.of, (*carried[:2], output))
        so_far = self.knowledge.premises[loop.body].and_also(Bound((current - first) * sign))
        search = _Search(self, functools.partial(self.integers.is_fixed_in, loop))
        return search.condition((following - current) * sign, so_far)


class _Search:
    def __init__(self, ranges: Ranges, is_known: Callable[[int], bool] | None) -> None:
        """Without `is_known`, it looks only for a proof."""
        self._ranges, self._knowledge, self._integers = ranges, ranges.knowledge, ranges.integers
        self._is_known = is_known
        self._found: dict[tuple[Polynomial, Premises], Condition] = {}
        self._depth = 0

    def condition(self, goal: Polynomial, premises: Premises) -> Condition:
        lowest, highest = self._integers.interval(goal)
        if lowest >= 0 or highest < 0:
            return ALWAYS if lowest >= 0 else NEVER
        if (key := (goal, premises)) not in self._found:
            is_over = len(self._found) > _MOST_STEPS or self._depth > _DEEPEST
            if is_over or len(goal.terms) > MOST_TERMS:
                return NEVER
            self._found[key] = NEVER  # A goal is of no help in its own proof.
            self._depth += 1
            self._found[key] = self._eliminated(goal, premises)
            self._depth -= 1
        return self._found[key]

    def _eliminated(self, goal: Polynomial, premises: Premises) -> Condition:
        symbol = self._first(goal)
        if self._is_known and self._is_known(symbol):
            if self._ranges.holds(goal, premises):
                return ALWAYS
            return NEVER if _is_unlikely(goal) else at_least_zero(goal)
        found = NEVER
        for steps in self._ways(goal, symbol, premises):
            whole = ALWAYS
            for step in steps:
                whole = whole and both(self._integers, whole, self.condition(*step))
            if (found := _either([*found, *whole])) == ALWAYS:
                break
        return found

    def _first(self, polynomial: Polynomial) -> int:
        """The symbol to eliminate first."""
        is_known, symbols = self._is_known, self._integers.symbols
        return max(
            polynomial.symbols, key=lambda x: (not (is_known and is_known(x)), symbols[x].rank, x)
        )

    def _ways(self, goal: Polynomial, symbol: int, premises: Premises) -> Iterator[_Steps]:
        for bound in self._bounds(symbol, premises):
            if steps := _reduced(goal, symbol, bound.polynomial):
                factor, rest = steps
                yield [(x, premises) for x in (factor, rest, *bound.provided)]
        value = self._integers.symbols[symbol].meaning
        if isinstance(value, Value) and (cases := self._knowledge.cases_of(value, premises)):
            possible = [x for x in cases if not _contradicts(x.premises, premises)]
            yield [(goal.substituted(symbol, x.value), x.premises) for x in possible]

    def _bounds(self, symbol: int, premises: Premises) -> Iterator[Bound]:
        """The innermost premise comes first, as the likeliest to matter."""
        for bound in reversed(premises.bounds):
            if symbol in bound.polynomial.symbols and self._first(bound.polynomial) == symbol:
                is_test = bound.needs_proof and self._is_known
                if not is_test or all(self._ranges.holds(x, premises) for x in bound.provided):
                    yield Bound(bound.polynomial) if is_test else bound
        meaning, interval, _ = self._integers.symbols[symbol]
        own = Polynomial.of(symbol)
        if isinstance(meaning, Quotient):
            yield from self._extremes(own, meaning, premises)
        else:
            yield from self._ranges.drift_of(meaning)
        yield from self._knowledge.bounds_of(symbol)
        # As a condition, a type's limits would ask too much of an array's length.
        if self._is_known is None:
            yield from (Bound(own - interval.lowest), Bound(-own + interval.highest))

    def _extremes(self, own: Polynomial, quotient: Quotient, premises: Premises) -> Iterator[Bound]:
        """A quotient is highest or lowest where its dividend is. This loses nothing to rounding."""
        dividend, divisor = quotient
        if (whole := (dividend + 1).divided_by(divisor)) is not None:
            yield Bound(whole - own - 1, (whole - 1, divisor))
        if not dividend.symbols or (self._is_known and self._is_known(self._first(dividend))):
            return
        factor, _ = dividend.split(symbol := self._first(dividend))
        for bound in () if factor.symbols else self._bounds(symbol, premises):
            sign, rest = bound.polynomial.split(symbol)
            if sign in (Polynomial(1), Polynomial(-1)):
                end = self._integers.quotient(dividend.substituted(symbol, -rest * sign), divisor)
                gap = own - end if (sign * factor).constant > 0 else end - own
                yield Bound(gap, (*bound.provided, divisor))


def _reduced(goal: Polynomial, symbol: int, bound: Polynomial) -> Sequence[Polynomial]:
    """Writes the goal as `factor * bound + rest`, such that the symbol's term cancels."""
    ours, theirs = goal.split(symbol)[0], bound.split(symbol)[0]
    if (factor := ours.divided_by(theirs)) is not None:
        is_of_use = max(factor.terms.values()) > 0
        return (factor, goal - factor * bound) if is_of_use else ()
    if theirs.symbols or not theirs.constant:
        return ()
    # An integer is not negative if a multiple of it is above minus the multiplier.
    scale = abs(theirs.constant)
    return _reduced(goal * scale + (scale - 1), symbol, bound)


def _contradicts(extended: Premises, premises: Premises) -> bool:
    added = extended.guards[len(premises.guards) :]
    return any((guard, not truth) in premises.guards for guard, truth in added)


def _is_unlikely(goal: Polynomial) -> bool:
    """Whether a condition would hold only if some argument were negative or tiny."""
    return goal.constant < 2 and all(x < 0 for monomial, x in goal.terms.items() if monomial)


def at_least_zero(polynomial: Polynomial) -> Condition:
    if polynomial.symbols:
        return ((polynomial,),)
    return ALWAYS if polynomial.constant >= 0 else NEVER


def both(integers: Integers, first: Condition, second: Condition) -> Condition:
    def implies(a: Polynomial, b: Polynomial) -> bool:
        return integers.interval(b - a).lowest >= 0

    joined = (_strongest([*a, *b], implies) for a in first for b in second)
    return _either([*joined])


def _either(alternatives: Sequence[Alternative]) -> Condition:
    """Keeps the likeliest few. The simplest usually says that an array has its proper shape."""
    kept = _strongest(sorted(alternatives, key=_terms_in), _is_likelier)[:_MOST_ALTERNATIVES]
    return tuple(x for x in kept if _terms_in(x) <= _terms_in(kept[0]) + 1)


def _terms_in(alternative: Alternative) -> int:
    return sum(len(x.terms) for x in alternative)


def _is_likelier(first: Alternative, second: Alternative) -> bool:
    """Whether the first holds whenever the second does, as long as no symbol is negative."""
    return all(any(min((a - b).terms.values(), default=0) >= 0 for b in second) for a in first)


def _strongest(items: Iterable[_T], replaces: Callable[[_T, _T], bool]) -> tuple[_T, ...]:
    """Leaves out each item that another makes needless."""
    kept: list[_T] = []
    for item in items:
        if not any(replaces(x, item) for x in kept):
            kept = [*(x for x in kept if not replaces(item, x)), item]
    return tuple(kept)
