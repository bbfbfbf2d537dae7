"""Gives each thread its own start for a reduction, and joins their results after the loop.

targets/lanes does the same for a vector's lanes.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..._dtypes import BOOL, INT32, INT64
from ..analysis.reductions import Selection, Total, join_of_array, reductions_of
from ..analysis.teams import captured_arrays
from ..ir import (
    Block,
    Carried,
    If,
    Instruction,
    Loop,
    LoopKind,
    Memory,
    Range,
    Statement,
    Value,
    Variable,
    constant,
    instructions,
    parameters_of,
    replaced,
    results_of,
    targets,
    walk,
)
from ..ops import WRITES
from ..passes.copying import Copier
from ..passes.ordering import as_serial

# The leader starts from the initial value, and the others from these. Any other join may take the
# same term twice, so every thread starts from the initial value. -0.0 + x is always x.
IDENTITIES = {"sum": -0.0, "product": 1, "xor": 0}


class Joiner(Copier):
    def __init__(self, partial_sums: Collection[Any], is_forward: bool) -> None:
        super().__init__()
        self._partial_sums, self.is_forward = partial_sums, is_forward
        self._sizes: dict[Memory, Value] = {}

    def copy_instruction(self, old: Instruction) -> None:
        if old.operation == "declare":
            self._sizes[old.memory] = old.operands[0]
        super().copy_instruction(old)

    # These four say who shares the iterations.

    def member(self) -> Value:
        return self.compute("thread")

    def joined(self, join: str, value: Value) -> Value:
        return self.compute(f"team_{join}", value)

    def copy_divided(self, loop: Loop) -> None:
        self.copy_loop(loop)

    @contextlib.contextmanager
    def alone(self, result: Variable) -> Iterator[None]:
        """Only the leader runs the new statements, and all get what it leaves in the variable."""
        with self.only_if(self.is_leader()):
            yield
        self.write(result, self.picked(self.read(result), self.is_leader()))

    def is_leader(self) -> Value:
        return self.compute("==", self.member(), constant(0, INT32))

    def picked(self, value: Value, is_chosen: Value) -> Value:
        """Every thread gets the value of the one thread that is chosen."""
        nothing = constant(IDENTITIES["sum"], value.dtype)
        return self.joined("sum", self.compute("select", is_chosen, value, nothing))

    def change_each(self, memory: Memory, change: Callable[[Value], Value]) -> None:
        """Replaces each element of a local array."""
        span = Range(Value(INT64, "k"), constant(0, INT64), self.new(self._sizes[memory]))
        with self.block() as body:
            element = self.compute("load", span.counter, target=self.new(memory))
            self.emit("store", span.counter, change(element), target=self.new(memory))
        self.statements.append(Loop(body, self.place, span))

    def _start(self, join: str, initial: Value) -> Value:
        if initial.constant == IDENTITIES[join]:
            return initial
        identity = constant(IDENTITIES[join], initial.dtype)
        return self.compute("select", self.is_leader(), initial, identity)

    def copy_reducing(self, loop: Loop) -> None:
        self.place = loop.place
        loop = _with_selections(loop) if self.is_forward else loop
        original, reductions, stamps = loop, reductions_of(loop), {}
        arrays = {x: join_of_array(x, loop) for x in captured_arrays(loop)}
        arrays = {x: join for x, join in arrays.items() if join and x not in self._partial_sums}
        for memory, join in arrays.items():
            if join in IDENTITIES:
                self.change_each(memory, functools.partial(self._start, join))
        starts = {x.current: self.new(x.initial) for x in loop.carried}
        for k, x in enumerate(reductions):
            if isinstance(x, Selection):
                if self._needs_stamp(x):
                    before_all = constant(INT64.lowest + 1, INT64)
                    start = self.compute("+", self.cast(self.member(), INT64), before_all)
                    loop = _stamped(loop, x, start)
                    stamps[k] = stamp = loop.carried[-1]
                    starts[stamp.current] = stamp.initial
            elif x.unstable:
                loop = _keeping_nans(loop, x)
            elif x.join in IDENTITIES and x.carried.current not in self._partial_sums:
                starts[x.carried.current] = self._start(x.join, starts[x.carried.current])
        carried = [x._replace(initial=starts[x.current]) for x in loop.carried]
        self.copy_divided(replace(loop, carried=carried))
        self.place = loop.place
        for start, _, result in carried if self.is_forward and loop.kind is LoopKind.GROUPS else ():
            # All members of a group have its result, which must count once.
            self.define(
                result, self.compute("select", self.compute("leads_group"), self.new(result), start)
            )
        for k, x in enumerate(reductions):
            self._join(x, stamps.get(k))
            if isinstance(x, Total) and x.unstable:
                self._repeat_in_order(original, x.carried.result)
        for memory, join in arrays.items():
            self.change_each(memory, functools.partial(self.joined, join))

    def _repeat_in_order(self, loop: Loop, result: Value) -> None:
        """For a NaN, or a zero's sign, the order of the terms matters. The leader then repeats."""
        own, copies = targets([loop], Memory, "declare"), dict(self.copies)
        effects = [x for x in instructions([loop], "print", *WRITES) if x.target not in own]
        total = self.variable(result.dtype, result.name, self.new(result))
        is_zero = self.compute("==", self.new(result), constant(0, result.dtype))
        is_nan = self.compute("isnan", self.new(result))
        with self.only_if(self.compute("|", is_zero, is_nan)), self.alone(total):
            self.copy(replaced([loop], as_serial([loop]) | dict.fromkeys(effects, ())))
            self.write(total, self.new(result))
        self.copies = copies
        self.define(result, self.read(total))

    def _needs_stamp(self, selection: Selection) -> bool:
        """Whether it matters who wins a tie. Zeros differ in sign, and one gets the gradient."""
        key, *others = selection.members
        return bool(others or key.current.dtype.is_float or not selection.comparison)

    def _join(self, reduction: Total | Selection, stamp: Carried | None) -> None:
        if isinstance(reduction, Total):
            result = reduction.carried.result
            if result not in self._partial_sums:
                self.define(result, self.joined(reduction.join, self.new(result)))
            return
        (key, *others), comparison, _ = reduction
        own = self.new(key.result)
        best = self.joined("max" if ">" in comparison else "min", own) if comparison else own
        if stamp is None:
            self.define(key.result, best)
        elif others or not (comparison and self.is_forward):
            wins = self._wins(comparison, own, best, stamp)
            for member in reduction.members:
                self.define(member.result, self.picked(self.new(member.result), wins))
        else:  # All that a tie can change is the sign of a zero.
            signed = self.variable(own.dtype, own.name, best)
            with self.only_if(self.compute("==", best, constant(0, own.dtype))):
                self.write(signed, self.picked(own, self._wins(comparison, own, best, stamp)))
            self.define(key.result, self.read(signed))

    def _wins(self, comparison: str, own: Value, best: Value, stamp: Carried) -> Value:
        """Among the threads that have the best key, the earliest or the latest replacement wins."""
        rank, is_first = self.new(stamp.result), comparison in ("<", ">")
        if comparison:
            is_beaten = self.compute(comparison[0], best, own)
            last_place = constant(INT64.highest if is_first else INT64.lowest, INT64)
            rank = self.compute("select", is_beaten, last_place, rank)
        return self.compute("==", rank, self.joined("min" if is_first else "max", rank))


