"""The instruction in a loop's body which says that the loop is to run in lanes.

It is "in_lanes", or "in_runs" for a loop that runs.py is to cut up first. Its last operand says
whether the call allows that, and is checked as an index is. So targets/bounds.py tests it before
the loop, along with the loop's bounds, and leaves the mark only in the quick version.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...._dtypes import BOOL
from ...ir import Check, Instruction, Loop, Statement, Value, constant, walk
from ...ops import LANE_MARKS
from ...request import Place


def new_mark(
    is_allowed: Value,
    place: Place,
    *,
    is_in_runs: bool = False,
    has_short_arrays: bool = False,
    tests_a_count: bool = False,
) -> Instruction:
    flags = (constant(x, BOOL) for x in (has_short_arrays, tests_a_count))
    return Instruction(LANE_MARKS[is_in_runs], (*flags, is_allowed), None, Check(), place)


def has_short_arrays(mark: Instruction) -> bool:
    """Whether its test includes that the loop's arrays have fewer than 2**31 elements."""
    return bool(mark.operands[0].constant)


def tests_a_count(mark: Instruction) -> bool:
    """Whether its test fails in ordinary calls, because their loops are too short."""
    return bool(mark.operands[1].constant)


def marks_of(loop: Loop) -> list[Instruction]:
    """The first one whose test passes is used."""
    own = (x for x in loop.body.statements if isinstance(x, Instruction))
    return [x for x in own if x.operation in LANE_MARKS]


def marked_loops(statements: Sequence[Statement]) -> list[Loop]:
    return [x for x in walk(statements) if isinstance(x, Loop) and marks_of(x)]
