"""The instruction in a loop's body which says that the loop is to run in lanes.

It is "in_lanes", or "in_runs" for a loop that runs.py is to cut up first. Its last operand says
whether the call allows that, and is checked as an index is. So targets/bounds.py tests it before
the loop, along with the loop's bounds, and leaves the mark only in the quick version. Its first
operand says whether that test includes that the loop's arrays have fewer than 2**31 elements.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...ir import Instruction, Loop, Statement, walk
from ...ops import LANE_MARKS


def marks_of(loop: Loop) -> list[Instruction]:
    """The first one whose test passes is used."""
    own = (x for x in loop.body.statements if isinstance(x, Instruction))
    return [x for x in own if x.operation in LANE_MARKS]


def marked_loops(statements: Sequence[Statement]) -> list[Loop]:
    return [x for x in walk(statements) if isinstance(x, Loop) and marks_of(x)]
