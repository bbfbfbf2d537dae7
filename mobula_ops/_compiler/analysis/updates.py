"""Recognises updates: writes that join a value to an element, and so may come in any order.

`y[k] = y[k] + v` is one, and so is `if (v > y[k]) y[k] = v`.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..._dtypes import BOOL, FLOAT32, DType
from ..ir import (
    If,
    Instruction,
    Loop,
    Memory,
    Statement,
    Value,
    choice_of,
    constant,
    instructions,
    operands_of,
    results_of,
    targets,
    walk,
)
from ..ops import OPS, Effect
from .liveness import closure
from .numbering import Numbering

_COMMUTATIVE = ("+", "*", "&", "|", "^", "max", "min", "fmax", "fmin")
# The branches around a statement, each with the value that its condition has there.
_Guards = tuple[tuple[If, bool], ...]


class Form(NamedTuple):
    """The one instruction that does what a write does."""

    # "add", or one of ops.JOINS.
    operation: str
    operand: Value
    # What the operand is converted to.
    dtype: DType
    # The values that must become these constants, once the write itself reads the element.
    assumed: Mapping[Value, Value] = {}


class Update(NamedTuple):
    write: Instruction
    # The loops around it, from the outermost.
    loops: tuple[Loop, ...]
    form: Form


class Updates:
    def __init__(self, statements: Sequence[Statement]) -> None:
        self.numbering = Numbering(statements)
        self.definitions = {value: x for x in walk(statements) for value in results_of(x)}
        self._uses = collections.Counter(v for x in walk(statements) for v in operands_of(x))
        loops = [x for x in walk(statements) if isinstance(x, Loop)]
        self._initial = {x.current: x.initial for loop in loops for x in loop.carried}
        self._loaded = targets(statements, Memory, "load")
        self.found = [*self._search(statements, (), ())]

    def _search(
        self, statements: Sequence[Statement], loops: tuple[Loop, ...], guards: _Guards
    ) -> Iterator[Update]:
        for x in statements:
            if isinstance(x, If):
                yield from self._search(x.then.statements, loops, (*guards, (x, True)))
                yield from self._search(x.otherwise.statements, loops, (*guards, (x, False)))
            elif isinstance(x, Loop):
                yield from self._search(x.body.statements, (*loops, x), guards)
            elif isinstance(x, Instruction) and x.operation in ("add", "atomic_add"):
                yield Update(x, loops, Form("add", x.operands[1], x.operands[1].dtype))
            elif isinstance(x, Instruction) and x.operation == "store" and x.target in self._loaded:
                form = self._sum(x) or self._joined(x) or self._guarded(x, guards)
                yield from [Update(x, loops, form)] if form else []

    def _sum(self, store: Instruction) -> Form | None:
        """The element plus one term, or plus several if nothing else uses the partial sums."""
        dtype, joined = store.memory.dtype, self._joined(store)
        if joined and joined.operation == "update_+" and joined.dtype is dtype.accumulator:
            return joined._replace(operation="add")
        sources: dict[Value, Sequence[Value] | None] = {}
        if dtype is BOOL or not self._is_total(store.operands[1], store, sources):
            return None
        edges = {x: found for x, found in sources.items() if found}
        totals = closure(edges, store.operands[1:])
        uses = collections.Counter(
            [store.operands[1], *(y for x in totals for y in edges.get(x, ()))]
        )
        if any(uses[x] != self._uses[x] for x in totals):
            return None
        zeros = {x: constant(0, dtype) for x in totals if x not in edges}
        return Form("add", self._uncast(store.operands[1], dtype), dtype.accumulator, zeros)

    def _joined(self, store: Instruction) -> Form | None:
        """The result of one operation, or of a choice, between the element and another value."""
        new = self._uncast(store.operands[1], store.memory.dtype)
        if choice := self._choice(new):
            condition, a, b = choice
            for is_taken, taken, kept in ((True, a, b), (False, b, a)):
                found = self._extreme(condition, is_taken, taken, store)
                if found and self._is_old(kept, store):
                    return found
            if (a.constant == 1 or b.constant == 0) and new.dtype is BOOL:
                symbol, other = ("|", b) if a.constant == 1 else ("&", a)
                for old, value in ((condition, other), (other, condition)):
                    if self._is_old(old, store):
                        # A value in a branch is out of reach, but the result serves as well.
                        is_branch = isinstance(self.definitions[new], If)
                        return Form(f"update_{symbol}", new if is_branch else value, BOOL)
            return None
        made = self.definitions.get(new)
        if not (isinstance(made, Instruction) and f"update_{made.operation}" in OPS):
            return None
        a, b = made.operands
        narrow = [self._uncast(x, FLOAT32) for x in made.operands]
        # C's fmax() takes doubles, but it only chooses one of two floats.
        if made.operation in ("fmax", "fmin") and all(x.dtype is FLOAT32 for x in narrow):
            a, b = narrow
        if self._is_old(a, store):
            return Form(f"update_{made.operation}", b, b.dtype)
        name = made.operation if made.operation in _COMMUTATIVE else f"{made.operation}_swapped"
        is_update = self._is_old(b, store) and f"update_{name}" in OPS
        return Form(f"update_{name}", a, a.dtype) if is_update else None

    def _guarded(self, store: Instruction, guards: _Guards) -> Form | None:
        """A value that is stored only if it is beyond the element."""
        for branch, side in reversed(guards):
            for test, outcome, is_only_here in self._tests(branch.condition, side, True):
                if found := self._extreme(test, outcome, store.operands[1], store):
                    is_needless = is_only_here and _does_only(branch, store)
                    return found._replace(
                        operand=self._uncast(store.operands[1], store.memory.dtype),
                        assumed={test: constant(outcome, BOOL)} if is_needless else {},
                    )
        return None

    def _is_total(
        self, value: Value, store: Instruction, sources: dict[Value, Sequence[Value] | None]
    ) -> bool:
        """Whether a value is the element plus some terms. Notes the totals that it is made from."""
        if value not in sources:
            is_old = self.numbering.is_old(value, store)
            sources[value] = () if is_old else self._sources(value, store, sources) or None
        return sources[value] is not None

    def _sources(
        self, value: Value, store: Instruction, sources: dict[Value, Sequence[Value] | None]
    ) -> Sequence[Value]:
        made, dtype = self.definitions.get(value), store.memory.dtype
        if value.dtype.is_float != dtype.is_float or not _holds(value.dtype, dtype):
            return ()
        if isinstance(made, Instruction) and made.operation in ("cast", "+", "-", "sum"):
            terms = made.operands[:1] if made.operation == "-" else made.operands
            found = [x for x in terms if self._is_total(x, store, sources)]
            return found if len(found) == 1 else ()
        if isinstance(made, Loop):
            found = [made.body.outputs[results_of(made).index(value)]]
        else:
            found = [self._initial[value]] if value in self._initial else [*self._choice(value)[1:]]
        return found if all(self._is_total(x, store, sources) for x in found) else ()

    def _choice(self, value: Value) -> Sequence[Value]:
        return choice_of(value, self.definitions.get(value))

    def _tests(
        self, condition: Value, outcome: bool, is_only_here: bool
    ) -> Iterator[tuple[Value, bool, bool]]:
        """What the outcome says of the condition's parts, and whether each has no other effect."""
        is_only_here = is_only_here and self._uses[condition] == 1
        yield condition, outcome, is_only_here
        made = self.definitions.get(condition)
        if choice := self._choice(condition):
            test, a, b = choice
            for side, taken, other in ((True, a, b), (False, b, a)):
                if other.constant == (not outcome):
                    yield from self._tests(taken, outcome, is_only_here)
                    yield from self._tests(test, side, is_only_here and not isinstance(made, If))
        elif isinstance(made, Instruction) and made.operation in ("!", "&" if outcome else "|"):
            for part in made.operands:
                yield from self._tests(part, outcome != (made.operation == "!"), is_only_here)

    def _extreme(self, test: Value, outcome: bool, taken: Value, store: Instruction) -> Form | None:
        """The update that replaces the element with `taken` when the test has this outcome."""
        made, dtype = self.definitions.get(test), store.memory.dtype
        if not (isinstance(made, Instruction) and made.operation in ("<", "<=", ">", ">=")):
            return None
        larger, smaller = made.operands[:: 1 if (">" in made.operation) == outcome else -1]
        for name, value, old in (("max", larger, smaller), ("min", smaller, larger)):
            numbers = {self.numbering.of(self._uncast(x, dtype)) for x in (value, taken)}
            if len(numbers) == 1 and self._is_old(old, store):
                # The two differ in what a NaN does, which fails every test.
                return Form(
                    f"update_std::{name}{'' if outcome else '_swapped'}", value, value.dtype
                )
        return None

    def _is_old(self, value: Value, store: Instruction) -> bool:
        return self.numbering.is_old(self._uncast(value, store.memory.dtype), store)

    def _uncast(self, value: Value, dtype: DType) -> Value:
        """The value before any conversions that would keep an element of this dtype."""
        made = self.definitions.get(value)
        is_cast = isinstance(made, Instruction) and made.operation == "cast"
        if is_cast and _holds(value.dtype, dtype):
            return self._uncast(operands_of(self.definitions[value])[0], dtype)
        return value


def _holds(wide: DType, narrow: DType) -> bool:
    if wide.is_float != narrow.is_float or wide is BOOL:
        return wide.is_float or wide is narrow
    return wide.numpy.itemsize >= narrow.numpy.itemsize


def _does_only(branch: If, store: Instruction) -> bool:
    inside = [*branch.then.statements, *branch.otherwise.statements]
    others = [x for x in instructions(inside) if x is not store]
    is_flat = not branch.results and len(others) + 1 == len(inside)
    return is_flat and all(OPS[x.operation].effects in (Effect.NONE, Effect.READS) for x in others)
