"""Recognises the values that a parallel loop carries as reductions.

Each thread can then work one out over its own iterations, and the threads join their results.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..._dtypes import BOOL, DType
from ..ir import (
    Carried,
    If,
    Instruction,
    Loop,
    Memory,
    Statement,
    Value,
    choice_of,
    instructions,
    results_of,
    targets,
)
from ..ops import JOINS, OPS, READS, WRITES, Effect
from .liveness import closure

# For each operation that may update a total: the join, and which operands the total may be.
_UPDATES = {
    **dict.fromkeys(("+", "sum"), ("sum", (0, 1))),
    "-": ("sum", (0,)),
    "fma": ("sum", (2,)),
    "*": ("product", (0, 1)),
    "&": ("and", (0, 1)),
    "|": ("or", (0, 1)),
    "^": ("xor", (0, 1)),
    **{name: (name, (0, 1)) for name in ("max", "min", "fmax", "fmin")},
    **{f"std::{name}": (name, (0,)) for name in ("max", "min")},
}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}


class Total(NamedTuple):
    """Each iteration joins terms to it, by one operation whose order does not matter."""

    carried: Carried
    # The name of the join in ops.py, without "team_".
    join: str
    # In `m = m > x ? m : x`, a NaN replaces the total, and the next term replaces the NaN. So
    # order matters if there is one. This has each such result, with its m and its x.
    unstable: dict[Value, tuple[Value, Value]]
    # Its updates, if all are `m = std::max(m, x)` or `std::min` on floats. The first zero wins.
    choices: Sequence[Instruction]


class Selection(NamedTuple):
    """Values that some iterations replace, all together. An argmax is one."""

    members: list[Carried]
    # How a new value of the first member must compare with the old. Without this, the last wins.
    comparison: str
    # The values that stand for the first member during an iteration.
    versions: set[Value]


Reduction = Total | Selection


class NoReduction(Exception):
    """Its argument is a value through which one iteration depends on another."""


def reductions_of(loop: Loop) -> list[Reduction]:
    flow = _Flow(loop)
    traces = [
        _Trace(flow, x, output) for x, output in zip(loop.carried, loop.body.outputs, strict=True)
    ]
    found: list[Reduction] = []
    for trace in traces:
        others = [x for x in traces if x is not trace]
        if not any(trace.output in x.affected for x in others):
            found.append(trace.reduction([x for x in others if x.output in trace.affected]))
    unstable = [x.carried.current for x in found if isinstance(x, Total) and x.unstable]
    if unstable and not can_be_repeated(loop):
        raise NoReduction(unstable[0])
    covered = {y for x in found for y in (x.members if isinstance(x, Selection) else [x.carried])}
    for carried in loop.carried:
        if carried not in covered:
            raise NoReduction(carried.current)
    return found


def are_reductions(loop: Loop) -> bool:
    """Whether all that the loop carries are."""
    try:
        reductions_of(loop)
    except NoReduction:
        return False
    return True


def can_be_repeated(loop: Loop) -> bool:
    """Whether the loop would compute the same values again, if its writes were left out."""
    written = targets([loop], Memory, *WRITES).keys() - targets([loop], Memory, "declare")
    return written.isdisjoint(targets([loop], Memory, *READS))


def join_of_array(memory: Memory, loop: Loop) -> str:
    """The join for a local array that the loop only updates, in one way. Otherwise, nothing."""
    joins = set()
    for x in instructions([loop], *READS, *WRITES):
        if x.target is memory and x.operation in ("add", "atomic_add"):
            joins.add("sum")
        elif x.target is memory:
            operation, is_swapped = JOINS.get(x.operation, ("", False))
            is_exact = operation and x.operands[1].dtype is memory.dtype
            joins.add(_join_for(operation, int(is_swapped), memory.dtype) if is_exact else "")
    return joins.pop() if len(joins) == 1 else ""


def _join_for(operation: str, position: int, dtype: DType) -> str:
    """The join for a total that is this operand of the operation, if there is one."""
    name = operation if dtype.is_float else operation.removeprefix("std::")
    join, positions = _UPDATES.get(name, ("", ()))
    return join if position in positions else ""


class _Flow:
    """What each value in a loop's body is made from, and what it affects."""

    def __init__(self, loop: Loop) -> None:
        self.instructions: dict[Value, Instruction] = {}
        # The condition and the two sides, of a select or of an If's result.
        self.choices: dict[Value, Sequence[Value]] = {}
        # For what an inner loop carries: that loop, the carried value, and its next value.
        self.carried: dict[Value, tuple[Loop, Carried, Value]] = {}
        # This leads to values, and to the instructions that have effects.
        self.affects: dict[Any, list[Any]] = collections.defaultdict(list)
        # How many writes to the same array come before each load. A loop has several.
        self._writes_before: dict[Value, int] = {}
        self._writes: collections.Counter[object] = collections.Counter()
        self._survey(loop.body.statements, ())

    def _survey(self, statements: Sequence[Statement], control: Sequence[Value]) -> None:
        for x in statements:
            if isinstance(x, Instruction):
                self._instruction(x, control)
            elif isinstance(x, If):
                for side in (x.then, x.otherwise):
                    self._survey(side.statements, (*control, x.condition))
                for result in x.results:
                    self.choices[result] = choice_of(result, x)
                    self._link(self.choices[result], result)
            elif isinstance(x, Loop):
                bounds = [x.range.start, x.range.stop] if x.range else [*filter(None, [x.again])]
                self._writes.update(y.target for y in _writes_in(x))
                self._survey(x.body.statements, (*control, *bounds))
                if x.range:
                    self._link(bounds, x.range.counter)
                for carried, output in zip(x.carried, x.body.outputs, strict=True):
                    self._link([carried.initial, output], carried.current)
                    self._link([carried.current, *bounds], carried.result)
                    self.carried[carried.current] = self.carried[carried.result] = (
                        x,
                        carried,
                        output,
                    )

    def _instruction(self, instruction: Instruction, control: Sequence[Value]) -> None:
        if OPS[instruction.operation].effects & (Effect.WRITES | Effect.VISIBLE):
            self._link([*instruction.operands, *control], instruction)
            self._writes[instruction.target] += 1
        for result in results_of(instruction):
            self._link(instruction.operands, result)
            self.instructions[result] = instruction
            self._writes_before[result] = self._writes[instruction.target]
            if instruction.operation == "select":
                self.choices[result] = instruction.operands

    def _link(self, sources: Sequence[Value], end: object) -> None:
        for source in sources:
            self.affects[source].append(end)

    def compared(self, condition: Value, new: Value, old: Value) -> tuple[str, Value] | None:
        """If the condition compares the two: its operator with `new` on the left, and that side."""
        test = self.instructions.get(condition)
        if not (test and test.operation in _MIRRORED and old in test.operands):
            return None
        a, b = test.operands
        comparison, other = (test.operation, a) if b is old else (_MIRRORED[test.operation], b)
        return (comparison, other) if self._are_equal(other, new) else None

    def _are_equal(self, a: Value, b: Value) -> bool:
        """Whether the two are computed in the same way, as is x[i] in `if (x[i] > m) m = x[i]`."""
        first, second = self.instructions.get(a), self.instructions.get(b)
        if a is b or not (first and second):
            return a is b
        if (first.operation, a.dtype) != (second.operation, b.dtype):
            return False
        if first.operation == "load":
            is_same_state = self._writes_before[a] == self._writes_before[b]
            if first.target is not second.target or not is_same_state:
                return False
        elif OPS[first.operation].effects & (Effect.READS | Effect.WRITES | Effect.ORDERED):
            return False
        return bool(first.operands) and all(map(self._are_equal, first.operands, second.operands))


