"""Lets the forward pass keep *residuals*: small values that are costly to find again.

They are the results of loops, such as a row's sum, and what searches have found. Each gets an array
with an element for each iteration of the loops round it. The forward kernel fills those arrays, and
the backward kernel then need not replay the loops.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from ..._dtypes import INT32, INT64, DType
from ..analysis.activity import active_in, is_plain_sum
from ..analysis.dependence import Dependence
from ..analysis.keeping import Keeper
from ..analysis.sources import Sources, controls_of
from ..ir import (
    Block,
    Instruction,
    Loop,
    Memory,
    Program,
    Role,
    Statement,
    Value,
    constant,
    instructions,
    results_of,
    targets,
    walk,
)
from ..ops import ADDITIONS, ATOMIC_EXTREMES, WRITES
from .copying import Copier
from .simplifying import simplified
from .unrolling import fits

_MOST_RESIDUALS = 16
# Round a residual, the loops of a constant length may have so many iterations together.
_MOST_REPEATS = 256


class Residual(NamedTuple):
    memory: Memory
    loops: tuple[Loop, ...]
    # The array's length is the product of these constants and lengths.
    factors: tuple[Value, ...]


Residuals = Mapping[Value, Residual]


def described(residual: Residual) -> tuple[str, str, tuple[int | str, ...]]:
    """As a kernel's facts have it."""
    factors = tuple(x.constant or x.name for x in residual.factors if x.constant != 1)
    return residual.memory.name, residual.memory.dtype.name, factors


def can_be_forward_kernel(program: Program) -> bool:
    """Whether a program that was read for a derivative can do all that the author's kernel does."""
    summed = targets(program.body, Memory, *ADDITIONS)
    is_rounded = any(x.dtype is not x.dtype.accumulator for x in summed)
    is_slower = program.is_serial or program.in_order or program.depends_on_team
    return program.is_whole and not (
        is_rounded or is_slower or instructions(program.body, "unknown", *ATOMIC_EXTREMES)
    )


class Candidates:
    """The values that could be residuals."""

    def __init__(self, program: Program, prefix: str) -> None:
        self._program, self._prefix = program, prefix
        self._dependence, self._sources = Dependence(program), Sources(program.body)
        self._varied = active_in(program.body)
        self._keeper = Keeper(Block(program.body), self._dependence, self._varied)
        self._is_divided = any(isinstance(x, Loop) and x.is_parallel for x in walk(program.body))

    def all(self) -> Residuals:
        costly = (x for x in walk(self._program.body) if self._is_costly(x))
        return self._named(y for x in costly for y in results_of(x) if self._is_small(y))

    def with_controls(self, values: Iterable[Value]) -> Residuals:
        """The backward kernel may round differently, but must not reach an unwritten element."""
        values = [*values][:_MOST_RESIDUALS]
        controls = (z for x in values for y in self._sources.around[x] for z in controls_of(y))
        return self._named([*values, *filter(self._sources.may_depend_on_rounding, controls)])

    def _named(self, values: Iterable[Value]) -> Residuals:
        found: dict[Value, Residual] = {}
        for k, x in enumerate(dict.fromkeys(y for y in values if y in self._sources.around)):
            memory = Memory(f"{self._prefix}{k}", _stored_as(x.dtype), Role.INPUT)
            loops = self._loops(x)
            found[x] = Residual(memory, loops, tuple(y for z in loops for y in self._factors(z)))
        return found

    def _is_costly(self, x: Statement) -> bool:
        """A loop that has to be replayed anyway, for its tapes or its arrays, is not."""
        if not isinstance(x, Loop):
            return isinstance(x, Instruction) and x.operation == "found"
        arrays = targets([x], Memory, *WRITES).keys() - targets([x], Memory, "declare")
        is_read = any(self._keeper.is_read(y) and y in self._varied for y in arrays)
        return self._keeper.has_free_order(x) and not (is_read or fits(x, 8, 200))

    def _is_small(self, value: Value) -> bool:
        """Whether it has about as many elements as a parfor has iterations, or an output has."""
        loops = self._loops(value)
        if not all(map(self._factors, loops)) or self._differs_by_thread(value, loops):
            return False
        counts = {x: self._dependence.limit(x.span.stop) for x in loops}
        inner = [x for x in loops if counts[x].symbols or x.is_parallel][1:]
        repeats = math.prod(
            y.constant for x, y in counts.items() if not (y.symbols or x.is_parallel)
        )
        return repeats <= _MOST_REPEATS and all(map(self._fills_an_output, inner[-1:]))

    def _differs_by_thread(self, value: Value, loops: tuple[Loop, ...]) -> bool:
        parallel = next((x for x in loops if x.is_parallel), None)
        if parallel is None:
            return self._is_divided
        are_sums = (
            x.current.dtype.is_float and is_plain_sum(parallel, x) for x in parallel.carried
        )
        totals = {x.current for x in parallel.carried}
        return not (all(are_sums) and totals.isdisjoint(self._sources.of(value)))

    def _fills_an_output(self, loop: Loop) -> bool:
        outputs = (x for x in targets([loop], Memory, "store") if x.role is Role.RESULT)
        return any(map(self._dependence.is_written_once, outputs))

    def _loops(self, value: Value) -> tuple[Loop, ...]:
        return tuple(x for x in self._sources.around[value] if isinstance(x, Loop))

    def _factors(self, loop: Loop) -> list[Value]:
        """Those of its count, if that is a product of lengths."""
        if not loop.range or loop.range.start.constant != 0:
            return []
        return self._dependence.factors_of(self._dependence.limit(loop.range.stop))