def _with_selections(loop: Loop) -> Loop:
    """Writes `m = std::max(m, x)` as the choice that it is, so that the first zero wins a tie."""
    changes: dict[Statement, list[Statement]] = {}
    totals = (x for x in reductions_of(loop) if isinstance(x, Total))
    for x in (choice for total in totals for choice in total.choices):
        (old, new), wins = x.operands, Value(BOOL)
        changes[x] = [
            replace(x, operation="<" if x.operation == "std::max" else ">", result=wins),
            replace(x, operation="select", operands=(wins, new, old)),
        ]
    return replace(loop, body=Block(replaced(loop.body.statements, changes), loop.body.outputs))


def _keeping_nans(loop: Loop, total: Total) -> Loop:
    """The loop with a maximum or a minimum that is NaN if any of its terms is."""
    changes: dict[Statement, list[Statement]] = {}
    for x in walk([loop]):
        sites = [y for y in results_of(x) if y in total.unstable]
        if sites:
            changes[x] = [
                Instruction(total.join, total.unstable[y], y, None, loop.place) for y in sites
            ]
        if sites and isinstance(x, If):
            others = [Value(y.dtype) if y in sites else y for y in x.results]
            changes[x].insert(0, replace(x, results=others))
    return replace(loop, body=Block(replaced(loop.body.statements, changes), loop.body.outputs))


def _stamped(loop: Loop, selection: Selection, start: Value) -> Loop:
    """The loop also carries the number of the last iteration that replaced the selection."""
    stamps = {x: Value(INT64, "when") for x in selection.versions}
    now = Value(INT64)

    def stamped(
        statements: Sequence[Statement], outputs: Sequence[Value], chosen: Sequence[int]
    ) -> Block:
        more = [stamps.get(outputs[k], now) for k in chosen]
        return Block([y for x in statements for y in with_stamps(x)], [*outputs, *more])

    def with_stamps(x: Statement) -> list[Statement]:
        if isinstance(x, Instruction) and x.result in stamps:
            condition, *sides = x.operands
            operands = condition, *(stamps.get(side, now) for side in sides)
            return [x, replace(x, operands=operands, result=stamps[x.result])]
        if isinstance(x, If):
            chosen = [k for k, result in enumerate(x.results) if result in stamps]
            then, otherwise = (
                stamped(y.statements, y.outputs, chosen) for y in (x.then, x.otherwise)
            )
            return [
                If(
                    x.condition,
                    then,
                    otherwise,
                    [*x.results, *(stamps[x.results[k]] for k in chosen)],
                )
            ]
        if isinstance(x, Loop):
            chosen = [k for k, carried in enumerate(x.carried) if carried.current in stamps]
            more = [Carried(*(stamps[y] for y in x.carried[k])) for k in chosen]
            body = stamped(x.body.statements, x.body.outputs, chosen)
            return [replace(x, body=body, carried=[*x.carried, *more])]
        return [x]

    key = selection.members[0]
    body = stamped(loop.body.statements, loop.body.outputs, [loop.carried.index(key)])
    body.statements.insert(0, Instruction("cast", (parameters_of(loop)[0],), now, None, loop.place))
    stamp = Carried(start, stamps[key.current], Value(INT64, "when"))
    return replace(loop, body=body, carried=[*loop.carried, stamp])
