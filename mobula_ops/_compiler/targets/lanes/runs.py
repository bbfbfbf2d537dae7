"""Cuts a loop into runs, if its body takes the counter apart, as in `y(i / w, i % w)`.

Within a run, each such quotient is fixed and each remainder counts up. So the loop over a run has
no division, and its accesses are consecutive.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...._dtypes import INT64, UINT64
from ...building import Builder
from ...folding import holds_all_of, is_wide
from ...ir import (
    Block,
    Carried,
    Instruction,
    Loop,
    Range,
    Statement,
    Value,
    constant,
    instructions,
    replaced,
)
from ...ops import FIELD_COUNTS
from ...passes.ahead import Ahead

# A run that is cut at each multiple of a smaller constant would leave most lanes idle.
_SMALLEST_DIVISOR = 8
_ZERO, _ONE = constant(0, INT64), constant(1, INT64)


class _Cut(NamedTuple):
    """The counter, or the remainder of an earlier cut, divided by a number."""

    earlier: _Cut | None
    divisor: Value


class Runs:
    """The counter must not be negative, and each division that is made needs a positive divisor."""

    def __init__(self, loop: Loop, definitions: Mapping[Value, Statement]) -> None:
        self._loop, self._span, self._definitions = loop, loop.span, definitions
        # Whether the counter is converted to 32 bits before it is divided, and so must fit them.
        self.narrows = False
        self._cuts: dict[Instruction, _Cut] = {}
        for dividend, scale in self._multiples():
            # An iteration that takes several elements multiplies the counter before it divides it.
            self.scale = scale
            self._find_cuts(dividend)
            if self._cuts:
                break
        self.divisors = [*dict.fromkeys(x.divisor for x in self._cuts.values())]

    @property
    def is_proved(self) -> bool:
        """Whether that is known without any test before the loop."""
        is_unsure = any(x.target or x.operands[1].dtype is UINT64 for x in self._cuts)
        return self._span.start.constant == 0 and not (is_unsure or self.narrows)

    def _multiples(self) -> Iterator[tuple[Value, int]]:
        """The counter, and then each product of it and a record's length, with that factor."""
        yield self._span.counter, 1
        same = {self._span.counter}
        for x in instructions([self._loop], "cast", "*"):
            if not (x.result and is_wide(x.result) and same.intersection(x.operands)):
                continue
            if x.operation == "cast":
                same.add(x.result)
            else:
                yield from (
                    (x.result, y.constant) for y in x.operands if y.constant in FIELD_COUNTS
                )

    def _find_cuts(self, dividend: Value) -> None:
        ahead = Ahead(self._loop)
        # The dividend and the remainders, each with the cut that leaves it.
        counting: dict[Value, _Cut | None] = {dividend: None}
        quotients: dict[Value, _Cut] = {}
        narrowed = set() if dividend is self._span.counter else {dividend}
        for x in instructions([self._loop], "cast", "/", "%", "-"):
            if not x.result or not is_wide(x.result):
                continue
            a, b = x.operands[0], x.operands[-1]
            if x.operation == "cast" and a in quotients:
                quotients[x.result] = quotients[a]
            if a not in counting:
                continue
            if a in narrowed or x.result.dtype.highest < a.dtype.highest:
                narrowed.add(x.result)
            if x.operation == "cast":
                counting[x.result] = counting[a]
            elif x.operation == "-":
                if cut := self._cut_that_leaves(counting[a], b, quotients):
                    counting[x.result] = cut
            elif ahead.can_compute(b) and self._is_an_axis(b, counting[a]):
                self._cuts[x] = cut = _Cut(counting[a], b)
                (quotients if x.operation == "/" else counting)[x.result] = cut
                self.narrows |= a in narrowed

    def _cut_that_leaves(
        self, earlier: _Cut | None, whole: Value, quotients: Mapping[Value, _Cut]
    ) -> _Cut | None:
        """For a remainder that is written as `a - a / d * d`, in which `whole` is the product."""
        factors = self._factors(whole)
        for quotient in factors & collections.Counter([*quotients]):
            cut = quotients[quotient]
            if cut.earlier == earlier and factors == self._factors(cut.divisor, quotient):
                return cut
        return None

    def _is_an_axis(self, divisor: Value, earlier: _Cut | None) -> bool:
        """A remainder may also be divided by a stride or a scale, which is small."""
        if divisor.constant is not None:
            return bool(divisor.constant >= _SMALLEST_DIVISOR * self.scale)
        return earlier is None or self._factors(divisor) <= self._factors(earlier.divisor)

    def _factors(self, *values: Value) -> collections.Counter[Value]:
        factors: collections.Counter[Value] = collections.Counter()
        for value in values:
            x = self._definitions.get(value)
            if isinstance(x, Instruction) and _is_exact_product(x, value):
                factors += self._factors(*x.operands)
            else:
                factors[value] += 1
        return factors

    def one_run(self) -> Loop:
        """The loop over one run, for an estimate."""
        bases = {x: Value(INT64) for x in self._cuts}
        return self._run(Value(INT64), Value(INT64), bases, [x.initial for x in self._loop.carried])

    def nested(self, start: Value, stop: Value) -> list[Statement]:
        """A serial loop over the runs between these int64 ends, with a loop over each run."""
        loop, is_backwards, code = self._loop, self._span.is_backwards, Ahead(self._loop)
        divisors = {x: code.cast(code.value(x), INT64) for x in self.divisors}
        divisors = {x: code.compute("max", y, _ONE) for x, y in divisors.items()}
        scale = constant(self.scale, INT64)
        edge = code.variable(INT64, "edge", stop if is_backwards else start)
        holders = [code.variable(x.current.dtype, x.current.name, x.initial) for x in loop.carried]

        def divided(operation: str, index: Value, cut: _Cut) -> Value:
            earlier = cut.earlier and divided("%", index, cut.earlier)
            dividend = earlier or code.compute("*", index, scale)
            return code.compute(operation, dividend, divisors[cut.divisor])

        with code.block() as body:
            near = code.read(edge)
            length = code.compute("-", *((near, start) if is_backwards else (stop, near)))
            has_more = code.compute(">", length, _ZERO)
            with code.only_if(has_more):
                for cut in dict.fromkeys(self._cuts.values()):
                    if is_backwards:
                        room = code.compute(
                            "+", divided("%", code.compute("-", near, _ONE), cut), scale
                        )
                    else:
                        room = code.compute("-", divisors[cut.divisor], divided("%", near, cut))
                        room = code.compute("+", room, constant(self.scale - 1, INT64))
                    length = code.compute("min", length, code.compute("/", room, scale))
                far = code.compute("-" if is_backwards else "+", near, length)
                first = far if is_backwards else near
                bases = {x: divided(x.operation, first, cut) for x, cut in self._cuts.items()}
                initials = [*map(code.read, holders)]
                inner = self._run(first, length, bases, initials)
                code.statements.append(inner)
                for holder, carried in zip(holders, inner.carried, strict=True):
                    code.write(holder, carried.result)
                code.write(edge, far)
        code.statements.append(Loop(body, loop.place, None, has_more))
        for holder, carried in zip(holders, loop.carried, strict=True):
            code.statements.append(Instruction("read", (), carried.result, holder, loop.place))
        return code.statements

    def _run(
        self,
        first: Value,
        length: Value,
        bases: Mapping[Instruction, Value],
        initials: Sequence[Value],
    ) -> Loop:
        loop, step = self._loop, Value(INT64, "step")

        def defined(result: Value | None, base: Value, gain: int) -> list[Statement]:
            code = Builder()
            code.place = loop.place
            value = code.compute("+", base, code.compute("*", step, constant(gain, INT64)))
            return [*code.statements, Instruction("cast", (value,), result, None, loop.place)]

        gains = {"/": 0, "%": self.scale}
        changes = {x: defined(x.result, base, gains[x.operation]) for x, base in bases.items()}
        statements = [
            *defined(self._span.counter, first, 1),
            *replaced(loop.body.statements, changes),
        ]
        carried = [
            Carried(initial, x.current, Value(x.result.dtype, x.result.name))
            for initial, x in zip(initials, loop.carried, strict=True)
        ]
        span = Range(step, _ZERO, length, is_backwards=self._span.is_backwards)
        return replace(loop, body=Block(statements, loop.body.outputs), range=span, carried=carried)


def _is_exact_product(x: Instruction, result: Value) -> bool:
    """A conversion that loses nothing counts as a product with one factor."""
    if x.operation == "cast":
        return holds_all_of(result.dtype, x.operands[0].dtype)
    return x.operation == "*" and result.dtype.kind == "int"
