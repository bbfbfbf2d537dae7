"""Finds how each value differs between neighbouring iterations of a loop, which SIMD lanes run.

A *uniform* value is the same in all the lanes that compute it, so it stays one number. A branch or
a loop is *divergent* if lanes may go different ways through it.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from typing import NamedTuple

from ..._dtypes import BOOL
from ..folding import holds_all_of
from ..ir import (
    If,
    Instruction,
    Loop,
    Memory,
    Statement,
    Value,
    choice_of,
    parameters_of,
)
from ..ops import OPS, Effect
from .implications import Continuing
from .sources import inductions_of

# Each of these gives the right low bits from the low bits of its operands.
RING = ("+", "-", "*", "negative", "<<")
CONVERSIONS = ("cast", "index", "offset")
_CHOICES = ("select", "min", "max", "std::min", "std::max", "abs", "count")
_SMOOTH = (*RING, *CONVERSIONS, *_CHOICES, "/", "%", ">>", "floor", "ceil", "round", "trunc")
# The lanes of one vector seldom have the same quotient if a divisor is smaller than this.
_LARGE_DIVISOR = 16
# The most iterations of a loop whose counter is as good as a constant.
_FEW_COMPONENTS = 4
# Lanes whose values all lie below this are close together, whatever those follow from.
_NEARBY = 32


class Trust(enum.IntEnum):
    NONE = 0
    # It holds in most vectors, as for an index that is clamped at an image's edge.
    LIKELY = 1
    # The value may have wrapped round, so it holds only for the low 32 bits.
    LOW_BITS = 2
    EXACT = 3


class Spread(enum.IntEnum):
    """How far apart the lanes are in a value that follows from the counter by plain arithmetic."""

    CLOSE = 0
    # The counter times an argument, as in `points(i, 0)`. That argument is probably small.
    SCALED = 1
    # As in `x(i, j)`.
    FAR = 2


class Stride(NamedTuple):
    """What an integer gains from one lane to the next."""

    step: int
    trust: Trust

    @property
    def is_known(self) -> bool:
        """Whether a valid index follows from the first lane's, in an array below 2**31 elements."""
        return self.trust >= Trust.LOW_BITS


UNIFORM, IRREGULAR = Stride(0, Trust.EXACT), Stride(0, Trust.NONE)


