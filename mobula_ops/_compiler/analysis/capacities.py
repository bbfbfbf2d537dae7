"""Finds how many elements a local array can come to have, such as a tape that grows."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from ..._source.work import Work
from ..ir import Capacity, Instruction, Loop, Program, Value, definitions_in, walk
from .counts import OF_SEGMENTS, CertainCounts, Unbounded, joined
from .implications import Continuing
from .polynomials import Polynomial
from .sources import inductions_of

# The highest constant that counts as a limit to something that the data decide.
_HIGHEST_LIMIT = 1 << 16


class Capacities:
    def __init__(self, program: Program) -> None:
        self._alone, self._among_many = (_Sizes(program, is_alone=x) for x in (True, False))

    def of(self, sizes: Sequence[Value]) -> Capacity | None:
        """For an array that is asked to have each of these sizes."""
        with contextlib.suppress(Unbounded):
            alone, each = (
                joined("max", dict.fromkeys(map(x.most, sizes)))
                for x in (self._alone, self._among_many)
            )
            return Capacity(each, 0 if alone == each else alone)
        return None


class _Sizes(CertainCounts):
    """It also follows the totals that loops carry, and a thread's share of a parallel loop."""

    def __init__(self, program: Program, is_alone: bool) -> None:
        """Unless the thread is alone, so many others are taken to help that its share is 0."""
        super().__init__(program)
        self._is_alone, self._length_names = is_alone, {x.name for x in program.lengths}
        loops = [x for x in walk([*program.checks, *program.body]) if isinstance(x, Loop)]
        self._carried = {y: (x, k) for x in loops for k, z in enumerate(x.carried) for y in z[1:]}
        # The totals whose steps are being bounded. A step that depends on its total has no bound.
        self._pending: set[Value] = set()
        # Whether only the square root of the current bound matters.
        self._is_for_segments = False

    def _is_natural(self, value: Value) -> bool:
        return value not in self._pending and super()._is_natural(value)

    def _bound(self, symbol: Value) -> Work:
        operation, operands = self._definition(symbol)
        if operation in OF_SEGMENTS:
            outer, self._is_for_segments = self._is_for_segments, True
            try:
                return super()._bound(symbol)
            finally:
                self._is_for_segments = outer
        if operation == "/" and self._is_team_size(operands[1]):
            return self._most(self._polynomial(operands[0])) if self._is_alone else 0
        if symbol in self._carried:
            return self._total(*self._carried[symbol])
        return super()._bound(symbol)

    def _is_team_size(self, value: Value) -> bool:
        operation, operands = self._definition(value)
        is_passed_on = operation in ("cast", "select") and self._is_team_size(operands[0])
        return operation == "team_size" or is_passed_on

    def _total(self, loop: Loop, position: int) -> Work:
        initial, current, _ = loop.carried[position]
        if current in self._pending or current.dtype.is_float:
            raise Unbounded
        self._pending.add(current)
        try:
            step = self._polynomial(loop.body.outputs[position]) - self._polynomial(current)
            rise = joined("*", [joined("max", [0, self._most(step)]), self._iterations(loop)])
            return joined("+", [self._most(self._polynomial(initial)), rise])
        finally:
            self._pending.remove(current)

    def _iterations(self, loop: Loop) -> Work:
        if span := loop.range:
            count = self._polynomial(span.stop) - self._polynomial(span.start)
            return joined("max", [0, self._most(count)])
        return joined("max", [1, self._as_limit(self._least_known([*self._limits(loop)]))])

    def _as_limit(self, limit: Work) -> Work:
        """It may be far above any count that occurs, above all if it is a `max_steps`."""
        allowed = self._length_names if self._is_for_segments else set()
        is_high = isinstance(limit, int) and limit > _HIGHEST_LIMIT
        if is_high or not allowed.issuperset(_names_beside_segments(limit)):
            raise Unbounded
        return limit

    def _limits(self, loop: Loop) -> Iterator[Polynomial]:
        """One for each test such as `k < n` that an iteration must pass if another is to follow."""
        inside, inductions = definitions_in([loop]), inductions_of(loop)
        for condition, truth in Continuing(loop).truths.items():
            test = inside.get(condition)
            if not (isinstance(test, Instruction) and test.operation in ("<", "<=", ">", ">=")):
                continue
            if test.operands[0].dtype.is_float:
                continue
            a, b = map(self._polynomial, test.operands)
            gap = b - a if ("<" in test.operation) == truth else a - b
            changing = [x for x in gap.symbols if self._symbols[x] in inside]
            if len(changing) != 1 or not (induction := inductions.get(self._symbols[changing[0]])):
                continue
            step = (induction.amount and induction.amount.constant) or 0
            factor = gap.split(changing[0])[0] * (step if induction.operation == "+" else -step)
            if not factor.symbols and factor.constant < 0:
                initial = loop.carried[self._carried[self._symbols[changing[0]]][1]].initial
                yield gap.substituted(changing[0], self._polynomial(initial)) + 2


def _names_beside_segments(work: Work) -> Iterator[str]:
    if isinstance(work, str):
        yield work
    elif isinstance(work, tuple) and work[0] not in OF_SEGMENTS:
        yield from (name for operand in work[1:] for name in _names_beside_segments(operand))
