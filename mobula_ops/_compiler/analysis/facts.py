"""Reads a generated kernel's facts off the program from which it is printed."""

from __future__ import annotations

from collections.abc import Sequence

from ..._source.facts import Facts
from ..ir import Loop, LoopKind, Memory, Program, Statement, instructions, targets, walk
from ..request import THREADS
from .aliasing import clashes_of, written_arrays
from .teams import thread_query
from .work import widest_loop, work_of


def facts_of_forward(program: Program, written: Program) -> Facts:
    """`written` is the program with the author's own loops and barriers."""
    divided = [
        x for x in _parallel_loops(written) if x.range and x.range.stop.constant not in (0, 1)
    ]
    facts, asks = facts_of(program), bool(thread_query(written.body))
    sums = instructions(program.body, "shared_add", "member_add")
    in_order = {x.place for x in program.in_order}
    rounded = [*sums, *instructions(program.body, *(f"update_{x}" for x in "+-*/"))]
    return facts._replace(
        work=None if asks else facts.work,
        asks_for_thread=asks,
        has_barrier=bool(instructions(written.body, "barrier")),
        has_unproved_accesses=program.has_unproved_accesses,
        divides_work=bool(divided or instructions(program.body, "get_num_threads")),
        uses_groups=any(
            x.kind is LoopKind.GROUPS and x.place not in in_order for x in _parallel_loops(written)
        ),
        adds_atomically=facts.adds_atomically or any(x.memory.dtype.is_float for x in rounded),
        shares_sums=any(x.operation == "shared_add" for x in sums),
        stops_gradient=bool(instructions(program.body, "stop_gradient")),
        written=written_arrays(written),
        clashes=clashes_of(written),
        widened=tuple(x.parameter.name for x in program.bindings if x.is_widened),
    )


def facts_of(program: Program) -> Facts:
    """The IR has no global variables, locks or system threads, so those facts are all false."""
    arrays = targets(program.body, Memory, "declare")
    sums_columns = bool(instructions(program.body, "begin_columns"))
    most_threads = None if program.depends_on_team else widest_loop(program)
    return Facts(
        # Even with no parallel loop, a derivative is written for a team of any size.
        divides_work=True,
        has_barrier=bool(instructions(program.body, "barrier", "end_phase")),
        phases=program.phases,
        kept_words=kept_words(program.body),
        one_block=program.one_block,
        in_order=tuple((x.place.line, x.reason) for x in program.in_order),
        work=None if program.depends_on_team else work_of(program),
        counts_threads=False,
        most_threads=THREADS if program.planned else most_threads,
        planned=(*program.planned.items(),),
        adds_atomically=bool(instructions(program.body, "atomic_add", "fetch_add")),
        has_own_atomics=bool(instructions(program.body, "compare_exchange")),
        shares_sums=sums_columns or any(x.has_private_sums or x.adds_to for x in arrays),
        shares_rows=bool(instructions(program.body, "begin_rows", "begin_long_rows")),
        sums_columns=sums_columns,
        overwrites=program.overwritten,
        needs_authors_source=bool(instructions(program.body, "call")),
    )


def kept_words(statements: Sequence[Statement]) -> int:
    declarations = instructions(statements, "declare")
    return sum(x.operands[0].constant for x in declarations if x.memory.is_kept)


def _parallel_loops(program: Program) -> list[Loop]:
    return [x for x in walk(program.body) if isinstance(x, Loop) and x.is_parallel]