class Uniformity:
    def __init__(self, loop: Loop) -> None:
        counter, *carried = parameters_of(loop)
        self._strides = {counter: Stride(1, Trust.EXACT), **dict.fromkeys(carried, IRREGULAR)}
        self._after, self._inductions = functools.cache(Continuing), functools.cache(inductions_of)
        self.divergent: set[Statement] = set()
        # The local arrays of which each lane needs its own.
        self.per_lane: set[Memory] = set()
        self.spreads = {counter: Spread.CLOSE}
        # For some carried integers of a `while` loop: the next value in the lanes that go on.
        self.continuing: dict[Value, Value] = {}
        # Converted constants, and the counters of short loops such as that over x, y and z.
        self._like_constants: set[Value] = set()
        # How many divergent statements stand round each declaration.
        self._depths: dict[object, int] = {}
        before = None
        while before != (state := (dict(self._strides), len(self.per_lane), len(self.divergent))):
            before = state
            self._survey(loop.body.statements, 0)

    def of(self, value: Value) -> Stride:
        return self._strides.get(value, UNIFORM)

    def is_uniform(self, *values: Value) -> bool:
        return all(self.of(x) == UNIFORM for x in values)

    def is_declared_inside(self, memory: Memory) -> bool:
        return memory in self._depths

    def _survey(self, statements: Sequence[Statement], depth: int) -> None:
        for x in statements:
            if isinstance(x, Instruction):
                self._instruction(x, depth)
            elif isinstance(x, If):
                self._if(x, depth)
            elif isinstance(x, Loop):
                self._loop(x, depth)

    def _instruction(self, x: Instruction, depth: int) -> None:
        target, effects = x.target, OPS[x.operation].effects
        if x.operation == "declare":
            self._depths[target] = depth
        if isinstance(target, Memory) and target in self._depths:
            is_alike = depth == self._depths[target] and self.is_uniform(*x.operands)
            if not is_alike and (Effect.WRITES in effects or x.operation == "declare"):
                self.per_lane.add(target)
        if x.result:
            differs = target in self.per_lane or Effect.WRITES in effects
            self._strides[x.result] = IRREGULAR if differs else self._of_result(x, x.result)
            if x.operation in CONVERSIONS and not self._is_argument(x.operands[0]):
                self._like_constants.add(x.result)
            if x.operation in _SMOOTH:
                self._inherit(x.result, x.operands[x.operation == "select" :], x.operation)
            elif x.operation == "&" and x.operands[1].constant in range(_NEARBY):
                self.spreads[x.result] = Spread.CLOSE

    def _inherit(self, value: Value, sources: Sequence[Value], operation: str = "") -> None:
        varying = [x for x in sources if not self.is_uniform(x)]
        self.spreads.pop(value, None)
        if not varying or any(x not in self.spreads for x in varying):
            return
        spread = max(self.spreads[x] for x in varying)
        has_argument = any(self._is_argument(x) for x in sources if x not in varying)
        is_widened = operation == "*" or (operation == "+" and spread is Spread.SCALED)
        if is_widened and has_argument and not value.dtype.is_float:
            spread = Spread(min(spread + 1, Spread.FAR))
        # As in `i * stride / scale`, and in the distance from a window's start.
        if (operation == "/" and has_argument) or (operation == "-" and len(varying) == 2):
            spread = Spread.CLOSE
        self.spreads[value] = spread

    def _is_argument(self, value: Value) -> bool:
        return value.constant is None and value not in self._like_constants

    def _of_result(self, x: Instruction, result: Value) -> Stride:
        if self.is_uniform(*x.operands[: 1 if x.operation in CONVERSIONS else None]):
            return UNIFORM
        dtype, strides = result.dtype, [*map(self.of, x.operands)]
        if dtype.is_float or dtype is BOOL or dtype.numpy.itemsize < 4:
            return IRREGULAR
        if x.operation in _CHOICES:
            return _likely(functools.reduce(_either, strides[x.operation == "select" :]))
        if x.operation in ("/", "%"):
            is_large = strides[1] == UNIFORM and (x.operands[1].constant or 2**31) >= _LARGE_DIVISOR
            if not (is_large and strides[0].trust and strides[0].step in (0, 1)):
                return IRREGULAR
            return Stride(strides[0].step * (x.operation == "%"), Trust.LIKELY)
        stride = _of_ring(x, strides)
        if x.operation in CONVERSIONS:
            may_wrap = not holds_all_of(dtype, x.operands[0].dtype)
        else:  # An index is checked for overflow, so signed arithmetic has none.
            may_wrap = dtype.kind == "uint"
        if may_wrap and dtype.numpy.itemsize == 4:
            return stride._replace(trust=min(stride.trust, Trust.LOW_BITS))
        return stride

    def _if(self, branch: If, depth: int) -> None:
        if not self.is_uniform(branch.condition):
            self.divergent.add(branch)
        for side in (branch.then, branch.otherwise):
            self._survey(side.statements, depth + (branch in self.divergent))
        for result in branch.results:
            stride = _either(*map(self.of, choice_of(result, branch)[1:]))
            self._strides[result] = _likely(stride) if branch in self.divergent else stride
            self._inherit(result, choice_of(result, branch)[1:])

    def _loop(self, loop: Loop, depth: int) -> None:
        if span := loop.range:
            self._strides[span.counter] = start = self.of(span.start)
            self._inherit(span.counter, [span.start])
            if span.stop.constant in range(_FEW_COMPONENTS + 1):
                self._like_constants.add(span.counter)
            if start != self.of(span.stop) or start.trust is not Trust.EXACT:
                self.divergent.add(loop)
        # In a loop that runs backwards, lanes may begin at different times.
        is_staggered = span and span.is_backwards and loop in self.divergent
        for initial, current, _ in loop.carried:
            self._meet(current, IRREGULAR if is_staggered else self.of(initial))
            if current in self._inductions(loop):
                self._inherit(current, [initial])
        self._survey(loop.body.statements, depth + (loop in self.divergent))
        if loop.again and not self.is_uniform(loop.again):
            self.divergent.add(loop)
        for (_, current, result), output in zip(loop.carried, loop.body.outputs, strict=True):
            # A counter that a `break` skips is still the same in all the lanes that go on.
            if loop in self.divergent and loop.again and not current.dtype.is_float:
                output = self.continuing[current] = self._after(loop).value_of(output)
            self._meet(current, self.of(output))
            self._strides[result] = IRREGULAR if loop in self.divergent else self.of(current)

    def _meet(self, carried: Value, stride: Stride) -> None:
        self._strides[carried] = _either(self._strides.get(carried, stride), stride)


def _of_ring(x: Instruction, strides: Sequence[Stride]) -> Stride:
    factors = [y.constant for y in x.operands]
    trust = min(y.trust for y in strides[: 1 if x.operation in CONVERSIONS else None])
    match x.operation, [y.step for y in strides]:
        case _ if trust is Trust.NONE:
            return IRREGULAR
        case "+", (a, b):
            return Stride(a + b, trust)
        case "-", (a, b):
            return Stride(a - b, trust)
        case "negative", (a,):
            return Stride(-a, trust)
        case "*", (a, b) if (a == 0 or factors[1] is not None) and (
            b == 0 or factors[0] is not None
        ):
            return Stride(a * (factors[1] or 0) + b * (factors[0] or 0), trust)
        case "<<", (a, _) if factors[1] in range(31):
            return Stride(a << factors[1], trust)
        case operation, (a, *_) if operation in CONVERSIONS:
            return Stride(a, trust)
    return IRREGULAR


def _either(a: Stride, b: Stride) -> Stride:
    """The stride of a value that has one of the two in all its lanes."""
    if a.step == b.step:
        return Stride(a.step, min(a.trust, b.trust)) if a.trust and b.trust else IRREGULAR
    if a.trust and b.trust and 0 in (a.step, b.step):
        return Stride(a.step or b.step, Trust.LIKELY)
    return IRREGULAR


def _likely(stride: Stride) -> Stride:
    """The same, where each lane chooses for itself."""
    return (
        IRREGULAR if stride == UNIFORM else stride._replace(trust=min(stride.trust, Trust.LIKELY))
    )
