"""Gives each marked loop the shape that mapping.py expects. The result is still scalar code.

The loop becomes a serial one over a thread's share, or over one run of that. It declares its own
scratch arrays, and loads nothing twice.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from ...._dtypes import INT32, INT64
from ...analysis.reductions import join_of_array
from ...analysis.teams import captured_arrays, thread_query
from ...building import Builder
from ...ir import (
    Block,
    Carried,
    Instruction,
    Loop,
    LoopKind,
    Memory,
    Program,
    Statement,
    Value,
    constant,
    definitions_in,
    instructions,
    replaced,
    targets,
    walk,
)
from ...ops import WRITES, is_pure
from ...passes.copying import Copier
from ...passes.counting import hoisted_from
from ...passes.simplifying import simplified
from .marks import marks_of
from .runs import Runs


def prepare_lanes(program: Program) -> Program:
    def prepared(statements: list[Statement]) -> list[Statement]:
        marked = [x for x in walk(statements) if isinstance(x, Loop) and marks_of(x)]
        if not marked:
            return statements
        definitions = definitions_in(statements)
        sizes = {x.memory: x.operands[0] for x in instructions(statements, "declare")}
        changes = {}
        for loop in marked:
            own = declaring(loop, scratch_of(loop, program), sizes)
            changes[loop] = _serial(own, definitions)
        return simplified(replaced(statements, changes), _LoadSaver)

    return program.rewritten(prepared)


def scratch_of(loop: Loop, program: Program) -> list[Memory]:
    """passes/ordering.py lets a parallel loop write a captured array only as scratch or as totals."""
    if not (program.is_forward and loop.is_parallel) or thread_query(program.body):
        return []
    return [x for x in captured_arrays(loop) if not join_of_array(x, loop)]


def declaring(loop: Loop, arrays: Collection[Memory], sizes: Mapping[Memory, Value]) -> Loop:
    """The loop with local arrays of its own in place of these."""
    copies = {x: replace(x) for x in arrays}
    if not copies:
        return loop
    changes = {
        x: [replace(x, target=copies[x.memory])] for x in instructions([loop]) if x.target in copies
    }
    declarations = [
        Instruction("declare", (sizes[x],), None, copies[x], loop.place) for x in copies
    ]
    statements = [*declarations, *replaced(loop.body.statements, changes)]
    return replace(loop, body=Block(statements, loop.body.outputs))


def _serial(loop: Loop, definitions: Mapping[Value, Statement]) -> list[Statement]:
    assert loop.range
    span, code = loop.range, Builder()
    code.place = loop.place
    if not loop.is_parallel:
        ends = code.cast(span.start, INT64), code.cast(span.stop, INT64)
        return [*code.statements, *_between(loop, *ends, definitions)]
    # The threads divide the iterations just as they do in a scalar loop, which barriers rely on.
    part, parts = Value(INT32, "thread"), code.compute("team_size")
    outer = [
        Carried(x.initial, Value(x.current.dtype, x.current.name), x.result) for x in loop.carried
    ]
    inner = [
        Carried(x.current, y.current, Value(y.result.dtype, y.result.name))
        for x, y in zip(outer, loop.carried, strict=True)
    ]
    with code.block() as body:
        count, total, own = (code.cast(x, INT64) for x in (span.stop, parts, part))
        start, stop = (
            code.compute("share_start", count, total, k)
            for k in (own, code.compute("+", own, constant(1, INT64)))
        )
        code.statements += _between(replace(loop, carried=inner), start, stop, definitions)
    body.outputs = [x.result for x in inner]
    shares = span._replace(counter=part, start=constant(0, INT32), stop=parts, is_backwards=False)
    return [*code.statements, Loop(body, loop.place, shares, None, outer)]


def _between(
    loop: Loop, start: Value, stop: Value, definitions: Mapping[Value, Statement]
) -> list[Statement]:
    assert loop.range
    if marks_of(loop)[0].operation == "in_runs":
        return Runs(loop, definitions).nested(start, stop)
    code, dtype = Builder(), loop.range.counter.dtype
    code.place = loop.place
    start, stop = code.cast(start, dtype), code.cast(stop, dtype)
    span = loop.range._replace(start=start, stop=stop, kind=LoopKind.SERIAL, estimate=None)
    return [*code.statements, replace(loop, range=span)]


class _LoadSaver(Copier):
    """In a marked loop, an array that the loop does not write has the same elements throughout.

    The C++ compiler cannot know that, and would not move a masked load anyway.
    """

    def __init__(self) -> None:
        super().__init__()
        # The marked loop that is being copied, and the arrays that it writes.
        self._marked: Loop | None = None
        self._written: Collection[Memory] = ()

    def _is_fixed(self, x: Statement) -> bool:
        if not (isinstance(x, Instruction) and self._marked):
            return False
        is_unchanging = x.operation == "load" and x.memory not in self._written
        return is_unchanging or is_pure(x.operation, x.target)

    def copy_loop(self, loop: Loop) -> None:
        outer = self._marked
        if marks_of(loop):
            self._marked, self._written = loop, targets([loop], Memory, "declare", *WRITES)
        if self._marked and (hoisted := hoisted_from(loop, self._is_fixed)):
            self.copy(hoisted)
        else:
            super().copy_loop(loop)
        self._marked = outer

    def copy_instruction(self, old: Instruction) -> None:
        if not (old.result and old.operation == "load" and self._is_fixed(old)):
            super().copy_instruction(old)
            return
        key = old.target, self.new(old.operands[0]), self._marked
        if key in self._computed:
            self.define(old.result, self._computed[key])
        else:
            super().copy_instruction(old)
            self._computed[key] = self.new(old.result)