def _writes_in(loop: Loop) -> Iterator[Instruction]:
    return (x for x in instructions([loop]) if Effect.WRITES in OPS[x.operation].effects)


class _Replacement(NamedTuple):
    """Where the condition is as `holds` says, `new` takes the place of `old`."""

    condition: Value
    holds: bool
    old: Value
    new: Value


class _Trace:
    """Follows one carried value back from the end of an iteration to its start."""

    def __init__(self, flow: _Flow, carried: Carried, output: Value) -> None:
        self._flow, self.carried, self.output = flow, carried, output
        self.affected = closure(flow.affects, [carried.current])
        # The values that stand for it, and the earlier ones that each is made from.
        self._versions: dict[Value, Sequence[Value]] = {carried.current: ()}
        self._joins: set[str] = set()
        self._unstable: dict[Value, tuple[Value, Value]] = {}
        self._updates: list[Instruction] = []
        self._casts: list[Instruction] = []
        self._replacements: list[_Replacement] = []

    def _require(self, condition: object) -> None:
        if not condition:
            raise NoReduction(self.carried.current)

    def reduction(self, followers: Sequence[_Trace]) -> Reduction:
        """`followers` are the other carried values that depend on this one."""
        for trace in (self, *followers):
            trace._require(not any(isinstance(x, Instruction) for x in trace.affected))
        self._follow()
        if self._joins:
            self._require(len(self._joins) == 1 and not (followers or self._replacements))
            (join,) = self._joins
            self._require(all(self._is_harmless(x, join) for x in self._casts))
            return self._total(join)
        comparison, *others = {*map(self._comparison, self._replacements)} or {""}
        self._require(not (others or self._casts) and (comparison or not followers))
        for x in followers:
            x._follow()
            x._require(not (x._joins or x._casts) and x._moves_with(self))
            x._require(all(y.new not in self.affected for y in x._replacements))
            x._require(all(y.output not in x.affected for y in (self, *followers) if y is not x))
        members = [x.carried for x in (self, *followers)]
        return Selection(members, comparison, {*self._versions})

    def _total(self, join: str) -> Total:
        are_choices = all(x.operation in ("std::max", "std::min") for x in self._updates)
        if self._unstable or not (are_choices and self.carried.current.dtype.is_float):
            return Total(self.carried, join, self._unstable, ())
        if not self._casts:
            return Total(self.carried, join, {}, self._updates)
        # Rounding can make a zero of a term that has won, so only their order decides its sign.
        sites = {y: (x.operands[0], x.operands[1]) for x in self._updates for y in results_of(x)}
        return Total(self.carried, join, sites, ())

    def _follow(self) -> None:
        pending = [self.output] if self.output in self.affected else []
        while pending:
            if (value := pending.pop()) not in self._versions:
                self._versions[value] = self._earlier_versions(value)
                pending += self._versions[value]

    def _earlier_versions(self, value: Value) -> Sequence[Value]:
        flow, affected = self._flow, self.affected
        if value in flow.choices:
            return self._of_choice(value, *flow.choices[value])
        if value in flow.carried:
            loop, carried, output = flow.carried[value]
            self._require(affected.isdisjoint(loop.range[1:3] if loop.range else [loop.again]))
            self._require(carried.initial in affected and output in affected)
            return [carried.current] if value is carried.result else [carried.initial, output]
        self._require(value in flow.instructions)
        instruction = flow.instructions[value]
        operation, operands = instruction.operation, instruction.operands
        position, *others = (k for k, x in enumerate(operands) if x in affected)
        if operation == "cast":
            self._casts.append(instruction)
        else:
            join = _join_for(operation, position, value.dtype)
            if not join and operation in ("std::max", "std::min"):
                join = operation.removeprefix("std::")
                self._unstable[value] = operands[1], operands[0]
            self._require(join and not others)
            self._joins.add(join)
            self._updates.append(instruction)
        return [operands[position]]

    def _of_choice(
        self, value: Value, condition: Value, then: Value, otherwise: Value
    ) -> Sequence[Value]:
        is_logical = then.dtype is BOOL and condition in self.affected
        if is_logical and otherwise not in self.affected and then.constant == 1:
            self._joins.add("or")
            return [condition]
        if is_logical and then not in self.affected and otherwise.constant == 0:
            self._joins.add("and")
            return [condition]
        sides = [x for x in (then, otherwise) if x in self.affected]
        self._require(sides)
        if len(sides) == 2:
            self._require(condition not in self.affected)
            return sides
        holds = sides[0] is otherwise
        old, new = (otherwise, then) if holds else (then, otherwise)
        if not holds and old.dtype.is_float and (test := self._flow.compared(condition, new, old)):
            self._joins.add("max" if "<" in test[0] else "min")
            self._unstable[value] = old, test[1]
        else:
            self._replacements.append(_Replacement(condition, holds, old, new))
        return sides

    def _is_harmless(self, cast: Instruction, join: str) -> bool:
        """Whether a conversion of the total changes at most its rounding."""
        own, (new,) = self.carried.current.dtype, [x.dtype for x in results_of(cast)]
        starts_as_flag = not own.is_float and self.carried.initial.constant in (0, 1)
        if join in ("and", "or") and (own is BOOL or starts_as_flag):
            # A flag may be kept in any type, as long as only `&&` and `||` change it.
            updates = self._versions.keys() & self._flow.instructions.keys()
            updates -= {x.result for x in self._casts}
            if own is BOOL or all(x.dtype is BOOL for x in updates):
                return True
        if own.is_float or new.is_float:
            return own.is_float and new.is_float
        is_wide = BOOL not in (own, new) and new.numpy.itemsize >= own.numpy.itemsize
        return is_wide and join not in ("max", "min")

    def _comparison(self, replacement: _Replacement) -> str:
        """How the new value compares with the old where it replaces that, if that matters."""
        condition, holds, old, new = replacement
        while condition in self.affected:
            test, choice = self._flow.instructions.get(condition), self._flow.choices.get(condition)
            if test and test.operation == "!":
                condition, holds = test.operands[0], not holds
            elif compared := self._flow.compared(condition, new, old):
                # The opposite of a comparison also holds for NaN, which then has no fixed rank.
                self._require(holds or not old.dtype.is_float)
                return compared[0] if holds else _OPPOSITE[compared[0]]
            else:  # Other conditions may be joined to the comparison by `&&`.
                parts = test.operands if test and test.operation == "&" else ()
                parts = (*choice[:2],) if choice and choice[2].constant == 0 else parts
                parts = tuple(x for x in parts if x in self.affected)
                self._require(holds and len(parts) == 1 and parts[0].dtype is BOOL)
                (condition,) = parts
        return ""

    def _moves_with(self, leader: _Trace) -> bool:
        """Whether this value is replaced exactly when the other is."""
        pending, seen = [(self.output, leader.output)], set()
        while pending:
            if (pair := pending.pop()) not in seen:
                seen.add(pair)
                if self._step_to(pair[0]) != leader._step_to(pair[1]):
                    return False
                pending += zip(self._versions[pair[0]], leader._versions[pair[1]], strict=True)
        return True

    def _step_to(self, value: Value) -> object:
        """The choice or the loop that a version comes from."""
        if value in self._flow.carried:
            loop, carried, _ = self._flow.carried[value]
            return loop, value is carried.result
        condition, *sides = self._flow.choices.get(value, [None])
        return condition, [x in self._versions for x in sides], value in self._versions
