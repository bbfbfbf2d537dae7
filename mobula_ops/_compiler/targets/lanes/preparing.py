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
    results_of,
    walk,
)
from ...ops import OPS, Effect
from ...passes.ahead import unchanging
from ...passes.copying import Copier
from ...passes.simplifying import simplified
from .marks import marked_loops, marks_of
from .runs import Runs


def prepare_lanes(program: Program) -> Program:
    def prepared(statements: list[Statement]) -> list[Statement]:
        if not (marked := marked_loops(statements)):
            return statements
        definitions = definitions_in(statements)
        sizes = {x.memory: x.operands[0] for x in instructions(statements, "declare")}
        changes = {}
        for loop in marked:
            own = declaring(loop, scratch_of(loop, program), sizes)
            is_in_runs = marks_of(loop)[0].operation == "in_runs"
            changes[loop] = _serial(own, definitions, is_in_runs)
        return simplified(replaced(statements, changes), LoadSharer)

    return program.rewritten(prepared)


def cut_into_runs(program: Program) -> Program:
    """Runs also spare a parfor without lanes the divisions that take its counter apart."""

    def cut(statements: list[Statement]) -> list[Statement]:
        definitions, changes = definitions_in(statements), {}
        for loop in (x for x in walk(statements) if isinstance(x, Loop) and x.is_parallel):
            runs = Runs(loop, definitions)
            is_slow = any(x.constant is None for x in runs.divisors)
            if is_slow and runs.is_proved and not marks_of(loop):
                changes[loop] = _serial(loop, definitions, is_in_runs=True)
        return simplified(replaced(statements, changes)) if changes else statements

    return program.rewritten(cut)


def scratch_of(loop: Loop, program: Program) -> list[Memory]:
    """After passes/ordering.py, a captured array that a parfor writes is scratch or totals."""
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


def _serial(
    loop: Loop, definitions: Mapping[Value, Statement], is_in_runs: bool
) -> list[Statement]:
    span, code = loop.span, Builder()
    code.place = loop.place
    if not loop.is_parallel:
        ends = code.cast(span.start, INT64), code.cast(span.stop, INT64)
        return [*code.statements, *_between(loop, *ends, definitions, is_in_runs)]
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
        code.statements += _between(
            replace(loop, carried=inner), start, stop, definitions, is_in_runs
        )
    body.outputs = [x.result for x in inner]
    shares = span._replace(counter=part, start=constant(0, INT32), stop=parts, is_backwards=False)
    return [*code.statements, Loop(body, loop.place, shares, None, outer)]


def _between(
    loop: Loop, start: Value, stop: Value, definitions: Mapping[Value, Statement], is_in_runs: bool
) -> list[Statement]:
    if is_in_runs:
        return Runs(loop, definitions).nested(start, stop)
    code, dtype = Builder(), loop.span.counter.dtype
    code.place = loop.place
    start, stop = code.cast(start, dtype), code.cast(stop, dtype)
    span = loop.span._replace(start=start, stop=stop, kind=LoopKind.SERIAL, estimate=None)
    return [*code.statements, replace(loop, range=span)]


class LoadSharer(Copier):
    """In a marked loop, it lets a load or a store serve for a later load of the same element."""

    def __init__(self) -> None:
        super().__init__()
        self._is_in_marked_loop = False
        self._unchanging: Collection[Memory] = ()
        # The element that the latest write has stored, and the block that it is in.
        self._stored: dict[tuple[Memory, Value], Value] = {}
        self._block_of_store: list[Statement] = []

    def copy_loop(self, loop: Loop) -> None:
        outer = self._is_in_marked_loop, self._unchanging
        if marks_of(loop):
            self._is_in_marked_loop, self._unchanging = True, unchanging(loop)
        super().copy_loop(loop)
        self._is_in_marked_loop, self._unchanging = outer

    def copy_instruction(self, old: Instruction) -> None:
        if old.operation == "load" and self._is_in_marked_loop:
            self._copy_load(old, *results_of(old))
            return
        super().copy_instruction(old)
        if isinstance(old.target, Memory) and Effect.READS is not OPS[old.operation].effects:
            self._stored = {}
        if old.operation == "store":
            index, value = map(self.new, old.operands)
            self._stored[old.memory, index] = value
            self._block_of_store = self.statements

    def _copy_load(self, old: Instruction, result: Value) -> None:
        key = old.memory, self.new(old.operands[0])
        if key in self._stored and self._block_of_store is self.statements:
            self.define(result, self._stored[key])
        elif key in self._computed:
            self.define(result, self._computed[key])
        else:
            super().copy_instruction(old)
            if old.memory in self._unchanging:
                self._computed[key] = self.new(result)
