"""Estimates the time of a loop's iteration, as scalar code and in lanes.

The unit is one simple instruction. A wrong estimate costs only time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...._dtypes import BOOL
from ...analysis.uniformity import Uniformity
from ...ir import (
    If,
    Instruction,
    Loop,
    Memory,
    Statement,
    Tape,
    Value,
    parameters_of,
    results_of,
    targets,
)
from ...ops import OPS, READS, WRITES, Effect
from .accesses import Pattern, pattern_of
from .unrolling import is_short

# The same text also serves processors with fewer lanes.
WIDTH = 16
# What it costs to begin a loop in lanes, and to join the lanes of one reduction after it.
_START, _JOIN = 6, 8
_MISPREDICTION = 4
# Lanes wait for the slowest, so a divergent loop seems to have this many times its iterations.
_WAITING = 1.5
_ACCESSES = {
    **dict.fromkeys((Pattern.SCALAR, Pattern.OWN, Pattern.STRIDED), 1),
    Pattern.SUMMED: _JOIN + 2,
    Pattern.NEAR: 6,
    Pattern.RISING: 2 * WIDTH,
    Pattern.GATHERED: 2 * WIDTH,
    Pattern.IN_TURN: 4 * WIDTH,
}


class Cost(NamedTuple):
    """That of some statements, for any counts of the loops among them."""

    plain: float
    # For each loop: how often it is begun, and the cost of an iteration.
    loops: tuple[tuple[float, Loop, Cost], ...] = ()

    def __add__(self, other: Cost) -> Cost:  # type: ignore[override]
        return Cost(self.plain + other.plain, self.loops + other.loops)

    def times(self, factor: float) -> Cost:
        return Cost(
            self.plain * factor,
            tuple((often * factor, loop, body) for often, loop, body in self.loops),
        )

    def total(self, of_loop: Callable[[Loop, Cost], float]) -> float:
        return self.plain + sum(often * of_loop(loop, body) for often, loop, body in self.loops)


def scalar_cost(statements: Sequence[Statement]) -> Cost:
    cost = Cost(0)
    for x in statements:
        if isinstance(x, Instruction):
            cost += Cost(OPS[x.operation].cost * (x.operation != "cast"))
        elif isinstance(x, If):
            sides = scalar_cost(x.then.statements) + scalar_cost(x.otherwise.statements)
            cost += sides.times(0.6) + Cost(_MISPREDICTION)
        elif isinstance(x, Loop):
            cost += Cost(2, ((1, x, scalar_cost(x.body.statements) + Cost(1)),))
    return cost


def overhead(loop: Loop) -> float:
    """What a loop in lanes costs apart from its vectors."""
    return _START + _JOIN * len(loop.carried)


class LaneCosts:
    """The costs of one vector of a loop's iterations."""

    def __init__(self, loop: Loop, uniformity: Uniformity) -> None:
        self._uniformity, self._written = uniformity, targets([loop], Memory, "declare", *WRITES)
        self.of_vector = self._of(loop.body.statements, {*parameters_of(loop)})[0] + Cost(2)

    def _of(self, statements: Sequence[Statement], changing: set[Value]) -> tuple[Cost, float]:
        """Also gives the cost of what will be moved out of the loop, where `changing` changes."""
        cost, hoisted = Cost(0), 0.0
        for x in statements:
            if isinstance(x, Instruction):
                if self._is_fixed(x) and changing.isdisjoint(x.operands):
                    hoisted += self._of_instruction(x)
                    continue
                cost += Cost(self._of_instruction(x))
            elif isinstance(x, If):
                sides = [self._of(y.statements, changing) for y in (x.then, x.otherwise)]
                both, hoisted = sides[0][0] + sides[1][0], hoisted + sides[0][1] + sides[1][1]
                is_divergent = x in self._uniformity.divergent
                cost += (
                    both + Cost(2 + len(x.results)) if is_divergent else both.times(0.6) + Cost(1)
                )
            elif isinstance(x, Loop) and is_short(x):
                changing.update(y.current for y in x.carried)
                body, before = self._of(x.body.statements, changing)
                count = x.span.stop.constant - x.span.start.constant
                cost, hoisted = cost + body.times(count), hoisted + before * count
            elif isinstance(x, Loop):
                body, before = self._of(x.body.statements, {*parameters_of(x)})
                if x in self._uniformity.divergent:
                    cost += Cost(before + _JOIN, ((_WAITING, x, body + Cost(3 + len(x.carried))),))
                else:
                    cost += Cost(before + 2, ((1, x, body + Cost(1)),))
            changing.update(results_of(x))
        return cost, hoisted

    def _is_fixed(self, x: Instruction) -> bool:
        is_unchanging = x.operation == "load" and x.memory not in self._written
        return is_unchanging or OPS[x.operation].effects is Effect.NONE

    def _of_instruction(self, x: Instruction) -> float:
        cost, uniformity = OPS[x.operation].cost, self._uniformity
        if isinstance(x.target, Memory) and x.operation in (*READS, *WRITES):
            pattern, step = pattern_of(x, uniformity), uniformity.of(x.operands[0]).step
            if pattern is Pattern.STRIDED and step != 1:
                return 2 * abs(step) * (1 + (x.operation != "load"))
            return _ACCESSES[pattern] + (cost - 1) * (WIDTH if pattern is Pattern.IN_TURN else 1)
        if isinstance(x.target, Tape):
            return 4
        if x.result is None or uniformity.of(x.result).is_known:
            return cost * (x.operation != "cast")
        dtype = x.operands[0].dtype if x.result.dtype is BOOL else x.result.dtype
        # An index is worked out in 32 bits, but a double needs two registers.
        return cost * (2 if dtype.is_float and dtype.numpy.itemsize == 8 else 1)
