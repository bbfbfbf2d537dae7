"""Estimates the work of a call from its loops, so that a small call need not wake any threads.

The estimate errs upwards: a branch costs at least as much as its dearer side, and a loop whose
count varies is taken at its longest. A wrong estimate costs only time.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable, Sequence

from ..._dtypes import INT32, INT64
from ..._source.signature import Form
from ..._source.work import OPERATIONS, Work
from ..folding import holds_all_of
from ..ir import (
    If,
    Instruction,
    Loop,
    LoopKind,
    Program,
    Range,
    Role,
    Statement,
    Value,
    blocks_of,
    choice_of,
    definitions_in,
    instructions,
    walk,
)
from ..ops import OPS
from .polynomials import Polynomial

# How many values may be looked at to bound one loop's count. This limits the expression's size too.
_MOST_STEPS = 200
_GUESSED_COUNT = 64
# As kBlock in mobula/gpu/geometry.h.
_BLOCK = 256
# That of each element.
_COST_OF_A_COPY = 4


class _Unbounded(Exception):
    """A count may be of any size, as one that is loaded from an array may."""


def work_of(program: Program) -> Work | None:
    """Gives None if the arguments set no limit to some loop.

    What further threads would spend on their copies of the shared gradients counts against it.
    """
    counts = _Counts(program)
    summed = [x for x in instructions(program.body, "declare") if x.memory.has_private_sums]
    try:
        copies = [joined("*", [-_COST_OF_A_COPY, counts.most(x.operands[0])]) for x in summed]
        work = _cost([*program.checks, *program.body], counts)
    except _Unbounded:
        return None
    return joined("max", [0, joined("+", [work, *copies])]) if copies else work


def widest_loop(program: Program) -> Work | None:
    """The most threads that any parallel loop can use, or None if the arguments set no limit."""
    loops = [x for x in walk([*program.checks, *program.body]) if isinstance(x, Loop)]
    counts = _Counts(program)
    try:
        widths = dict.fromkeys(_width(x, counts) for x in loops if x.is_parallel)
    except _Unbounded:
        return None
    return joined("max", [1, *widths])


def _width(loop: Loop, counts: _Counts) -> Work:
    """How many threads a parallel loop can keep busy. A row can have a block's."""
    columns = [x for x in walk([loop]) if isinstance(x, Loop) and x.kind is LoopKind.COLUMNS]
    try:
        longest = joined("max", [1, *dict.fromkeys(counts.of(x.span) for x in columns)])
    except _Unbounded:
        longest = _GUESSED_COUNT
    return joined("*", [counts.of(loop.span), joined("min", [_BLOCK, longest])])


class LoopWork:
    """Estimates for one run of a loop. Where the arguments set no limit to a count, it guesses."""

    def __init__(self, program: Program, loop: Loop) -> None:
        self._counts, self._loop = _Counts(program), loop

    def total(self) -> Work:
        return self._sum([self._loop], lambda x: OPS[x.operation].cost)

    def count(self, chosen: Collection[Instruction]) -> Work:
        """How often these instructions run."""
        return self._sum([self._loop], lambda x: int(x in chosen))

    def _sum(self, statements: Sequence[Statement], cost: Callable[[Instruction], int]) -> Work:
        parts: list[Work] = []
        for x in statements:
            inside = [self._sum(block.statements, cost) for block in blocks_of(x)]
            if isinstance(x, Loop) and inside != [0]:
                inside = [joined("*", [self._iterations(x), *inside])]
            parts += [cost(x)] if isinstance(x, Instruction) else inside
        return joined("+", parts)

    def _iterations(self, loop: Loop) -> Work:
        try:
            return self._counts.of(loop.range) if loop.range else _GUESSED_COUNT
        except _Unbounded:
            return _GUESSED_COUNT


