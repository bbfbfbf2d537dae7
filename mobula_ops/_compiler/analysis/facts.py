"""Reads a generated kernel's facts off the program from which it is printed."""

from __future__ import annotations

from ..._source.facts import Facts
from ..ir import Memory, Program, instructions, targets


def facts_of(program: Program) -> Facts:
    """The IR has no global variables, locks or system threads, so those facts are all false."""
    return Facts(
        # Even with no parallel loop, it is written for a team of any size.
        divides_work=True,
        has_barrier=bool(instructions(program.body, "barrier")),
        adds_atomically=bool(instructions(program.body, "atomic_add")),
        shares_sums=any(x.has_private_sums for x in targets(program.body, Memory, "declare")),
        overwrites=program.overwritten,
    )
