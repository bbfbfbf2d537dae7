"""Reads a kernel's launch, and answers questions about the indices of its threads."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...._dtypes import INT32, INT64
from ...analysis.integers import MOST_TERMS
from ...analysis.polynomials import Polynomial
from ...building import Builder
from ...folding import is_wide
from ...ir import (
    Carried,
    Instruction,
    Loop,
    Memory,
    Statement,
    Value,
    constant,
    definitions_in,
    instructions,
    operands_of,
    results_of,
    walk,
)
from ...ops import BLOCK_INDEX, BLOCK_SIZE, THREAD_IN_BLOCK, THREAD_INDEX
from ...request import Place
from ..ahead import Ahead
from ..copying import Copier
from ..counting import without_test
from ..simplifying import simplified

AXES = (0, 1, 2)
WARP = constant(32, INT64)
_KEEPING_SIGN = ("launch_number", "cast", "+", "*", "/", "%", "&", ">>")


class Launch(NamedTuple):
    # What runs once, and then what each thread runs.
    start: list[Statement]
    body: list[Statement]
    # How many values each index takes, by the operand of its "launch_number".
    sizes: dict[int, Value]
    place: Place
    # Whether each row of threads is a warp. Those meet only at the barriers of the whole block.
    is_in_warps: bool = False
    # Shared arrays in which no thread touches another's elements.
    own_arrays: Collection[Memory] = ()


def index_in(statement: Statement | None) -> int | None:
    """Which of the launch's numbers it gives, if any."""
    if isinstance(statement, Instruction) and statement.operation == "launch_number":
        return int(statement.operands[0].constant)
    return None


def read_launch(statements: Sequence[Statement]) -> Launch:
    """The only numbers that its body still asks for are the indices that may be other than 0."""
    (mark,) = instructions(statements, "launch")
    position, start, body = statements.index(mark), [], []
    of_threads: set[object] = set()
    # The reader has put the shared variables and threadIdx before the launch.
    for x in statements[:position]:
        used = used_in([x])
        arrays = {y.target for y in instructions([x]) if isinstance(y.target, Memory)}
        is_shared = any(y.is_of_block for y in arrays)
        if is_shared or index_in(x) is not None or of_threads & (used | arrays):
            of_threads.update(results_of(x), arrays)
            body.append(x)
        else:
            start.append(x)
    sizes = {BLOCK_INDEX + k: mark.operands[k] for k in AXES}
    sizes |= {THREAD_INDEX + k: mark.operands[BLOCK_SIZE + k] for k in AXES}
    resolver = _Resolver(mark.operands, sizes)
    resolver.copy([*body, *statements[position + 1 :]])
    return Launch(start, simplified(resolver.statements), sizes, mark.place)


class _Resolver(Copier):
    def __init__(self, numbers: Sequence[Value], sizes: Mapping[int, Value]) -> None:
        super().__init__()
        self._numbers, self._sizes = numbers, sizes

    def copy_instruction(self, old: Instruction) -> None:
        which = index_in(old)
        if which is None or not old.result:
            super().copy_instruction(old)
        elif which == THREAD_IN_BLOCK:
            self.define(old.result, thread_in_block(self, self._sizes))
        elif which < BLOCK_INDEX:
            self.define(old.result, self._numbers[which])
        else:
            self.define(old.result, index(self, which, self._sizes))


def index(code: Builder, which: int, sizes: Mapping[int, Value]) -> Value:
    if sizes[which].constant == 1:
        return constant(0, INT64)
    return code.compute("launch_number", constant(which, INT32))


def thread_in_block(code: Builder, sizes: Mapping[int, Value]) -> Value:
    """A thread's position in its block, where x changes fastest. Warps are counted by this."""
    position = constant(0, INT64)
    for which in (THREAD_INDEX + k for k in reversed(AXES)):
        earlier = code.compute("*", position, sizes[which])
        position = code.compute("+", earlier, index(code, which, sizes))
    return position