def _cost(statements: Sequence[Statement], counts: _Counts) -> Work:
    parts: list[Work] = []
    for x in statements:
        if isinstance(x, If):
            sides = [_cost(side.statements, counts) for side in (x.then, x.otherwise)]
            # A sum keeps the expression flat, however long a chain of branches with loops is.
            parts += [1, joined("max" if {*map(type, sides)} == {int} else "+", sides)]
        elif isinstance(x, Loop) and x.range:
            iteration = joined("+", [1, _cost(x.body.statements, counts)])
            parts.append(joined("*", [counts.of(x.range), iteration]))
        elif not isinstance(x, Instruction):
            raise _Unbounded
        elif x.operation == "declare" and x.memory.role is Role.LOCAL:
            parts.append(counts.most(x.operands[0]))  # It is filled with zeros.
        else:
            parts.append(OPS[x.operation].cost)
    return joined("+", parts)


def joined(operation: str, operands: Iterable[Work]) -> Work:
    """For an operation whose operands may come in any order. It folds the numbers among them."""
    flat: list[Work] = []
    for x in operands:
        flat += x[1:] if isinstance(x, tuple) and x[0] == operation else [x]
    numbers = [x for x in flat if isinstance(x, int)]
    others: list[Work] = [x for x in flat if not isinstance(x, int)]
    if not others:
        return int(OPERATIONS[operation](numbers))
    if numbers and (number := OPERATIONS[operation](numbers)) != {"+": 0, "*": 1}.get(operation):
        others.insert(0, number)
    return (operation, *others) if len(others) > 1 else others[0]


def _arguments_of(program: Program) -> dict[Value, Work]:
    arguments: dict[Value, Work] = {x: x.name for x in program.numbers}
    for binding in program.bindings:
        name, form = binding.parameter.name, binding.parameter.type.form
        for axis, number in enumerate(binding.numbers):
            if form is Form.VIEW:
                arguments[number] = "shape", name, axis
            elif form is Form.RANDOM:
                del arguments[number]
    return arguments


class CertainCounts:
    """Finds counts that are never too low, where a result rests on them. It knows fewer forms."""

    def __init__(self, program: Program) -> None:
        self._names, self._definitions = _arguments_of(program), definitions_in(program.body)
        self._lengths = program.lengths
        self.arguments = {name: value for value, name in self._names.items()}

    def of(self, span: Range) -> Work | None:
        with contextlib.suppress(_Unbounded):
            return joined("max", [0, self._combined("-", span.stop, span.start, is_exact=False)])
        return None

    def _value(self, value: Value, is_exact: bool) -> Work:
        """If it need not be exact, it may be too high."""
        x = self._definitions.get(value)
        if value.dtype.is_float or not holds_all_of(INT64, value.dtype):
            raise _Unbounded
        if value.constant is not None or value in self._names:
            return self._names.get(value) or int(value.constant)
        if not isinstance(x, Instruction):
            raise _Unbounded
        if x.operation in ("cast", "count"):
            (given,) = x.operands
            # A length that is cut to fewer bits can only become lower.
            if holds_all_of(value.dtype, given.dtype) or (given in self._lengths and not is_exact):
                return self._value(given, is_exact)
        elif x.operation in ("+", "-", "*", "min", "max") and value.dtype in (INT32, INT64):
            return self._combined(x.operation, *x.operands, is_exact=is_exact)
        raise _Unbounded

    def _combined(self, operation: str, *operands: Value, is_exact: bool) -> Work:
        if operation == "-":
            a, b = self._value(operands[0], is_exact), self._value(operands[1], True)
            return joined("+", [a, joined("*", [-1, b])])
        return joined(operation, [self._value(x, is_exact or operation == "*") for x in operands])


