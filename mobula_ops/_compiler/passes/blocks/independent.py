"""Makes one parallel loop of a kernel whose threads share nothing.

Most such kernels only use their threads to count, as in `i = blockIdx.x * blockDim.x + threadIdx.x`
with `if (i < n)` or a loop in strides. They become the very loop that `parfor(n, ...)` would be.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ...._dtypes import BOOL, INT32, INT64, UINT64
from ...analysis.polynomials import Polynomial
from ...building import Builder
from ...ir import (
    Block,
    Check,
    If,
    Instruction,
    Loop,
    LoopKind,
    Memory,
    Range,
    Role,
    Statement,
    Value,
    constant,
    instructions,
    replaced,
    targets,
    walk,
)
from ...ops import BLOCK_INDEX, THREAD_IN_BLOCK, THREAD_INDEX, WRITES
from ..ahead import Ahead
from ..simplifying import simplified
from .launch import AXES, Formulas, Launch, as_cast, index_in, indices_of, stride_loop, used_in

_ZERO, _ONE = constant(0, INT64), constant(1, INT64)
# No index gets as far as this, and sums with it do not overflow.
_FAR = constant(2**62, INT64)
# For a comparison of an index with its end: which operand is the index, and the result in range.
_GUARDS = {"<": (0, True), ">=": (0, False), ">": (1, True), "<=": (1, False)}


def as_one_loop(launch: Launch, may_absorb: bool) -> list[Statement]:
    """With `may_absorb`, threads that do nothing are left out, and strides become iterations."""
    space = _Space(launch)
    for axis in AXES:
        space.join_indices(axis)
    # A loop in strides may stand inside another, or inside a test.
    while may_absorb and any(space.absorb_loop(x) or space.absorb_guard(x) for x in [*space.sizes]):
        pass
    return space.loop()


class _Space:
    """The indices, from the one that changes fastest, and the body that runs for each of them."""

    def __init__(self, launch: Launch) -> None:
        # A check for overflow must not count as a use of an index.
        checked = (x for x in instructions(launch.body, "+", "-", "*") if x.target)
        optional = {x: [replace(x, target=Check(is_kept=False))] for x in checked}
        self._code, self._body = Builder(), simplified(replaced(launch.body, optional))
        # Whether each iteration is one whole thread.
        self._is_independent = True
        self._start, self._code.place = launch.start, launch.place
        order = (first + axis for axis in AXES for first in (THREAD_INDEX, BLOCK_INDEX))
        self.sizes = {x: launch.sizes[x] for x in order if launch.sizes[x].constant != 1}
        self._block_size = [launch.sizes[THREAD_INDEX + axis] for axis in AXES]

    def join_indices(self, axis: int) -> None:
        """Makes one index of a block's and a thread's, if they are only used together."""
        block, thread, joined = BLOCK_INDEX + axis, THREAD_INDEX + axis, THREAD_IN_BLOCK + 1 + axis
        if not {block, thread} <= self.sizes.keys():
            return
        formulas = self._formulas()
        formula = formulas.symbol(block) * formulas.of(self._block_size[axis])
        body = self._with_index(joined, formula + formulas.symbol(thread), formulas)
        if not {block, thread} & _indices_in(body):
            size = self._code.compute("*", self.sizes.pop(block), self.sizes[thread])
            pairs = self.sizes.items()
            self.sizes = dict((joined, size) if x == thread else (x, y) for x, y in pairs)
            self._body = body

    def absorb_loop(self, which: int) -> bool:
        """Lets the index take the values that a loop in strides from it would go through."""
        formulas, used = self._formulas(), used_in(self._body)
        for loop in (x for x in walk(self._body) if isinstance(x, Loop) and len(x.carried) == 1):
            if not (found := stride_loop(loop, formulas, used)):
                continue
            counter, comparison, step, plain = found
            scale, offset = _scale_and_offset(formulas, counter.initial, which)
            starts_here = scale > 0 and offset == 0
            is_dense = formulas.of(step) == formulas.of(self.sizes[which]) * scale
            if not (starts_here and is_dense and comparison.operation == "<"):
                continue
            rest = simplified(replaced(self._body, {loop: []}))
            own = targets([loop], Memory, "declare")
            keeps_state = any(
                x.role is Role.LOCAL for x in targets([loop], Memory, *WRITES) - own.keys()
            )
            if _has_effect(rest) or keeps_state or which in _indices_in(self._from_zero(loop)):
                continue
            if end := self._end(comparison.operands[1], scale, offset):
                first = Instruction("cast", (counter.initial,), counter.current, None, loop.place)
                once = If(constant(True, BOOL), Block([first, *plain.body.statements]), Block([]))
                self._body = simplified(replaced(self._body, {loop: [once]}))
                self.sizes[which], self._is_independent = end, False
                return True
        return False

    def absorb_guard(self, which: int) -> bool:
        """Ends the index at a bound from which on the threads do nothing."""
        formulas = self._formulas()
        for x in instructions(self._body, *_GUARDS):
            position, in_range = _GUARDS[x.operation]
            scale, offset = _scale_and_offset(formulas, x.operands[position], which)
            if scale <= 0 or _has_effect(self._answered(x, not in_range)):
                continue
            if end := self._end(x.operands[1 - position], scale, offset):
                self.sizes[which] = self._code.compute("min", self.sizes[which], end)
                self._body = self._answered(x, in_range)
                return True
        return False

    def loop(self) -> list[Statement]:
        code, sizes = self._code, self.sizes or {THREAD_INDEX: _ONE}
        if len(sizes) > 1:
            sizes = {x: code.compute("max", size, _ZERO) for x, size in sizes.items()}
        span = Range(Value(INT64, "i"), _ZERO, code.product(sizes.values()), LoopKind.PARALLEL)
        span = span._replace(is_independent=self._is_independent)
        with code.block() as body:
            indices = indices_of(code, span.counter, sizes)
            code.statements += replaced(self._body, dict(_given(self._body, indices)))
        return [*code.statements, Loop(body, code.place, span)]

    def _formulas(self) -> Formulas:
        return Formulas([*self._start, *self._code.statements, *self._body])

    def _with_index(self, which: int, formula: Polynomial, formulas: Formulas) -> list[Statement]:
        """The body, with a new index in place of each integer that has this formula."""
        code = Builder()
        new = code.compute("launch_number", constant(which, INT32))
        equal = (
            x for x in instructions(self._body) if x.result and formulas.of(x.result) == formula
        )
        changes = {x: [as_cast(x, new)] for x in equal}
        return simplified([*code.statements, *replaced(self._body, changes)])

    def _from_zero(self, loop: Loop) -> list[Statement]:
        """The body, as if the loop's counter did not start at an index."""
        carried = [x._replace(initial=constant(0, x.initial.dtype)) for x in loop.carried]
        return simplified(replaced(self._body, {loop: [replace(loop, carried=carried)]}))

    def _answered(self, comparison: Instruction, answer: bool) -> list[Statement]:
        answered = as_cast(comparison, constant(answer, BOOL))
        return simplified(replaced(self._body, {comparison: [answered]}))

    def _end(self, end: Value, scale: int, offset: int) -> Value | None:
        """Where `index * scale + offset` reaches a bound, if that is the same for all threads."""
        ahead = Ahead(Loop(Block(self._body), self._code.place))
        if end.dtype.is_float or not ahead.can_compute(end):
            return None
        value = ahead.value(end)
        if value.dtype is UINT64:
            value = ahead.compute("min", value, constant(INT64.highest, UINT64))
        value = ahead.cast(value, INT64)
        if (scale, offset) != (1, 0):
            value = ahead.compute("min", ahead.compute("max", value, _ZERO), _FAR)
            way = ahead.compute("-", value, constant(offset, INT64))
            value = ahead.steps_to_cover(way, constant(scale, INT64))
        self._code.statements += ahead.statements
        return value


def _scale_and_offset(formulas: Formulas, value: Value, which: int) -> tuple[int, int]:
    """For a value such as `4 * index + 3`. Any other has a scale of 0."""
    scale, offset = formulas.of(value).split(*formulas.symbol(which).symbols)
    is_plain = not (scale.symbols or offset.symbols) and offset.constant >= 0
    return (scale.constant, offset.constant) if is_plain else (0, 0)


def _given(
    body: Sequence[Statement], indices: Mapping[int, Value]
) -> Iterator[tuple[Instruction, list[Instruction]]]:
    for x in instructions(body, "launch_number"):
        yield x, [as_cast(x, indices[x.operands[0].constant])]


def _indices_in(body: Sequence[Statement]) -> set[int | None]:
    return {*map(index_in, instructions(body))}


def _has_effect(body: Sequence[Statement]) -> bool:
    written = targets(body, Memory, *WRITES)
    return any(x.role is not Role.LOCAL for x in written) or bool(
        instructions(body, "fail", "print")
    )
