"""Estimates the time of a loop's iteration, as scalar code and in lanes.

The unit is one simple instruction, of which a processor runs about five in a cycle. A wrong
estimate costs only time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ...._dtypes import FLOAT64, DType
from ...analysis.uniformity import Spread, Uniformity
from ...ir import (
    If,
    Instruction,
    Loop,
    Memory,
    Statement,
    Value,
    blocks_of,
    instructions,
    parameters_of,
    replaced,
    results_of,
    targets,
    walk,
)
from ...ops import OPS, READS, WRITES, Effect
from .accesses import Pattern, pattern_of
from .rows import Row
from .unrolling import is_short, long_loops_in

# The same text also serves processors with fewer lanes.
WIDTH = 16
# What it costs to begin a loop in lanes, and to join the lanes of one reduction after it.
_START, _JOIN = 16, 20
_WIDE_SUM, _INTEGER_DIVISION = 6, 40
_MISPREDICTION, _RARELY = 3, 0.001
# Lanes wait for the slowest, so a divergent loop seems to have this many times its iterations.
_WAITING = 1.5
_ACCESSES = {
    **dict.fromkeys((Pattern.SCALAR, Pattern.OWN), 1),
    Pattern.STRIDED: 2,
    Pattern.SUMMED: _JOIN,
    Pattern.NEAR: 12,
    Pattern.RISING: 16,
    # This includes checking its indices.
    Pattern.GATHERED: 6 * WIDTH,
    Pattern.IN_TURN: 3 * WIDTH,
}
# Lanes that each walk along a row of their own also push each other's rows out of the cache. If
# they take turns there, they often wait for each other's updates.
_IN_ROWS_OF_THEIR_OWN = 10 * WIDTH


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

    def usual_loops(self) -> Iterator[tuple[float, Loop, Cost]]:
        """Lanes for the others would not be worth the time to compile them."""
        return (x for x in self.loops if x[0] > _RARELY)

    def total(self, of_loop: Callable[[Loop, Cost], float]) -> float:
        return self.plain + sum(often * of_loop(loop, body) for often, loop, body in self.loops)


def usual(statements: Sequence[Statement]) -> list[Statement]:
    return replaced(statements, dict.fromkeys(rare_branches(statements), ()))


def rare_branches(statements: Sequence[Statement]) -> set[Statement]:
    conditions = {x.result for x in instructions(statements, "rarely")}
    return {x for x in walk(statements) if isinstance(x, If) and x.condition in conditions}


def overhead(loop: Loop) -> float:
    """What a loop in lanes costs apart from its vectors."""
    return _START + _JOIN * len(loop.carried)


def scalar_cost(statements: Sequence[Statement]) -> Cost:
    return _Costs(statements).of(statements, set())[0]


def cost_of_vector(loop: Loop, uniformity: Uniformity, rows: Sequence[Row]) -> Cost:
    """`rows` are those that will be copied."""
    costs = _LaneCosts(loop, uniformity, rows)
    patterns = {pattern_of(x, uniformity) for x in instructions([loop], *WRITES)}
    of_loops = 2 + WIDTH * (Pattern.IN_TURN in patterns)
    return costs.of(loop.body.statements, {*parameters_of(loop)})[0] + Cost(of_loops)


class _Costs:
    def __init__(self, statements: Sequence[Statement]) -> None:
        self._written, self._rare = targets(statements, Memory, *WRITES), rare_branches(statements)

    def of(self, statements: Sequence[Statement], changing: set[Value]) -> tuple[Cost, float]:
        """Also gives the cost of what will be moved out of the loop in which `changing` changes."""
        cost, hoisted = Cost(0), 0.0
        for x in statements:
            if isinstance(x, Instruction):
                if self._is_fixed(x) and changing.isdisjoint(x.operands):
                    hoisted += self.of_instruction(x)
                    continue
                cost += Cost(self.of_instruction(x))
            elif isinstance(x, If):
                (then, a), (otherwise, b) = (self.of(y.statements, changing) for y in blocks_of(x))
                cost += self.of_branch(x, then + otherwise).times(_RARELY if x in self._rare else 1)
                hoisted += (a + b) * (x not in self._rare)
            elif isinstance(x, Loop) and is_short(x):
                changing.update(y.current for y in x.carried)
                body, before = self.of(x.body.statements, changing)
                count = max(x.span.stop.constant - x.span.start.constant, 0)
                cost, hoisted = cost + body.times(count), hoisted + before * count
            elif isinstance(x, Loop):
                body, before = self.of(x.body.statements, {*parameters_of(x)})
                cost += self.of_loop(x, body) + Cost(before)
            changing.update(results_of(x))
        return cost, hoisted

    def _is_fixed(self, x: Instruction) -> bool:
        is_unchanging = x.operation == "load" and x.memory not in self._written
        return is_unchanging or OPS[x.operation].effects is Effect.NONE

    def of_instruction(self, x: Instruction) -> float:
        """Most arithmetic on integers is for indices, and becomes part of an address."""
        gives_float = bool(x.result and x.result.dtype.is_float)
        if x.operation == "cast":  # Only one between an integer and a float takes time.
            return 0 if gives_float == x.operands[0].dtype.is_float else 2
        if x.operation in ("/", "%") and not gives_float and x.operands[1].constant is None:
            return _INTEGER_DIVISION
        return 0.5 if x.operation in ("+", "*") and not gives_float else OPS[x.operation].cost

    def of_branch(self, branch: If, sides: Cost) -> Cost:
        return sides.times(0.7) + Cost(_MISPREDICTION)

    def of_loop(self, loop: Loop, body: Cost) -> Cost:
        return Cost(2, ((1, loop, body + Cost(1)),))


class _LaneCosts(_Costs):
    def __init__(self, loop: Loop, uniformity: Uniformity, rows: Sequence[Row]) -> None:
        super().__init__([loop])
        self._uniformity, self._copied = uniformity, {x.access for x in rows}
        self._in_inner_loops = {*instructions(long_loops_in(loop))}

    def of_instruction(self, x: Instruction) -> float:
        cost, uniformity = super().of_instruction(x), self._uniformity
        if isinstance(x.target, Memory) and x.operation in (*READS, *WRITES):
            return self._of_access(x, x.operands[0]) * _registers(x.memory.dtype)
        if x.result is None or uniformity.of(x.result).is_known:
            return cost / 2  # Scalar work runs beside that on vectors.
        return cost * _registers(x.operands[0].dtype if x.operands else x.result.dtype)

    def _of_access(self, x: Instruction, index: Value) -> float:
        if x in self._copied:
            return 3
        pattern, step = pattern_of(x, self._uniformity), self._uniformity.of(index).step
        cost = _ACCESSES[pattern] * (abs(step) if pattern is Pattern.STRIDED else 1)
        if pattern is Pattern.SUMMED and x.memory.has_private_sums:
            return _WIDE_SUM
        cost += (OPS[x.operation].cost - 1) * (WIDTH if pattern is Pattern.IN_TURN else 1)
        spread = self._uniformity.spreads.get(index)
        is_apart = spread is Spread.FAR
        if pattern is Pattern.IN_TURN and x in self._in_inner_loops:
            is_apart = spread is not Spread.CLOSE
        return cost + _IN_ROWS_OF_THEIR_OWN * (is_apart and pattern is not Pattern.NEAR)

    def of_branch(self, branch: If, sides: Cost) -> Cost:
        if branch in self._uniformity.divergent:
            return sides + Cost(2 + len(branch.results))
        return super().of_branch(branch, sides)

    def of_loop(self, loop: Loop, body: Cost) -> Cost:
        if loop in self._uniformity.divergent:
            return Cost(_JOIN, ((_WAITING, loop, body + Cost(3 + len(loop.carried))),))
        return super().of_loop(loop, body)


def _registers(dtype: DType) -> int:
    """An index is worked out in 32 bits, but a double needs two registers."""
    return 2 if dtype is FLOAT64 else 1