def indices_of(code: Builder, counter: Value, sizes: Mapping[int, Value]) -> dict[int, Value]:
    """Takes a counter apart. The first index changes fastest."""
    rest, found = code.cast(counter, INT64), {}
    *inner, outermost = sizes
    for which in inner:
        found[which] = code.compute("%", rest, sizes[which])
        rest = code.compute("/", rest, sizes[which])
    return found | {outermost: rest}


class Formulas:
    """Gives an integer as a polynomial, as if no cast or product could overflow."""

    def __init__(self, statements: Sequence[Statement], sizes: Collection[Value] = ()) -> None:
        self.definitions = definitions_in(statements)
        self._is_natural = dict.fromkeys(sizes, True)
        self._symbols: dict[object, int] = {}
        self._known: dict[Value, Polynomial] = {}

    def symbol(self, meaning: Value | int) -> Polynomial:
        """An int stands for that index of the launch."""
        return Polynomial.of(self._symbols.setdefault(meaning, len(self._symbols)))

    def of(self, value: Value) -> Polynomial:
        if value not in self._known:
            found = self._expanded(value) if "int" in value.dtype.kind else None
            is_simple = found is not None and len(found.terms) <= MOST_TERMS
            self._known[value] = found if found and is_simple else self.symbol(value)
        return self._known[value]

    def is_natural(self, value: Value) -> bool:
        """Whether it is made of the launch's sizes and indices, such that it is not negative."""
        if value not in self._is_natural:
            x, holds = self.definitions.get(value), _is_modest(value) and value.constant >= 0
            if isinstance(x, Loop):
                holds = bool(x.range and x.range.counter is value and x.range.start.constant == 0)
            elif isinstance(x, Instruction) and x.operation in _KEEPING_SIGN:
                holds = all(map(self.is_natural, x.operands))
            self._is_natural[value] = is_wide(value) and holds
        return self._is_natural[value]

    def _expanded(self, value: Value) -> Polynomial | None:
        x = self.definitions.get(value)
        if _is_modest(value):
            return Polynomial(value.constant)
        if (which := index_in(x)) is not None:
            return self.symbol(which)
        if not isinstance(x, Instruction):
            return None
        if x.operation == "index" or (x.operation == "cast" and is_wide(value, *x.operands)):
            return self.of(x.operands[0])
        if x.operation in ("+", "-", "*"):
            a, b = map(self.of, x.operands)
            return a + b if x.operation == "+" else a - b if x.operation == "-" else a * b
        return None


def _is_modest(value: Value) -> bool:
    """Whether it is a constant, and not a negative one that has been made unsigned."""
    return value.constant is not None and bool(value.constant <= INT32.highest)


class StrideLoop(NamedTuple):
    """A loop of the form `for (k = first; k < bound; k += step)`, whose k is not used after it."""

    counter: Carried
    comparison: Instruction
    step: Value
    # The loop as it is while the comparison holds.
    plain: Loop


def stride_loop(loop: Loop, formulas: Formulas, used: set[Value]) -> StrideLoop | None:
    """`used` has every value that the kernel uses. Only `<` and `<=` count as comparisons."""
    comparison, found = formulas.definitions.get(loop.again), loop.again and without_test(loop)  # type: ignore[arg-type]
    if not (found and isinstance(comparison, Instruction) and comparison.operation in ("<", "<=")):
        return None
    (left, bound), plain, ahead = comparison.operands, found[1], Ahead(loop)
    for carried, output in zip(plain.carried, plain.body.outputs, strict=True):
        own = formulas.of(carried.current)
        if formulas.of(left) != own or carried.result in used or not ahead.can_compute(bound):
            continue
        update: Any = formulas.definitions.get(output)
        while isinstance(update, Instruction) and update.operation == "cast":
            update = formulas.definitions.get(update.operands[0])
        for step in update.operands if getattr(update, "operation", "") == "+" else ():
            if formulas.of(output) == own + formulas.of(step) and ahead.can_compute(step):
                return StrideLoop(carried, comparison, step, plain)
    return None


def as_cast(old: Instruction, value: Value) -> Instruction:
    """An instruction that gives this value in place of the old one's."""
    return replace(old, operation="cast", operands=(value,), target=None)


def used_in(statements: Sequence[Statement]) -> set[Value]:
    return {value for x in walk(statements) for value in operands_of(x)}
