"""Gives a count to each loop in strides, such as `for (j = threadIdx.x; j < c; j += blockDim.x)`.

Neighbouring threads get the same count, and each sits out the rounds that it does not need. So
their lanes stay together even when the loop runs backwards, and its gradient needs no tape.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from ...._dtypes import INT64
from ...analysis.liveness import Needs
from ...folding import is_wide
from ...ir import (
    Block,
    Check,
    Instruction,
    Loop,
    Range,
    Statement,
    Value,
    constant,
    instructions,
    replaced,
    walk,
)
from ..ahead import Ahead
from ..simplifying import simplified
from .launch import Formulas, StrideLoop, stride_loop, used_in

_ZERO, _ONE = constant(0, INT64), constant(1, INT64)
# A loop with a smaller constant step is one thread's own walk.
_SHORTEST_STRIDE = 8


def count_rounds(statements: list[Statement], sizes: Collection[Value]) -> list[Statement]:
    """The statements have loops over the threads. `sizes` are those of the launch."""
    while changes := _Rounds(statements, sizes).changes():
        statements = simplified(replaced(statements, changes))
    return statements


class _Rounds:
    def __init__(self, statements: Sequence[Statement], sizes: Collection[Value]) -> None:
        self._formulas, self._needs = Formulas(statements, sizes), Needs(statements)
        self._used = used_in(statements)
        # For each loop, the counter of the innermost loop over threads that it is in.
        self._threads = {
            loop: outer.span.counter
            for outer in _loops(statements)
            if outer.range and (outer.is_parallel or outer.range.is_independent)
            for loop in _loops(outer.body.statements)
        }

    def changes(self) -> dict[Loop, list[Statement]]:
        """They leave out the loops that hold another which changes."""
        found = {x: y for x in self._threads if (y := self._strides_of(x))}
        innermost = (x for x in found if found.keys().isdisjoint(_loops(x.body.statements)))
        return {x: self._in_rounds(x, found[x]) for x in innermost}

    def _strides_of(self, loop: Loop) -> StrideLoop | None:
        found = stride_loop(loop, self._formulas, self._used)
        if not found or (found.step.constant or _SHORTEST_STRIDE) < _SHORTEST_STRIDE:
            return None
        first, bound = found.counter.initial, found.comparison.operands[1]
        is_plain = found.comparison.operation == "<" and is_wide(first, bound)
        # A negative start would fail an unsigned test, which later rounds would pass.
        is_ordered = bound.dtype.kind == "int" or self._formulas.is_natural(first)
        return found if is_plain and is_ordered and self._formulas.is_natural(found.step) else None

    def _in_rounds(self, loop: Loop, found: StrideLoop) -> list[Statement]:
        code, thread = Ahead(loop), self._threads[loop]
        (first, counter, _), bound = found.counter, found.comparison.operands[1]
        is_common = thread not in self._needs.of(bound, found.step)
        least = code.cast(self._least(code, first, thread) if is_common else first, INT64)
        end, step = (code.cast(code.value(x), INT64) for x in (bound, found.step))
        step = code.compute("max", step, _ONE)
        count = code.steps_to_cover(code.compute("-", end, least), step)
        span = Range(Value(INT64, "round"), _ZERO, count)
        with code.block() as body:
            way = code.compute("*", span.counter, step)
            position = code.compute("+", code.cast(first, INT64), way)
            code.statements.append(Instruction("cast", (position,), counter, None, loop.place))
        others = dict(zip(loop.carried, loop.body.outputs, strict=True))
        del others[found.counter]
        # The step's check for overflow goes with it.
        steps = (x for x in instructions([loop], "+") if {*x.operands} == {counter, found.step})
        optional = {x: [replace(x, target=Check(is_kept=False))] for x in steps if x.target}
        rest = replaced(loop.body.statements, optional)
        body = Block([*body.statements, *rest], [*others.values()])
        return [*code.statements, Loop(body, loop.place, span, None, [*others])]

    def _least(self, code: Ahead, value: Value, thread: Value, may_wrap: bool = False) -> Value:
        """The value without those of its terms that rise from 0 with the thread.

        With `may_wrap`, it will become a signed integer, which undoes an unsigned sum's wrapping.
        """
        x, is_natural = self._formulas.definitions.get(value), self._formulas.is_natural(value)
        if thread not in self._needs.of(value):
            return value
        if isinstance(x, Instruction) and x.operation in ("+", "cast") and is_wide(*x.operands):
            is_signed = value.dtype.kind == "int"
            if is_signed or is_natural or may_wrap:
                narrows = value.dtype.numpy.itemsize <= x.operands[0].dtype.numpy.itemsize
                may_wrap = narrows and (is_signed or may_wrap)
                terms = (self._least(code, y, thread, may_wrap) for y in x.operands)
                return code.emit(x.operation, *terms, dtype=value.dtype)  # type: ignore[no-any-return]
        return constant(0, value.dtype) if is_natural else value


def _loops(statements: Sequence[Statement]) -> list[Loop]:
    return [x for x in walk(statements) if isinstance(x, Loop)]
