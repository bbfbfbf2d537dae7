"""Gives a search's gradient straight to its winner, so that no other iteration is differentiated.

The search notes where each number that it holds has come from: its *origin*. Afterwards, the winner
is computed again from its origin, and the result takes its gradient from that.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ..._dtypes import INT32, INT64, DType
from ..analysis.activity import active_in
from ..analysis.searches import EXTREMA, Entry, Search, Searches
from ..ir import (
    Instruction,
    Loop,
    Memory,
    Program,
    Range,
    Statement,
    Value,
    constant,
    has_parallel_loop,
    instructions,
    replaced,
    targets,
    walk,
)
from ..ops import TEAM_JOINS, WRITES
from .copying import Copier
from .simplifying import simplified

# The number of an entry, followed by its inputs.
_Origin = Sequence[Value]
_TIE = constant(-1, INT32)


def narrow_searches(program: Program) -> Program:
    body = program.body
    while changes := dict(_narrowed(body, Searches(body, active_in(body)))):
        body = simplified(replaced(body, changes))
    return replace(program, body=body)


def _narrowed(
    statements: Sequence[Statement], searches: Searches
) -> Iterator[tuple[Loop, list[Statement]]]:
    """The outermost searches, each with what replaces it."""
    rare = {x.result for x in instructions(statements, "rarely")}
    skipped: set[Statement] = set()
    for x in walk(statements):
        if x in skipped:
            continue
        if getattr(x, "condition", None) in rare:
            skipped.update(walk([x]))
        elif isinstance(x, Loop) and _is_one_threads(x) and (search := searches.search_in(x)):
            skipped.update(walk([x]))
            yield x, _Narrower(x, search, searches.sizes).narrowed()


def _is_one_threads(loop: Loop) -> bool:
    return not (has_parallel_loop(loop) or instructions([loop], "barrier", *TEAM_JOINS))


class _Narrower(Copier):
    def __init__(self, loop: Loop, search: Search, sizes: Mapping[Memory, Value]) -> None:
        super().__init__()
        self._loop, self._search, self.place = loop, search, loop.place
        self._arrays = {
            x: sizes[x] for x in targets([loop], Memory, *WRITES) if x in search.holders
        }
        # What an array holds beforehand enters too.
        self._first_entries = {x: _element_of(x, loop) for x in self._arrays}
        self._entries = [*search.entries, *self._first_entries.values()]
        counts = collections.Counter[DType]()
        for entry in self._entries:
            counts |= collections.Counter(x.dtype for x in entry.inputs)
        self._dtypes = [INT32, *counts.elements()]
        # For each old holder: the values, or the arrays, that have its notes.
        self._notes: dict[Any, Any] = {}

    def narrowed(self) -> list[Statement]:
        for memory, size in self._arrays.items():
            self._copy_in(memory, size)
        self.copy([self._loop])
        results = [x.result for x in self._loop.carried]
        found = {x: self.new(x) for x in results}
        for x in (x for x in results if x in self._search.holders):
            found[x] = self._with_gradient(found[x], self._notes[x], x)
        winners = {x: self._winners(x, size) for x, size in self._arrays.items()}
        for memory, size in self._arrays.items():
            with self._each_element(size) as index:
                winner = self.compute("load", index, target=winners[memory])
                self.emit("store", index, winner, target=memory)
        ends = [Instruction("cast", (found[x],), x, None, self.place) for x in results]
        return [*self.statements, *ends]

    # The notes of a number are its origin. If there may be a tie, they are the first origin and the
    # last that give this number, each after the number by which it is judged.

    def _notes_of(self, old: Value) -> list[Value]:
        if old in self._search.holders:
            return self._notes[old]  # type: ignore[no-any-return]
        (number,) = (k for k, x in enumerate(self._entries) if x.value is old)
        inputs = self._entries[number].inputs
        origin = [constant(number, INT32), *(constant(0, x) for x in self._dtypes[1:])]
        for k, x in zip(self._places(inputs), inputs, strict=True):
            origin[k] = self.new(x)
        return [self.new(old), *origin] * 2 if self._search.may_tie else origin

    def _places(self, inputs: Sequence[Value]) -> list[int]:
        """Where each input of one entry stands in an origin."""
        free: list[DType | None] = [None, *self._dtypes[1:]]
        places = []
        for x in inputs:
            places.append(free.index(x.dtype))
            free[places[-1]] = None
        return places

    def copy_instruction(self, old: Instruction) -> None:
        super().copy_instruction(old)
        if old.target in self._arrays:
            index, *stored = old.operands
            arrays, index = self._notes[old.target], self.new(index)
            if old.result:
                self._notes[old.result] = [self.compute("load", index, target=x) for x in arrays]
            else:
                for array, note in zip(arrays, self._notes_of(*stored), strict=True):
                    self.emit("store", index, note, target=array)
        elif old.result in self._search.holders and old.operation == "select":
            condition, *sides = old.operands
            self._notes[old.result] = self._chosen(self.new(condition), *map(self._notes_of, sides))
        elif old.result in self._search.holders:
            held, new = map(
                self._notes_of, sorted(old.operands, key=lambda x: x not in self._notes)
            )
            half, comparison = len(held) // 2, EXTREMA[old.operation]
            first = self._chosen(self.compute(comparison, new[0], held[0]), new[:half], held[:half])
            wins_or_ties = self.compute(f"{comparison}=", new[half], held[half])
            self._notes[old.result] = first + self._chosen(wins_or_ties, new[half:], held[half:])

    def _chosen(self, condition: Value, a: Sequence[Value], b: Sequence[Value]) -> list[Value]:
        return [self.compute("select", condition, *pair) for pair in zip(a, b, strict=True)]

    def holder_for(self, value: Value) -> Any:
        dtypes = [value.dtype, *self._dtypes] * 2 if self._search.may_tie else self._dtypes
        dtypes = dtypes if value in self._search.holders else []
        return super().holder_for(value), [self.variable(x, "origin") for x in dtypes]

    def put(self, holder: Any, value: Value) -> None:
        super().put(holder[0], value)
        for variable, note in zip(holder[1], holder[1] and self._notes_of(value), strict=True):
            self.write(variable, note)

    def fetch(self, holder: Any, value: Value) -> None:
        super().fetch(holder[0], value)
        if holder[1]:
            self._notes[value] = [*map(self.read, holder[1])]

    # After the search.

    def _with_gradient(self, found: Value, notes: Sequence[Value], old: Value | None) -> Value:
        """`old` is the loop's result that has been found, unless that is an element of an array."""
        origin = self._only_origin(found, notes) if self._search.may_tie else notes
        found, *origin = (self.compute("found", x) for x in (found, *origin))
        winner = self.variable(found.dtype, "winner")
        for number, entry in enumerate(self._entries):
            with self.only_if(self.compute("==", origin[0], constant(number, INT32))):
                inputs = [origin[k] for k in self._places(entry.inputs)]
                self.write(winner, self._computed_by(entry, inputs))
        if self._search.may_tie and old:
            with self.only_if(self.compute("rarely", self.compute("==", origin[0], _TIE))):
                self.write(winner, self._computed_by(_whole_search(self._loop, old), ()))
        return self.compute("with_gradient_of", found, self.read(winner))

    def _only_origin(self, found: Value, notes: Sequence[Value]) -> _Origin:
        """A NaN counts as a tie too."""
        first, last = notes[: len(notes) // 2], notes[len(notes) // 2 :]
        pairs = [(found, first[0]), *zip(first[1:], last[1:], strict=True)]
        is_tie = self.any_of(self.compute("!=", *x) for x in pairs)
        return [self.compute("select", is_tie, _TIE, first[1]), *first[2:]]

    def _computed_by(self, entry: Entry, inputs: Sequence[Value]) -> Value:
        code = Copier()
        code.copies |= zip(entry.inputs, inputs, strict=True)
        code.copy(entry.statements)
        self.statements += code.statements
        return code.new(entry.value)  # type: ignore[no-any-return]

    # The search works on a copy of each array, through which no gradient passes.

    def _copy_in(self, memory: Memory, size: Value) -> None:
        self.copies[memory] = copy = self._declared(memory, memory.dtype, memory.name, size)
        notes = [self._declared(memory, x, "origins", size) for x in self._dtypes]
        entry = self._first_entries[memory]
        with self._each_element(size) as index:
            self.copies[entry.inputs[0]] = index
            self.emit("store", index, self.compute("load", index, target=memory), target=copy)
            for array, note in zip(notes, self._notes_of(entry.value), strict=True):
                self.emit("store", index, note, target=array)
        self._notes[memory] = notes

    def _winners(self, memory: Memory, size: Value) -> Memory:
        winners = self._declared(memory, memory.dtype, "winners", size)
        with self._each_element(size) as index:
            arrays = self.new(memory), *self._notes[memory]
            found, *origin = (self.compute("load", index, target=x) for x in arrays)
            self.emit("store", index, self._with_gradient(found, origin, None), target=winners)
        return winners

    def _declared(self, like: Memory, dtype: DType, name: str, size: Value) -> Memory:
        memory = replace(like, name=name, dtype=dtype)
        self.emit("declare", size, target=memory)
        return memory

    @contextmanager
    def _each_element(self, size: Value) -> Iterator[Value]:
        span = Range(Value(INT64, "k"), constant(0, INT64), size)
        with self.block() as body:
            yield span.counter
        self.statements.append(Loop(body, self._loop.place, span))


def _element_of(memory: Memory, loop: Loop) -> Entry:
    index, element = Value(INT64), Value(memory.dtype)
    return Entry(element, [Instruction("load", (index,), element, memory, loop.place)], [index])


def _whole_search(loop: Loop, result: Value) -> Entry:
    own = targets([loop], Memory, "declare")
    effects = [x for x in instructions([loop], *WRITES) if x.memory not in own]
    return Entry(result, replaced([loop], dict.fromkeys(effects, ())), ())


def drop_gradient_sources(program: Program) -> Program:
    """Once all derivatives have been made, a search's result is just what it has found."""
    return replace(program, body=without_gradient_sources(program.body))


def without_gradient_sources(statements: list[Statement]) -> list[Statement]:
    marks = instructions(statements, "with_gradient_of", "found")
    plain = {x: [replace(x, operation="cast", operands=x.operands[:1])] for x in marks}
    return replaced(statements, plain)
