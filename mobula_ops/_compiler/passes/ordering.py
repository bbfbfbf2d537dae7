"""Makes a parallel loop serial if its iterations can be seen to depend on each other.

The loops that stay parallel carry only reductions. Each local array that one of them shares between
its iterations is scratch, or holds reductions.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Sequence
from dataclasses import replace

from ..analysis.conflicts import Conflicts, Pair
from ..analysis.dependence import Access, Dependence
from ..analysis.labels import Labels
from ..analysis.reductions import NoReduction, Total, join_of_array, reductions_of
from ..analysis.scratch import is_scratch
from ..analysis.teams import captured_arrays
from ..ir import (
    Instruction,
    Loop,
    LoopKind,
    Memory,
    Program,
    Role,
    Statement,
    Value,
    instructions,
    parameters_of,
    replaced,
    targets,
    walk,
)
from ..ops import REDUCTION_MARKS, UPDATES, WRITES
from ..request import InOrder

# What a mark of a group's call stands for in a serial loop. Any other gives its last operand.
_UNMARKED = {"group_sum": "+", "group_max": "max", "group_min": "min"}


def order_loops(program: Program) -> tuple[Program, set[Value]]:
    """Also gives the counters of the loops that have become serial."""
    counters: set[Value] = set()
    # A derivative runs a group's calls in order anyway.
    for kinds in [[LoopKind.MEMBERS]] * program.is_forward + [[LoopKind.PARALLEL, LoopKind.GROUPS]]:
        loops = [x for x in walk(program.body) if isinstance(x, Loop) and x.kind in kinds]
        if not loops:
            continue
        judge = _Judge(program)
        reasons = {x: reason for x in loops if (reason := judge.reason_for_order(x))}
        counters.update(parameters_of(x)[0] for x in reasons if x.is_parallel)
        program = replace(
            program,
            body=replaced(program.body, as_serial([*reasons])) if reasons else program.body,
            in_order=(*program.in_order, *(InOrder(x.place, y) for x, y in reasons.items())),
            has_unproved_accesses=program.has_unproved_accesses or judge.has_doubts,
        )
    return program, counters


def as_serial(loops: Sequence[Loop]) -> dict[Statement, list[Statement]]:
    """The replacements that make these loops serial, along with any group's calls in them."""
    changes: dict[Statement, list[Statement]] = {}
    for x in walk(loops):
        if isinstance(x, Loop) and x.range:
            changes[x] = [replace(x, range=x.range._replace(kind=LoopKind.SERIAL))]
        elif isinstance(x, Instruction) and x.operation in _UNMARKED:
            changes[x] = [replace(x, operation=_UNMARKED[x.operation])]
        elif isinstance(x, Instruction) and x.operation in REDUCTION_MARKS:
            changes[x] = [replace(x, operation="cast", operands=x.operands[-1:])]
    return changes


class _Judge:
    def __init__(self, program: Program) -> None:
        self._program, self._dependence = program, Dependence(program)
        self._conflicts = Conflicts(program.body, self._dependence)
        # Whether a loop stays parallel only on its author's word.
        self.has_doubts = False

    def reason_for_order(self, loop: Loop) -> str:
        checks = self._of_variables, self._of_local_arrays, self._of_arguments
        return next(filter(None, (check(loop) for check in checks)), "")

    def _of_variables(self, loop: Loop) -> str:
        if not loop.is_parallel:
            totals = {x.operands[0] for x in instructions([loop], *REDUCTION_MARKS)}
            captured = [x.current for x in loop.carried if x.current not in totals]
            return f"a group's call changes {_named(captured[0])}" if captured else ""
        try:
            reductions = reductions_of(loop)
        except NoReduction as error:
            return f"an iteration may use what an earlier one left in {_named(error.args[0])}"
        for x in reductions if not self._program.is_forward else ():
            # At a tie or a zero, the derivative of any other depends on the order of its terms.
            if isinstance(x, Total) and x.join != "sum" and x.carried.current.dtype.is_float:
                return f"{_named(x.carried.current)} is not a sum"
        return ""

    def _of_local_arrays(self, loop: Loop) -> str:
        for memory in captured_arrays(loop):
            if not loop.is_parallel:
                return f"a group's call changes '{memory.name}'"
            # All the members of a group would add the same terms to their own copies.
            has_members = loop.kind is LoopKind.GROUPS and self._program.is_forward
            is_joined = join_of_array(memory, loop) and not has_members
            if not (is_joined or is_scratch(memory, self._program.body, self._dependence)):
                return f"what an iteration leaves in '{memory.name}' may be read later"
        return ""

    def _of_arguments(self, loop: Loop) -> str:
        if loop.span.is_independent:
            self.has_doubts = True
            return ""
        accesses: dict[Memory, list[Access]] = collections.defaultdict(list)
        for access in self._dependence.accesses_in(loop):
            accesses[access.instruction.memory].append(access)
        if loop.range and loop.range.stop.constant == 1:
            return ""
        has_doubts = False
        for memory in targets([loop], Memory, *WRITES):
            pairs = itertools.combinations_with_replacement(accesses[memory], 2)
            doubtful = [x for x in pairs if self._order_matters(x, loop)]
            if (
                memory.role is Role.LOCAL
                or not doubtful
                or self._dependence.separates(loop, memory)
            ):
                continue
            doubtful = [x for x in doubtful if not self._dependence.are_apart(*x, loop)]
            if doubtful and (pair := self._conflicts.find(loop, doubtful)):
                if any(x.instruction.operation == "load" for x in pair):
                    return f"an iteration reads an element of '{memory.name}' that another writes"
                return f"two iterations write the same element of '{memory.name}'"
            if doubtful and Labels(self._conflicts).may_link(loop, accesses[memory], doubtful):
                return f"an iteration uses an element of '{memory.name}' that others may update"
            has_doubts = has_doubts or bool(doubtful)
        self.has_doubts |= has_doubts
        return ""

    def _order_matters(self, pair: Pair, loop: Loop) -> bool:
        """Whether it would, if the two touched the same element."""
        a, b = (x.instruction for x in pair)
        if a.operation == b.operation == "load":
            return False
        if a.operation in UPDATES and UPDATES[a.operation] == UPDATES.get(b.operation):
            return False
        if a.operation == b.operation == "store":
            value, other = (self._dependence.original(x.operands[1]) for x in (a, b))
            return value is not other or self._dependence.varies_in(value, loop)
        return True


def _named(value: Value) -> str:
    return f"'{value.name}'" if value.name else "a variable"
