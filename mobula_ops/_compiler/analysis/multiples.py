"""Finds the power of two that an integer is a multiple of. Wrapping round does not change that."""

from __future__ import annotations

from collections.abc import Mapping

from ..ir import Instruction, Loop, Statement, Value, choice_of

# A record has at most so many numbers, so a larger power would be of no more use.
_LARGEST = 16
_DEEPEST = 24


class Multiples:
    def __init__(self, definitions: Mapping[Value, Statement]) -> None:
        self._definitions, self._known = definitions, dict[Value, int]()

    def of(self, value: Value, depth: int = 0) -> int:
        if "int" not in value.dtype.kind or depth > _DEEPEST:
            return 1
        if value.constant is not None:
            return min(int(value.constant & -value.constant) or _LARGEST, _LARGEST)
        if value not in self._known:
            self._known[value] = self._computed(value, depth + 1)
        return self._known[value]

    def never_meet(self, first: Value, second: Value) -> bool:
        """Whether two indices are those of different fields, whichever records they are in."""
        (a, ours), (b, theirs) = map(self._record_and_field, (first, second))
        return (ours - theirs) % min(self.of(a), self.of(b)) != 0

    def _record_and_field(self, index: Value) -> tuple[Value, int]:
        x = self._definitions.get(index)
        if isinstance(x, Instruction) and x.operation == "+" and x.operands[1].constant is not None:
            record, field = self._record_and_field(x.operands[0])
            return record, field + x.operands[1].constant
        return index, 0

    def _computed(self, value: Value, depth: int) -> int:
        x = self._definitions.get(value)
        if choice := choice_of(value, x):
            return min(self.of(side, depth) for side in choice[1:])
        if isinstance(x, Loop):
            return self._of_carried(value, x, depth)
        if not (isinstance(x, Instruction) and x.operation in ("+", "-", "*", "cast")):
            return 1
        powers = [self.of(y, depth) for y in x.operands]
        return min(powers[0] * powers[1], _LARGEST) if x.operation == "*" else min(powers)

    def _of_carried(self, value: Value, loop: Loop, depth: int) -> int:
        """It keeps its first value's power, if an iteration that begins with that ends with it."""
        for carried, output in zip(loop.carried, loop.body.outputs, strict=True):
            if value is carried.current and (power := self.of(carried.initial, depth)) > 1:
                trial = Multiples(self._definitions)
                trial._known = self._known | {value: power}
                return power if trial.of(output, depth) >= power else 1
        return 1
