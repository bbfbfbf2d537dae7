"""Lets a group's `reduce` run in lanes, where its operator is none that the compiler knows.

The terms are folded into an array of partial totals, which is a loop with independent iterations.
Only those totals are then folded in order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...._dtypes import INT64
from ...analysis.reductions import are_reductions
from ...ir import (
    Loop,
    LoopKind,
    Memory,
    Program,
    Range,
    Role,
    Value,
    constant,
    instructions,
    replaced,
    walk,
)
from ...passes.copying import Copier
from ...passes.ordering import as_serial
from ...passes.simplifying import simplified
from ..group_calls import GroupCall, Lambda, group_call

_PARTIAL_TOTALS = constant(32, INT64)
_ZERO = constant(0, INT64)


def fold_in_parts(program: Program) -> Program:
    if not any(isinstance(x, Loop) and _is_unknown_fold(x) for x in walk(program.body)):
        return program
    return replace(program, body=simplified(program.body, _Folder))


def _is_unknown_fold(loop: Loop) -> bool:
    if loop.kind is not LoopKind.MEMBERS or instructions([loop], "prefix"):
        return False
    (plain,) = replaced([loop], as_serial([loop]))
    return (
        bool(instructions([loop], "term")) and isinstance(plain, Loop) and not are_reductions(plain)
    )


class _Folder(Copier):
    def copy_loop(self, loop: Loop) -> None:
        if not (_is_unknown_fold(loop) and (operator := (call := group_call(loop)).operator)):
            super().copy_loop(loop)
            return
        self.place, count = loop.place, self.cast(self.new(loop.span.stop), INT64)
        parts = [Memory("parts", x.current.dtype, Role.LOCAL) for x in call.totals]
        for memory in parts:
            self.emit("declare", _PARTIAL_TOTALS, target=memory)
        rounds = self.compute("+", self.compute("/", count, _PARTIAL_TOTALS), constant(1, INT64))
        outer = Range(Value(INT64, "round"), _ZERO, rounds)
        with self.block() as body:
            first = self.compute("*", outer.counter, _PARTIAL_TOTALS)
            self._fold_round(loop, call, operator, parts, first, self.compute("-", count, first))
        self.statements.append(Loop(body, loop.place, outer))

        totals = [
            self.variable(x.current.dtype, x.current.name, self.new(x.initial)) for x in call.totals
        ]
        span = Range(Value(INT64, "k"), _ZERO, self.compute("min", count, _PARTIAL_TOTALS))
        with self.block() as body:
            terms = [self.compute("load", span.counter, target=x) for x in parts]
            joined = self._joined(call, operator, [*map(self.read, totals)], terms)
            for total, value in zip(totals, joined, strict=True):
                self.write(total, value)
        self.statements.append(Loop(body, loop.place, span))
        for total, carried in zip(totals, call.totals, strict=True):
            self.define(carried.result, self.read(total))

    def _fold_round(
        self,
        loop: Loop,
        call: GroupCall,
        operator: Lambda,
        parts: Sequence[Memory],
        first: Value,
        left: Value,
    ) -> None:
        """Joins one term to each partial total. The first round's terms are their starts."""
        k, counter = Value(INT64, "k"), loop.span.counter
        span = Range(k, _ZERO, self.compute("min", left, _PARTIAL_TOTALS), LoopKind.MEMBERS)
        with self.block() as body:
            self.copies[counter] = self.cast(self.compute("+", first, k), counter.dtype)
            self.copy(call.term.statements)
            terms = [*map(self.new, call.term.outputs)]
            news = [self.variable(x.dtype, initial=x) for x in terms]
            with self.only_if(self.compute(">", first, _ZERO)):
                olds = [self.compute("load", k, target=x) for x in parts]
                for new, value in zip(news, self._joined(call, operator, olds, terms), strict=True):
                    self.write(new, value)
            for memory, new in zip(parts, news, strict=True):
                self.emit("store", k, self.read(new), target=memory)
        self.statements.append(Loop(body, loop.place, span))

    def _joined(
        self, call: GroupCall, operator: Lambda, totals: Sequence[Value], terms: Sequence[Value]
    ) -> list[Value]:
        self.copies.update(zip((x.current for x in call.totals), totals, strict=True))
        self.copies.update({value: terms[k] for value, k in operator.takes.items()})
        self.copy(operator.body.statements)
        return [*map(self.new, operator.body.outputs)]
