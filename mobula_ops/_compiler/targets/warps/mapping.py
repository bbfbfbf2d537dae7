"""Rewrites the chosen loop for teams of threads, each of which runs one row at a time.

A row is to its team what a kernel is to all threads. So targets/threads.py decides, here too, what
only the leader runs, where the threads wait, and how they join their reductions.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ...._dtypes import BOOL, INT32, INT64
from ...analysis.barriers import barriers_needed
from ...analysis.dependence import Dependence
from ...analysis.roles import Roles
from ...building import Builder
from ...ir import (
    Block,
    Instruction,
    Loop,
    LoopKind,
    Memory,
    Program,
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
from ...ops import READS, WRITES
from ...passes.ahead import Ahead
from ...passes.simplifying import simplified
from ..threads import Sharer
from .choosing import Choice, choose_rows, may_collide

_ZERO = constant(0, INT64)
# The length that a row is taken to have, if that follows from the data.
_UNKNOWN_LENGTH = constant(32, INT64)
_Changes = dict[Statement, list[Statement]]


def share_rows(program: Program) -> Program:
    if not (choices := [*choose_rows(program)]):
        return program
    dependence = Dependence(program)
    changes: _Changes = {x.rows: _shared(x, program, dependence) for x in choices}
    return replace(program, body=simplified(_summed_alone(replaced(program.body, changes))))


def _shared(choice: Choice, program: Program, dependence: Dependence) -> list[Statement]:
    rows, columns = choice.rows, choice.columns
    sizes = {x.memory: x.operands[0] for x in instructions(program.body, "declare")}
    summed = [*_summed_by_column(choice, sizes, dependence)]
    changes = _made_safe(columns, dependence) | {x: _from_zero(x) for x in columns}
    body = Block(replaced(rows.body.statements, changes), rows.body.outputs)
    in_order = replace(rows, range=rows.span._replace(kind=LoopKind.SERIAL), body=body)

    code = Ahead(rows)
    length = _length(code, columns)
    if program.is_forward:
        length = code.compute("select", _are_apart(code, choice.phase, sizes), length, _ZERO)
    code.emit("begin_rows", length, constant(1, INT32))
    for memory in summed:
        code.emit("begin_columns", sizes[memory], target=memory)
    around = replace(program, body=replaced(program.body, {rows: [in_order]}))
    code.statements += _for_teams(in_order.span, around)
    for memory in summed:
        code.emit("end_columns", target=memory)
    return code.statements


def _summed_alone(statements: list[Statement]) -> list[Statement]:
    """The gradients whose columns the threads sum for themselves need no other private sums."""
    summed = {x: replace(x, is_shared=False) for x in targets(statements, Memory, "begin_columns")}
    renamed: _Changes = {
        x: [replace(x, operation=x.operation.replace("add", "column_add"), target=summed[x.memory])]
        for x in instructions(statements)
        if x.target in summed
    }
    return replaced(statements, renamed)


def _summed_by_column(
    choice: Choice, arrays: Iterable[Memory], dependence: Dependence
) -> Iterator[Memory]:
    """The shared gradients to whose element j only column j adds."""
    counters = {x: loop.span for loop in choice.columns for x in instructions([loop], "add")}
    for memory in (x for x in arrays if x.has_private_sums):
        spans = [(x.position, counters.get(x.instruction)) for x in dependence.accesses_to(memory)]
        if spans and all(
            span
            and span.start.constant == 0
            and dependence.polynomial(index) == dependence.polynomial(span.counter)
            for index, span in spans
        ):
            yield memory


def _made_safe(columns: Sequence[Loop], dependence: Dependence) -> _Changes:
    """Additions that the row's own order has kept apart become atomic."""
    return {
        x: [replace(x, operation="atomic_add")]
        for loop in columns
        for x in instructions([loop], "add")
        if x.memory.role is not Role.LOCAL and may_collide(x.memory, loop, dependence)
    }


def _from_zero(loop: Loop) -> list[Statement]:
    """The same iterations as a parallel loop, which counts upwards from 0."""
    span, code = loop.span, Builder()
    code.place = loop.place
    if span.start.constant == 0:
        return [replace(loop, range=Range(*span[:3], LoopKind.PARALLEL))]
    start, counter = code.cast(span.start, INT64), Value(INT64, "column")
    count = code.compute("-", code.cast(span.stop, INT64), start)
    with code.block() as body:
        own = code.compute("+", start, counter)
        code.statements.append(Instruction("cast", (own,), span.counter, None, loop.place))
    body = Block([*body.statements, *loop.body.statements], loop.body.outputs)
    divided = replace(loop, body=body, range=Range(counter, _ZERO, count, LoopKind.PARALLEL))
    return [*code.statements, divided]


def _length(code: Ahead, columns: Sequence[Loop]) -> Value:
    """That of the longest loop over columns."""
    longest = _ZERO
    for ends in dict.fromkeys((x.span.stop, x.span.start) for x in columns):
        count = _UNKNOWN_LENGTH
        if all(map(code.can_compute, ends)):
            count = code.compute("-", *(code.cast(code.value(x), INT64) for x in ends))
        longest = code.compute("max", longest, count)
    return longest


def _are_apart(code: Builder, phase: Sequence[Statement], sizes: dict[Memory, Value]) -> Value:
    """Whether no written argument overlaps another. If one does, a row must keep its order."""
    written, ends = targets(phase, Memory, *WRITES), {}
    for x in (x for x in targets(phase, Memory, *READS, *WRITES) if x.role is not Role.LOCAL):
        start, width = code.compute("address", target=x), constant(x.dtype.numpy.itemsize, INT64)
        ends[x] = [code.compute("*", y, width) for y in (start, code.compute("+", start, sizes[x]))]
    holds = constant(True, BOOL)
    for a, b in itertools.combinations(ends, 2):
        if a in written or b in written:
            orders = (code.compute("<=", ends[x][1], ends[y][0]) for x, y in ((a, b), (b, a)))
            holds = code.compute("&", holds, code.any_of(orders))
    return holds


def _for_teams(span: Range, program: Program) -> list[Statement]:
    """The program's loop over this range is a serial one, whose columns are parallel ones."""
    (rows,) = (x for x in walk(program.body) if isinstance(x, Loop) and x.range is span)
    roles = Roles([rows], (), ())
    sharer = _RowSharer(rows, roles, barriers_needed([rows], roles, Dependence(program)))
    sharer.copy([rows])
    # All of a team's threads have its result, which must count once.
    for initial, _, result in rows.carried:
        operands = sharer.is_leader(), sharer.new(result), initial
        sharer.statements.append(Instruction("select", operands, result, None, rows.place))
    return sharer.statements


class _RowSharer(Sharer):
    def __init__(self, rows: Loop, roles: Roles, waiting: set[Statement]) -> None:
        super().__init__(roles, waiting, (), is_forward=True)
        self._rows = rows

    def member(self) -> Value:
        return self.compute("row_member")

    def joined(self, join: str, value: Value) -> Value:
        return self.compute(f"row_{join}", value)

    def wait(self) -> None:
        self.emit("row_barrier")

    def add_loop(self, old: Loop, body: Block, span: Range | None) -> None:
        if span and old is self._rows:
            span = span._replace(kind=LoopKind.ROWS, is_backwards=False)
        elif span and old.is_parallel:
            span = span._replace(kind=LoopKind.COLUMNS)
        super().add_loop(old, body, span)
