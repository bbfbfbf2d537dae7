"""Makes an expression round alike in two places, if the kernel compares the two results.

A kernel may find a row's largest score, and then look for the scores that equal it. But a product
may be fused with a sum in only one of the loops, or only one of them may get SIMD lanes.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..analysis.liveness import Needs, closure
from ..ir import (
    Instruction,
    Loop,
    LoopKind,
    Memory,
    Program,
    Statement,
    Value,
    choice_of,
    definitions_in,
    instructions,
    replaced,
    results_of,
    walk,
)
from ..ops import ATOMIC_EXTREMES, COMPARISONS, OPS, READS

# Each of these gives one of its operands, with the same bits.
_CHOOSING = (
    *("max", "min", "fmax", "fmin", "std::max", "std::min", "group_max", "group_min"),
    *("group_once", "term", "stop_gradient"),
)
_EXACT = ("load", "cast", "negative", "abs", "select", *_CHOOSING)


def pin_compared_values(program: Program) -> Program:
    flow, changes = _Flow(program.body), {}
    compared = [y for x in instructions(program.body, *COMPARISONS) for y in flow.recomputed(x)]
    for value in closure(flow.ingredients, compared):
        x = flow.definitions.get(value)
        if isinstance(x, Instruction) and x.operation not in _EXACT:
            plain = Value(value.dtype)
            pin = "pinned_call" if OPS[x.operation].cost > OPS["/"].cost else "pinned"
            pinned = Instruction(pin, (plain,), value, None, x.place)
            changes[x] = [replace(x, result=plain), pinned]
    return replace(program, body=replaced(program.body, changes))


class _Flow:
    def __init__(self, statements: Sequence[Statement]) -> None:
        self._statements, self.definitions = statements, definitions_in(statements)
        # For each float or array: those of which it may be a copy, and all that it is made from.
        self._copied: dict[Any, list[Any]] = collections.defaultdict(list)
        self.ingredients: dict[Any, list[Any]] = collections.defaultdict(list)
        # Floats have the same number if the same operations make them from the same arrays.
        self._formulas: dict[Value, int] = {}
        self._numbers: dict[object, int] = {}
        for x in walk(statements):
            self._add(x)

    def recomputed(self, comparison: Instruction) -> Iterator[Value]:
        """Pairs of values with one formula, of which the first has been kept until now."""
        for kept, fresh in (comparison.operands, comparison.operands[::-1]):
            origins = closure(self._copied, [kept] * kept.dtype.is_float)
            if not any(isinstance(self.definitions.get(x, x), Loop | Memory) for x in origins):
                continue
            others = {self._formula(x): x for x in closure(self._copied, [fresh]) - origins}
            alike = [x for x in origins if self._is_computed(x) and self._formula(x) in others]
            found = [*alike, *(others[self._formula(x)] for x in alike)]
            # The comparison by which a search finds its winner is between different elements.
            if found and comparison not in Needs(self._statements).of(kept):
                yield from found

    def _add(self, x: Statement) -> None:
        if isinstance(x, Loop):
            for (initial, current, result), output in zip(x.carried, x.body.outputs, strict=True):
                self._link(current, [initial, output])
                self._copied[result].append(current)
                # A parallel sum must stay one. It is made once, or in a fixed order.
                self.ingredients[result] += [current] * (x.kind is LoopKind.SERIAL)
        elif isinstance(x, Instruction) and x.operation in ("store", *ATOMIC_EXTREMES):
            self._link(x.target, x.operands[1:])
        for result in () if isinstance(x, Loop) else results_of(x):
            if choice := choice_of(result, x):
                self._link(result, choice[1:])
            elif isinstance(x, Instruction):
                sources = [x.target] if x.operation in READS else x.operands
                self._link(result, sources, is_copy=x.operation in ("load", *_CHOOSING))

    def _link(self, made: Any, sources: Sequence[Any], is_copy: bool = True) -> None:
        floats = [x for x in sources if x.dtype.is_float and made.dtype.is_float]
        self.ingredients[made] += floats
        self._copied[made] += floats * is_copy

    def _is_computed(self, item: Value | Memory) -> bool:
        return isinstance(item, Value) and item in self.ingredients and not self._copied[item]

    def _formula(self, item: Any) -> int:
        if item not in self._formulas:
            x = self.definitions.get(item)
            key: object = type(x) if x else item
            if isinstance(x, Instruction) and x.operation == "load":
                key = x.target
            elif isinstance(x, Instruction):
                key = x.operation, *map(self._formula, self.ingredients[item])
            self._formulas[item] = self._numbers.setdefault(key, len(self._numbers))
        return self._formulas[item]
