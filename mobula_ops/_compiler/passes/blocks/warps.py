"""Arranges a block's threads in rows of 32, so that each warp can run by itself.

What is the same for a whole warp, such as `threadIdx.x / 32`, is then computed only once for it.
"""

from __future__ import annotations

from ...._dtypes import INT64
from ...analysis.polynomials import Polynomial
from ...building import Builder
from ...ir import Instruction, Value, constant, instructions, replaced
from ...ops import THREAD_INDEX
from ..copying import Copier
from ..simplifying import simplified
from .launch import AXES, WARP, Formulas, Launch, as_cast, index, index_in, indices_of

_ZERO, _ONE = constant(0, INT64), constant(1, INT64)
LANE, ROW = THREAD_INDEX, THREAD_INDEX + 1
# The sizes of a block that is one warp.
ONE_WARP = {LANE: WARP, ROW: _ONE, ROW + 1: _ONE}


def has_whole_warps(code: Builder, launch: Launch) -> Value:
    return code.compute("==", code.compute("%", launch.sizes[THREAD_INDEX], WARP), _ZERO)


def in_warps(start: Builder, launch: Launch) -> Launch:
    """The same launch, in which x is the lane and y is the warp. `start` computes its sizes."""
    code = Copier()
    old = {THREAD_INDEX + k: launch.sizes[THREAD_INDEX + k] for k in AXES}
    width = old[THREAD_INDEX]
    old[THREAD_INDEX] = start.compute("/", width, WARP)
    sizes = launch.sizes | ONE_WARP | {ROW: start.product(old.values())}
    if width.constant is None:
        code.copies[width] = start.compute("*", old[THREAD_INDEX], WARP)
    axes = {x: size for x, size in old.items() if size.constant != 1} or {THREAD_INDEX: _ONE}
    indices = {THREAD_INDEX: _ZERO} | indices_of(code, index(code, ROW, sizes), axes)
    first = code.compute("*", indices[THREAD_INDEX], WARP)
    indices[THREAD_INDEX] = code.compute("+", first, index(code, LANE, sizes))
    asked = {x: index_in(x) for x in instructions(launch.body, "launch_number")}
    answers = {x: [as_cast(x, indices[which])] for x, which in asked.items() if which in old}
    code.copy(replaced(launch.body, answers))
    before, body = [*launch.start, *start.statements], simplified(code.statements)
    divider = _Divider(Formulas([*before, *body], {*launch.sizes.values()}))
    divider.copy(body)
    return Launch(before, simplified(divider.statements), sizes, launch.place, is_in_warps=True)


class _Divider(Copier):
    """Works out each division of a thread's position by 32 from its warp's and its lane's."""

    def __init__(self, formulas: Formulas) -> None:
        super().__init__()
        self._formulas, self._lane = formulas, formulas.symbol(LANE)

    def copy_instruction(self, old: Instruction) -> None:
        if not (old.result and len(old.operands) == 2 and self._is_position(old.operands[0])):
            super().copy_instruction(old)
            return
        position, number = old.operands
        match old.operation, number.constant:
            case ("%", 32) | ("&", 31):
                lane = index(self, LANE, ONE_WARP)
                self.define(old.result, self.cast(lane, old.result.dtype))
            case ("/", 32) | (">>", 5):
                first = self._in_first_lane(position)
                self.define(old.result, self.compute(old.operation, first, number))
            case _:
                super().copy_instruction(old)

    def _is_position(self, value: Value) -> bool:
        """Whether it is the lane and a multiple of 32, which is not negative."""
        others = self._formulas.of(value) - self._lane
        is_whole = all(x % 32 == 0 for x in others.terms.values())
        return is_whole and not self._has_lane(others) and self._formulas.is_natural(value)

    def _has_lane(self, formula: Polynomial) -> bool:
        return self._lane.symbols <= formula.symbols

    def _in_first_lane(self, value: Value) -> Value:
        x = self._formulas.definitions.get(value)
        if not (isinstance(x, Instruction) and self._has_lane(self._formulas.of(value))):
            return self.new(value)  # type: ignore[no-any-return]
        if index_in(x) == LANE:
            return _ZERO
        operands = map(self._in_first_lane, x.operands)
        return self.emit(x.operation, *operands, dtype=value.dtype)  # type: ignore[no-any-return]