def _stored_as(dtype: DType) -> DType:
    """Every framework has arrays of these."""
    if dtype.is_float:
        return dtype.accumulator
    return INT64 if dtype.numpy.itemsize == 8 else INT32


def store_residuals(program: Program, residuals: Residuals) -> Program:
    return replace(program, body=simplified(_Storer(residuals, Role.RESULT).copied(program)))


def load_residuals(program: Program, residuals: Residuals) -> Program:
    return replace(program, body=simplified(_Loader(residuals, Role.INPUT).copied(program)))


class _WithResiduals(Copier):
    def __init__(self, residuals: Residuals, role: Role) -> None:
        super().__init__()
        self._residuals = residuals
        self._arrays = {x: replace(y.memory, role=role) for x, y in residuals.items()}

    def copied(self, program: Program) -> list[Statement]:
        for value, residual in self._residuals.items():
            size = self.product(self.cast(x, INT64) for x in residual.factors)
            self.emit("declare", size, target=self._arrays[value])
        self.copy(program.body)
        return self.statements

    def _each_residual(self, statements: Iterable[Statement]) -> Iterator[tuple[Value, Value]]:
        """Copies the statements. After each that gives a residual, it gives that and its index."""
        for statement in statements:
            super().copy([statement])
            for value in (x for x in results_of(statement) if x in self._residuals):
                index = constant(0, INT64)
                for span in (x.span for x in self._residuals[value].loops):
                    counter, count = (
                        self.cast(self.new(x), INT64) for x in (span.counter, span.stop)
                    )
                    index = self.compute("+", self.compute("*", index, count), counter)
                yield value, index


class _Storer(_WithResiduals):
    def copy(self, statements: Iterable[Statement]) -> None:
        for value, index in self._each_residual(statements):
            array = self._arrays[value]
            self.emit("store", index, self.cast(self.new(value), array.dtype), target=array)


class _Loader(_WithResiduals):
    def copy(self, statements: Iterable[Statement]) -> None:
        for value, index in self._each_residual(statements):
            loaded = self.cast(self.compute("load", index, target=self._arrays[value]), value.dtype)
            if value.dtype.is_float:
                loaded = self.compute("found", loaded)
                loaded = self.compute("with_gradient_of", loaded, self.new(value))
            self.define(value, loaded)