class _Counts:
    """Finds upper bounds for the counts of loops.

    A count is first written as a polynomial, so that the start of a window cancels out of its end.
    Its symbols are arguments, and other values that are taken not to be negative.
    """

    def __init__(self, program: Program) -> None:
        self._arguments = _arguments_of(program)
        # For each value: its operation and its operands. "counter" has the end of its loop.
        self._definitions: dict[Value, tuple[str, Sequence[Value]]] = {}
        for x in walk([*program.checks, *program.body]):
            if isinstance(x, Instruction) and x.result:
                self._definitions[x.result] = x.operation, x.operands
            elif isinstance(x, If):
                self._definitions |= {y: ("select", choice_of(y, x)) for y in x.results}
            elif isinstance(x, Loop) and x.range:
                self._definitions[x.range.counter] = "counter", (x.range.stop,)
        self._symbols: list[Value] = []
        self._steps = 0

    def of(self, span: Range) -> Work:
        self._steps = 0
        count = self._polynomial(span.stop) - self._polynomial(span.start)
        return joined("max", [0, self._most(count)])

    def most(self, value: Value) -> Work:
        self._steps = 0
        return joined("max", [0, self._most(self._polynomial(value))])

    def _definition(self, value: Value) -> tuple[str, Sequence[Value]]:
        """A selection of the smaller or the larger of two values comes as "min" or "max"."""
        operation, operands = self._definitions.get(value, ("", ()))
        if operation == "select":
            test, compared = self._definitions.get(operands[0], ("", ()))
            if test in ("<", "<=", ">", ">=") and {*compared} == {*operands[1:]}:
                takes_smaller = ("<" in test) == (compared[0] is operands[1])
                return "min" if takes_smaller else "max", compared
            return operation, operands[1:]
        return operation.removeprefix("std::"), operands

    def _polynomial(self, value: Value) -> Polynomial:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise _Unbounded
        if value.constant is not None:
            return Polynomial(int(value.constant))
        operation, operands = self._definition(value)
        if not any(x.dtype.is_float for x in operands):
            if operation in ("cast", "count"):
                return self._polynomial(operands[0])
            if operation == "negative":
                return -self._polynomial(operands[0])
            if operation in ("+", "-", "*"):
                a, b = map(self._polynomial, operands)
                return a + b if operation == "+" else a - b if operation == "-" else a * b
        if value not in self._symbols:
            self._symbols.append(value)
        return Polynomial({(self._symbols.index(value),): 1})

    def _most(self, polynomial: Polynomial) -> Work:
        for monomial, factor in polynomial.terms.items():
            for symbol in monomial:
                operation, choices = self._definition(self._symbols[symbol])
                if operation in ("min", "max", "select"):
                    cases = [polynomial.substituted(symbol, self._polynomial(x)) for x in choices]
                    if operation == ("min" if factor > 0 else "max"):
                        return self._least_known(cases)
                    return joined("max", map(self._most, cases))
        terms = []
        for monomial, factor in polynomial.terms.items():
            values = [self._symbols[symbol] for symbol in monomial]
            if factor > 0 or all(x in self._arguments for x in values):
                terms.append(joined("*", [factor, *map(self._bound, values)]))
        return joined("+", terms)

    def _least_known(self, bounds: Iterable[Polynomial]) -> Work:
        known = []
        for bound in bounds:
            with contextlib.suppress(_Unbounded):
                known.append(self._most(bound))
        if not known:
            raise _Unbounded
        return joined("min", known)

    def _bound(self, value: Value) -> Work:
        if value in self._arguments:
            return self._arguments[value]
        if value.dtype.kind == "bool":
            return 1
        operation, operands = self._definition(value)
        if value.dtype.is_float or operation not in ("counter", "%", "&", "/", ">>"):
            raise _Unbounded
        first, *others = map(self._polynomial, operands)
        if operation in ("%", "&"):
            return self._least_known([first, *others])
        if operation == "/" and all(self._symbols[x] in self._arguments for x in others[0].symbols):
            return "/", self._most(first), joined("max", [1, self._most(others[0])])
        if operation == ">>" and operands[1].constant:
            return "/", self._most(first), 2 ** (operands[1].constant % 64)
        return self._most(first)
