"""Gives a kernel a second version for a few long rows, in which each row has many blocks.

Blocks cannot wait for each other, so targets/launches.py cuts that version wherever a row's threads
would wait or join their values.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...._dtypes import INT64
from ...analysis.roles import is_arithmetic
from ...analysis.work import BLOCK
from ...building import Builder
from ...ir import (
    Block,
    If,
    Instruction,
    Loop,
    LoopKind,
    Program,
    Role,
    Statement,
    Value,
    constant,
    instructions,
    operands_of,
    replaced,
    results_of,
    walk,
)
from ...ops import JOINS, TEAM_JOINS
from ...passes.simplifying import simplified
from ..launches import split_into_phases
from ..stack import off_the_stack

# With more rows, a block for each fills a GPU. A shorter row is done sooner than a few launches.
_MOST_ROWS, _SHORTEST_ROW = 128, 1 << 15
_WAITS = {"row_barrier": "barrier"} | {x.replace("team", "row"): x for x in TEAM_JOINS}
# A thread has only one row, so nothing is gained by summing first.
_RENAMED = _WAITS | dict.fromkeys(("column_add", "shared_add"), "atomic_add")


def spread_long_rows(program: Program) -> Program:
    loops = [x for x in walk(program.body) if isinstance(x, Loop) and x.is_parallel]
    if program.phases or len(loops) != 1 or not _may_be_spread(rows := loops[0], program):
        return program
    (begin,), code = instructions(program.body, "begin_rows"), Builder()
    code.statements, rest = _arithmetic_first(program.body)
    code.place, length = rows.place, begin.operands[0]
    if any(x in (length, rows.span.stop) for y in rest for x in results_of(y)):
        return program
    count = code.cast(rows.span.stop, INT64)
    changes: dict[Statement, list[Statement]] = {
        begin: [replace(begin, operation="begin_long_rows", operands=(length, count))],
        rows: _one_row(rows, count),
        **{x: [] for x in instructions(rest, "begin_columns", "end_columns")},
        **{x: [replace(x, operation=_RENAMED[x.operation])] for x in instructions(rest, *_RENAMED)},
    }
    # The two share their values, until they are copied.
    versions = If(_are_few(code, count, length), Block(replaced(rest, changes)), Block(rest))
    spread = split_into_phases(replace(program, body=simplified([*code.statements, versions])))
    # Each version has its own local arrays, and they must still fit.
    is_too_large = any(not x.capacity for x in off_the_stack(instructions(spread.body, "declare")))
    return program if spread.one_block or is_too_large else spread


def _may_be_spread(rows: Loop, program: Program) -> bool:
    """Each step of a loop round a wait would take a launch."""
    if rows.kind is not LoopKind.ROWS or rows not in program.body or instructions([rows], *JOINS):
        return False
    inner = [
        y for x in walk(rows.body.statements) if isinstance(x, Loop) for y in x.body.statements
    ]
    has_columns = any(isinstance(x, Loop) and x.kind is LoopKind.COLUMNS for x in walk(inner))
    return not (has_columns or instructions(inner, *_WAITS))


def _arithmetic_first(statements: Sequence[Statement]) -> tuple[list[Statement], list[Statement]]:
    """The arguments' declarations with all that follows from the arguments, and the rest."""
    first, rest, later = list[Statement](), list[Statement](), set[Value]()
    for x in statements:
        is_declaration = isinstance(x, Instruction) and x.operation == "declare"
        is_own = isinstance(x, Instruction) and getattr(x.target, "role", None) is Role.LOCAL
        if (is_arithmetic(x) or (is_declaration and not is_own)) and later.isdisjoint(
            operands_of(x)
        ):
            first.append(x)
        else:
            rest.append(x)
            later.update(results_of(x))
    return first, rest


def _are_few(code: Builder, count: Value, length: Value) -> Value:
    """Whether the rows are few and long, and the launch has at least two blocks for each."""
    blocks = code.compute("/", code.cast(code.compute("team_size"), INT64), constant(BLOCK, INT64))
    holds = code.compute("<=", constant(_SHORTEST_ROW, INT64), length)
    for a, b in (
        (constant(1, INT64), count),
        (count, constant(_MOST_ROWS, INT64)),
        (count, code.compute("/", blocks, constant(2, INT64))),
    ):
        holds = code.compute("&", holds, code.compute("<=", a, b))
    return holds


def _one_row(rows: Loop, count: Value) -> list[Statement]:
    code, initial = Builder(), [x.initial for x in rows.carried]
    code.place = rows.place
    own = code.cast(code.compute("row_team"), INT64)
    exists = code.compute("<", own, count)
    given = [(own, rows.span.counter), *(x[:2] for x in rows.carried)]
    starts = [Instruction("cast", (x,), y, None, rows.place) for x, y in given]
    row = Block([*starts, *rows.body.statements], rows.body.outputs)
    return [*code.statements, If(exists, row, Block([], initial), results_of(rows))]
