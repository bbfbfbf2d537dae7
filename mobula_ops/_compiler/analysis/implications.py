"""Finds what follows from a condition: the truth of others, and which side a choice takes."""

from __future__ import annotations

from collections.abc import Mapping

from ..ir import Instruction, Loop, Statement, Value, choice_of, definitions_in

_Definitions = Mapping[Value, Statement]


def implied_by(
    condition: Value, truth: bool, definitions: _Definitions
) -> list[tuple[Value, bool]]:
    """The conditions whose truth follows from this one's, beginning with itself."""
    found: dict[tuple[Value, bool], None] = {}
    pending = [(condition, truth)]
    while pending:
        if (guard := pending.pop()) not in found and guard[0].constant is None:
            found[guard] = None
            pending += _parts(*guard, definitions.get(guard[0]))
    return [*found]


def _parts(condition: Value, truth: bool, definition: Statement | None) -> list[tuple[Value, bool]]:
    if isinstance(definition, Instruction) and definition.operation == "!":
        return [(definition.operands[0], not truth)]
    if isinstance(definition, Instruction) and definition.operation == ("&" if truth else "|"):
        return [(x, truth) for x in definition.operands]
    # This is what `&&` and `||` become, and the flag of a `break` or a `continue`.
    if choice := choice_of(condition, definition):
        test, a, b = choice
        for side, other, is_first in ((a, b, True), (b, a, False)):
            if other.constant == (not truth):
                return [(test, is_first), (side, truth)]
    return []


class Continuing:
    """What is known at the end of an iteration of a `while` loop, if another follows."""

    def __init__(self, loop: Loop) -> None:
        self._definitions = definitions_in([loop])
        self.truths: dict[Value, bool] = {}
        pending = {loop.again: True} if loop.again else {}
        while pending:
            for guard in pending.items():
                self.truths.update(implied_by(*guard, self._definitions))
            sides = {self._side(x): truth for x, truth in self.truths.items()}
            pending = {
                x: y for x, y in sides.items() if x.constant is None and x not in self.truths
            }

    def truth_of(self, condition: Value) -> bool | None:
        definition = self._definitions.get(condition)
        if isinstance(definition, Instruction) and definition.operation == "!":
            truth = self.truth_of(definition.operands[0])
            return truth if truth is None else not truth
        return self.truths.get(condition, condition.constant)

    def value_of(self, value: Value) -> Value:
        """A value that is then the same. It may be one from inside a branch."""
        while (side := self._side(value)) is not value:
            value = side
        return value

    def _side(self, value: Value) -> Value:
        choice = choice_of(value, self._definitions.get(value))
        truth = self.truth_of(choice[0]) if choice else None
        return value if truth is None else choice[1 if truth else 2]
