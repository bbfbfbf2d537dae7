"""Finds out whether a local array is scratch, which each iteration fills before it reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..ir import If, Instruction, Loop, Memory, Statement, blocks_of, instructions, targets, walk
from ..ops import WRITES
from .dependence import Access, Dependence
from .polynomials import Polynomial

_ONE = Polynomial(1)


class _Stretch(NamedTuple):
    """The elements from `start` up to, but not including, `stop`."""

    start: Polynomial
    stop: Polynomial


def is_scratch(memory: Memory, statements: Sequence[Statement], dependence: Dependence) -> bool:
    """Whether nothing reads what another iteration of a parallel loop has left in the array."""
    return not _Filling(memory, statements, dependence).reads_leftovers


class _Filling:
    """Follows the stretches that hold the same in a thread's own copy as on a single thread."""

    def __init__(
        self, memory: Memory, statements: Sequence[Statement], dependence: Dependence
    ) -> None:
        self._memory, self._dependence = memory, dependence
        (size,) = next(
            x for x in instructions(statements, "declare") if x.target is memory
        ).operands
        self._whole = _Stretch(Polynomial(), dependence.polynomial(size))
        self.reads_leftovers = False
        self._after(statements, [])

    def _after(self, statements: Sequence[Statement], filled: list[_Stretch]) -> list[_Stretch]:
        for x in statements:
            if isinstance(x, Instruction):
                filled = self._after_instruction(x, filled) if x.target is self._memory else filled
            elif isinstance(x, If):
                filled = self._after_if(x, filled)
            elif isinstance(x, Loop) and any(y.target is self._memory for y in instructions([x])):
                filled = self._after_loop(x, filled)
        return filled

    def _after_instruction(self, x: Instruction, filled: list[_Stretch]) -> list[_Stretch]:
        if x.operation == "declare":
            return [self._whole]
        (access,) = self._dependence.accesses_in(x)
        position = self._dependence.polynomial(access.position)
        if x.operation == "store":
            return _merged(filled, _Stretch(position, position + _ONE))
        self.reads_leftovers |= not any(self._holds(y, position, access) for y in filled)
        return filled

    def _holds(self, stretch: _Stretch, position: Polynomial, access: Access) -> bool:
        """No access is made outside the array, so its own ends need no proof."""
        margins = [position - stretch.start] * (stretch.start != self._whole.start)
        margins += [stretch.stop - _ONE - position] * (stretch.stop != self._whole.stop)
        return all(self._dependence.is_never_negative_at(access, x) for x in margins)

    def _after_if(self, branch: If, filled: list[_Stretch]) -> list[_Stretch]:
        then, otherwise = (self._after(side.statements, filled) for side in blocks_of(branch))
        # A branch may only skip a loop that has no iteration, and so would fill nothing.
        ends = self._dependence.operands(branch.condition, "<")
        count = Polynomial()
        if ends and ends[0].constant is not None and not ends[0].dtype.is_float:
            count = self._dependence.limit(ends[1]) - self._dependence.polynomial(ends[0])
        widths = [(x, x.stop - x.start) for x in then]
        return [
            x
            for x, width in widths
            if x in otherwise or width == count or not width.without_multiples_of(count).terms
        ]

    def _after_loop(self, loop: Loop, filled: list[_Stretch]) -> list[_Stretch]:
        if any(map(self._scatters, walk([loop]))):
            self._after(loop.body.statements, [])
            return []
        if loop.range is None:
            self._after(loop.body.statements, filled)
            return filled
        counter, start = map(self._dependence.polynomial, loop.range[:2])
        # A first look finds what one iteration fills. The second knows what earlier ones have.
        was_reading = self.reads_leftovers
        swept = [x for x in self._after(loop.body.statements, []) if self._sweeps(x, loop, counter)]
        self.reads_leftovers = was_reading

        def up_to(end: Polynomial) -> list[_Stretch]:
            result = filled
            for x in swept:
                ends = (x.start + (k - counter) * (x.stop - x.start) for k in (start, end))
                result = _merged(result, _Stretch(*ends))
            return result

        self._after(loop.body.statements, up_to(counter))
        return up_to(self._dependence.limit(loop.range.stop))

    def _scatters(self, statement: Statement) -> bool:
        """Whether it is a parallel loop that leaves the threads' copies different."""
        if not (isinstance(statement, Loop) and statement.is_parallel):
            return False
        return self._memory in targets([statement], Memory, *WRITES)

    def _sweeps(self, stretch: _Stretch, loop: Loop, counter: Polynomial) -> bool:
        """Whether each iteration's stretch begins where the last one's ended."""
        width = stretch.stop - stretch.start
        rest = stretch.start - counter * width
        is_growing = len(width.terms) == 1 and min(width.terms.values()) > 0
        return is_growing and all(self._dependence.is_fixed_in(x, loop) for x in (width, rest))


def _merged(filled: list[_Stretch], new: _Stretch) -> list[_Stretch]:
    """The longest comes first. Its parts stay too, since a proof may be easier with one of them."""
    start = next((x.start for x in filled if x.stop == new.start), new.start)
    stop = next((x.stop for x in filled if x.start == new.stop), new.stop)
    return [*(x for x in (_Stretch(start, stop), new) if x not in filled), *filled]
