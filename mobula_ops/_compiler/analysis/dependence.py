"""Proves, where it can, that different iterations of a loop touch different array elements.

A proof only allows quicker code. Without one, threads wait for each other between two loops, they
get sums of their own for an input's gradient, and a result's gradient is copied to be cleared.
Different arrays are taken not to overlap.
"""

from __future__ import annotations

import collections
import functools
import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from ..._dtypes import INT64
from ..folding import holds_all_of
from ..ir import (
    BlackBox,
    If,
    Instruction,
    Loop,
    Memory,
    Program,
    Range,
    Role,
    Statement,
    Value,
    blocks_of,
    constant,
    instructions,
    parameters_of,
    results_of,
    targets,
)
from ..ops import OPS, READS, WRITES, Effect
from .polynomials import Polynomial

_ONE = Polynomial(1)
_ARITHMETIC = ("+", "-", "*", "/", "%", "&", "negative", "cast", "count", "index", "offset")
# Bounds the work on an index that is the product of many sums.
_MOST_TERMS = 64
_MOST_STEPS = 400
# For each symbol: (lowest, highest) for each range that it is known to lie in.
_Bounds = dict[int, list[tuple[Polynomial, Polynomial]]]
# The parts of a counter, each with the number that it stays below. The last has 0, for no limit.
_Digits = dict[Value, Polynomial]
# A dividend and a divisor.
_Quotient = tuple[Polynomial, Polynomial]
# The loops whose iterations may differ between two accesses. None stands for all loops.
_Varying = Collection[Loop] | None


class Access(NamedTuple):
    instruction: Instruction
    # The loops around it, from the outermost.
    loops: tuple[Loop, ...]
    # The conditions of the branches around it, and what each must be.
    guards: tuple[tuple[Value, bool], ...]

    @property
    def position(self) -> Value:
        return self.instruction.operands[0]

    @property
    def parallel_loop(self) -> Loop | None:
        return next((x for x in self.loops if x.is_parallel), None)


class _Index(NamedTuple):
    """An access's index, written as `counter * stride + rest` for the counter of one loop."""

    stride: Polynomial
    rest: Polynomial
    # The counter runs from `start` up to, but not including, `stop`.
    start: Polynomial
    stop: Polynomial
    bounds: _Bounds
    # The symbols that are at least 1 wherever the access is made.
    positive: set[int]


class Rows(NamedTuple):
    """An array is a table with one row for each iteration of a parfor, which no other touches."""

    loop: Loop
    counter: Value
    # The length of a row is the product of these.
    length_factors: list[Value]
    # An iteration's first access, if that reaches each element of the row exactly once.
    sweep: Instruction | None
    # Where in the row each access is, if all those places are constants.
    columns: dict[Instruction, int]


class Dependence:
    def __init__(self, program: Program, equal: Iterable[tuple[Value, Value]] = ()) -> None:
        """The first parameter in each pair of `equal` is taken to have the value of the second."""
        self._lengths, self._factors = program.lengths, program.factors
        self._definitions: dict[Value, Instruction] = {}
        self._accesses: dict[Memory, list[Access]] = collections.defaultdict(list)
        self._sizes: dict[Memory, Value] = {}
        # How many operations it takes to expand each value. One that would take too many has none.
        self._steps: dict[Value, int] = {}
        self._access_of: dict[Instruction, Access] = {}
        self._written = targets(program.body, Memory, *WRITES)
        # The loops in which each value may change.
        self._loops: dict[Value, tuple[Loop, ...]] = {}
        # The first value that is computed in each way, and that value for each of its repeats.
        self._firsts: dict[object, Value] = {}
        self._originals = dict(equal)
        self._survey(program.body, (), ())
        # What each symbol stands for: some values, and the operation on them if there is one.
        self._keys: list[tuple[Any, ...]] = []
        self._symbols: dict[tuple[Any, ...], int] = {}

    @functools.cached_property
    def links_threads(self) -> bool:
        """Whether a thread may read an element that another has written."""
        return any(map(self._links_threads, [*self._accesses]))

    def accesses_in(self, statement: Statement) -> list[Access]:
        return [self._access_of[x] for x in instructions([statement], *READS, *WRITES)]

    def accesses_to(self, memory: Memory) -> Sequence[Access]:
        return self._accesses[memory]

    def original(self, value: Value) -> Value:
        """The first value that is computed in the same way."""
        return self._originals.get(value, value)

    def varies_in(self, value: Value, loop: Loop) -> bool:
        return loop in self._loops.get(value, ())

    def are_apart(self, a: Access, b: Access, loop: Loop) -> bool:
        """Whether the two never touch one element in different iterations of a loop around both."""
        return (
            self._exclude_each_other(a, b, [loop])
            or self._separates([(loop, a), (loop, b)], [loop])
            or self._never_meet(a, b, [loop])
            or not self._only_iterations(a, loop).isdisjoint(self._only_iterations(b, loop))
        )

    def misses_later(self, a: Access, b: Access, loop: Loop | None) -> bool:
        """Whether `a` never touches the element that `b` did in an earlier iteration of the loop.

        Without a loop, the two are in the same iteration of all those that stand round both.
        """
        varying = {*a.loops} ^ {*b.loops}
        if loop is None:
            return self._exclude_each_other(a, b, varying) or self._never_meet(a, b, varying)
        is_apart = loop.range and self.are_apart(a, b, loop)
        return bool(is_apart) or self._never_meet(a, b, [loop], later=loop.range)

    def share_no_element_between_threads(self, a: Access, b: Access, around: Loop | None) -> bool:
        """Whether one thread makes both accesses wherever they touch the same element.

        They are in different iterations of the loop `around`, and else in the same of every loop.
        """
        if around and around not in a.loops:
            raise ValueError("The loop is not one of those of this program.")
        varying = {*a.loops} ^ {*b.loops} | {*filter(None, [around])}
        ours, theirs = a.parallel_loop, b.parallel_loop
        is_divided_alike = ours and theirs and ours.kind is theirs.kind
        if is_divided_alike and self._separates([(ours, a), (theirs, b)], varying):
            return True
        return self._exclude_each_other(a, b, varying) or self._never_meet(a, b, varying)

    def polynomial(self, value: Value) -> Polynomial:
        return self._polynomial(value, None, None)

    def limit(self, stop: Value) -> Polynomial:
        return self._limit(stop, None)

    def factors_of(self, x: Polynomial) -> list[Value]:
        """A positive constant and some lengths, if it is their product. Otherwise, nothing."""
        if len(x.terms) != 1 or not self._is_never_negative(x, {}, set()):
            return []
        ((symbols, number),) = x.terms.items()
        return [constant(number, INT64), *(y for k in symbols for y in self._values_of(k))]

    def is_never_negative_at(self, access: Access, x: Polynomial) -> bool:
        return self._is_never_negative(x, self._bounds_of_counters(access), self._positive(access))

    def is_fixed_in(self, x: Polynomial, loop: Loop) -> bool:
        return self._is_fixed(x.symbols, [loop])

    def is_read_by_several(self, memory: Memory) -> bool:
        """Whether two threads may load the same element."""
        loads = [x for x in self._accesses[memory] if x.instruction.operation == "load"]
        return bool(loads) and not self._separates([(x.parallel_loop, x) for x in loads], None)

    def is_stored_by_several(self, memory: Memory, has_leader: bool) -> bool:
        """Whether two threads may store the same element, with no barrier between them.

        With `has_leader`, targets/threads.py has placed the barriers, and the stores outside loops.
        """
        stores = [x for x in self._accesses[memory] if x.instruction.operation == "store"]
        pairs = [(x.parallel_loop, x) for x in stores]
        if not has_leader:
            return bool(stores) and not self._separates(pairs, None)
        loops = {loop for loop, _ in pairs if loop}
        return not all(self._separates([x for x in pairs if x[0] is y], [y]) for y in loops)

    def is_written_once(self, memory: Memory) -> bool:
        """Whether nothing reads the array, and no store replaces what was written before it."""
        accesses = self._accesses[memory]
        operations = {access.instruction.operation for access in accesses}
        if operations <= {"add", "atomic_add"}:
            return True
        loops, *others = {access.loops for access in accesses}
        if operations != {"store"} or others or not accesses[0].parallel_loop:
            return False
        return self._differ_in_each_iteration(accesses) and all(
            self._separates([(loop, x) for x in accesses], [loop]) for loop in loops
        )

    def _differ_in_each_iteration(self, accesses: Sequence[Access]) -> bool:
        positive = self._positive(accesses[0])
        indices = [self.polynomial(x.position) for x in accesses]
        # Indices that never meet keep the order which they have where every symbol is 1.
        indices.sort(key=lambda index: sum(index.terms.values()))
        gaps = (b - a for a, b in itertools.pairwise(indices))
        return all(self._is_never_negative(gap - _ONE, {}, positive) for gap in gaps)

    def has_separate_iterations(self, loop: Loop) -> bool:
        """Whether no iteration of the loop touches an element that another writes."""
        return all(self.separates(loop, memory) for memory in targets([loop], Memory, *WRITES))

    def separates(self, loop: Loop, memory: Memory) -> bool:
        """Whether no two iterations of the loop touch the same element of this array."""
        pairs = [(loop, x) for x in self._accesses[memory] if loop in x.loops]
        return not pairs or self._separates(pairs, [loop])

    def rows_of(self, memory: Memory) -> Rows | None:
        accesses = self._accesses[memory]
        loop, *others = {access.parallel_loop for access in accesses} or {None}
        if others or loop is None or loop.range is None:
            return None
        size = self._size(memory)
        indices = [self._index(x, x.position, loop.range) for x in accesses]
        stride = indices[0].stride
        if not self.factors_of(stride):
            return None
        for index in indices:
            is_whole_array = index.stride == stride and stride * index.stop == size
            if not (is_whole_array and self._is_within_stride(index, Polynomial())):
                return None
        sweep = accesses[0].instruction if self._sweeps_row(accesses, indices[0]) else None
        columns = {x.instruction: y.rest.constant for x, y in zip(accesses, indices, strict=True)}
        columns = {} if stride.symbols or any(x.rest.symbols for x in indices) else columns
        return Rows(loop, loop.range.counter, self.factors_of(stride), sweep, columns)

    def _sweeps_row(self, accesses: Sequence[Access], index: _Index) -> bool:
        """Whether the first access is alone in a loop over the row, and no branch can skip it."""
        first, loops, _ = accesses[0]
        pairs = zip(loops, (*loops[1:], first), strict=True)
        if not all(inner in outer.body.statements for outer, inner in pairs):
            return False
        if len(loops) == 1:
            return index.stride == _ONE
        span = loops[1].range
        if len(loops) > 2 or span is None or any(loops[1] in x.loops for x in accesses[1:]):
            return False
        column, start, stop = map(self.polynomial, span[:3])
        return (index.rest, start, stop) == (column, Polynomial(), index.stride)

    def _survey(
        self,
        statements: Sequence[Statement],
        loops: tuple[Loop, ...],
        guards: tuple[tuple[Value, bool], ...],
    ) -> None:
        for statement in statements:
            self._loops |= dict.fromkeys(results_of(statement), loops)
            if isinstance(statement, Loop):
                self._loops |= dict.fromkeys(parameters_of(statement), (*loops, statement))
                self._survey(statement.body.statements, (*loops, statement), guards)
            elif isinstance(statement, If):
                for side, holds in zip(blocks_of(statement), (True, False), strict=True):
                    self._survey(side.statements, loops, (*guards, (statement.condition, holds)))
            elif isinstance(statement, Instruction):
                self._note(Access(statement, loops, guards))

    def _note(self, access: Access) -> None:
        instruction = access.instruction
        operation, target, result = instruction.operation, instruction.target, instruction.result
        if operation == "declare":
            self._sizes[instruction.memory] = instruction.operands[0]
        elif operation in READS or operation in WRITES:
            self._accesses[instruction.memory].append(access)
            self._access_of[instruction] = access
        if result is None:
            return
        self._definitions[result] = instruction
        if operation in _ARITHMETIC:
            steps = 1 + sum(self._steps.get(x, 0) for x in instruction.operands)
            self._steps |= {result: steps} if steps <= _MOST_STEPS else {}
        is_of_input = operation == "load" and target not in self._written
        if is_of_input or (OPS[operation].effects is Effect.NONE and operation != "unknown"):
            operands = tuple(map(self.original, instruction.operands))
            key = (
                operation,
                operands,
                result.dtype,
                isinstance(target, Memory | BlackBox) and target,
            )
            self._originals[result] = self._firsts.setdefault(key, result)
            self._loops[result] = max(
                (self._loops.get(x, ()) for x in operands), key=len, default=()
            )

    def _links_threads(self, memory: Memory) -> bool:
        """Whether a thread may read an element of this array that another has written."""
        accesses = self._accesses[memory]
        operations = {access.instruction.operation for access in accesses}
        if memory.role in (Role.INPUT, Role.LOCAL) or "load" not in operations:
            return False
        pairs = [(access.parallel_loop, access) for access in accesses]
        return not self._separates(pairs, None)

    def _separates(self, pairs: Sequence[tuple[Loop | None, Access]], varying: _Varying) -> bool:
        """Whether each element goes to one value of the counter, by the same rule in all accesses.

        That rule must be the same in all iterations of the loops that are `varying`.
        """
        spans = [loop.range for loop, _ in pairs if loop and loop.range]
        stops = [self.limit(span.stop) for span in spans]
        if len(spans) < len(pairs) or any(stop != stops[0] for stop in stops):
            return False
        if not self._is_fixed(stops[0].symbols, varying):
            return False
        accesses = [access for _, access in pairs]
        axes = self._axes(accesses, varying)
        if any(self._tell_apart([*map(self._index, accesses, x, spans)], varying) for x in axes):
            return True
        # A kernel may take its counter apart, as in `y(k / w, k % w)`.
        digits = [self._digits(span.counter) for span in spans]
        bases = [*digits[0].values()]
        if len(bases) < 2 or any([*x.values()] != bases for x in digits):
            return False
        if any(span.start.constant != 0 for span in spans):
            return False
        return all(self._is_fixed(base.symbols, varying) for base in bases) and all(
            any(
                self._tell_apart([*map(self._index_by, accesses, x, digit, digits)], varying)
                for x in axes
            )
            for digit in zip(*digits, strict=True)
        )

    def _axes(self, accesses: Sequence[Access], varying: _Varying) -> list[Sequence[Value]]:
        """Each item has a number for each access. Accesses of one element agree in every item."""
        axes: list[Sequence[Value]] = [[x.position for x in accesses]]
        parts = [self._subscripts(x.position) for x in accesses]
        lengths, *others = ([self.polynomial(length) for _, length in x] for x in parts)
        is_one_shape = all(x == lengths for x in others)
        if is_one_shape and all(self._is_fixed(x.symbols, varying) for x in lengths):
            axes += [[index for index, _ in axis] for axis in zip(*parts, strict=True)]
        return axes

    def _subscripts(self, position: Value) -> list[tuple[Value, ...]]:
        """The index and the length of each axis, if this is the position of a View's element."""
        if last := self.operands(position, "index"):
            return [last]
        row_start, column = self.operands(position, "+") or (position, position)
        last, row = self.operands(column, "index"), self.operands(row_start, "*")
        return [*self._subscripts(row[0]), last] if last and row and row[1] is last[1] else []

    def operands(self, value: Value, operation: str) -> tuple[Value, ...]:
        """Those of the value's definition, if that is this operation."""
        definition = self._definitions.get(value)
        return definition.operands if definition and definition.operation == operation else ()

    def _exclude_each_other(self, a: Access, b: Access, varying: Collection[Loop]) -> bool:
        """Whether a condition that does not change allows only one of the two."""
        ours = {(self._symbol(condition), holds) for condition, holds in a.guards}
        theirs = {(self._symbol(condition), not holds) for condition, holds in b.guards}
        return any(self._is_fixed([symbol], varying) for symbol, _ in ours & theirs)

    def _only_iterations(self, access: Access, loop: Loop) -> set[Value]:
        """The fixed values that the counter equals wherever the access is made."""
        counter = self.polynomial(parameters_of(loop)[0])
        tests = [self.operands(x, "==" if holds else "!=") for x, holds in access.guards]
        return {
            self.original(other)
            for sides in tests
            for own, other in itertools.permutations(sides, 2)
            if not (own.dtype.is_float or self.varies_in(other, loop))
            and self.polynomial(own) == counter
        }

    def _never_meet(
        self, a: Access, b: Access, varying: Collection[Loop], later: Range | None = None
    ) -> bool:
        """Whether, on some axis, all of one access's indices are below all of the other's.

        With `later`, the counter of that range is higher for `a` than for `b`.
        """
        ours, theirs = self._bounds_of_counters(a), self._bounds_of_counters(b)

        def other(symbol: int) -> int:
            return symbol if self._is_fixed([symbol], varying) else self._symbol("other", symbol)

        if later:
            counter = self._symbol(later.counter)
            ours[counter].insert(0, (Polynomial.of(other(counter)) + 1, ours[counter][0][1]))
        # An index such as `t - 1` can be taken either as it is, or as a symbol within its axis.
        for (first, second), is_bounded in itertools.product(self._axes([a, b], varying), (0, 1)):
            gap = self._polynomial(first, None, ours if is_bounded else None)
            gap -= self._polynomial(second, None, theirs if is_bounded else None).renamed(other)
            if _is_never_zero(gap):
                return True
            bounds = {
                other(symbol): [(low.renamed(other), high.renamed(other)) for low, high in ranges]
                for symbol, ranges in theirs.items()
            } | ours
            positive = self._positive(a) | {*map(other, self._positive(b))}
            if any(self._is_never_negative(x - _ONE, bounds, positive) for x in (gap, -gap)):
                return True
        return False

    def _digits(self, whole: Value) -> _Digits:
        """Takes apart a value that is never negative, as far as the kernel's `/` and `%` do."""
        for rest, quotient, dividend, base in self._divisions:
            if dividend == self._as_quotient(whole):
                return {rest: base, **self._digits(quotient)}
        return {whole: Polynomial()}

    @functools.cached_property
    def _divisions(self) -> list[tuple[Value, Value, _Quotient, Polynomial]]:
        """The remainder, the quotient and the operands, wherever the kernel has both results."""
        exact = {self.original(y): x for y, x in self._definitions.items() if self._is_exact(x)}
        quotients = {self._as_quotient(y): y for y, x in exact.items() if x.operation == "/"}
        found = []
        for rest, x in ((y, x) for y, x in exact.items() if x.operation == "%"):
            dividend, base = self._as_quotient(x.operands[0]), self.polynomial(x.operands[1])
            if base != _ONE and (quotient := quotients.get((dividend[0], dividend[1] * base))):
                found.append((rest, quotient, dividend, base))
        return found

    def _as_quotient(self, value: Value) -> _Quotient:
        """`k / w / h` and `k / (w * h)` give the same."""
        operands = self.operands(value, "/")
        if not (operands and self._is_exact(self._definitions[value])):
            return self.polynomial(value), _ONE
        dividend, divisor = self._as_quotient(operands[0])
        return dividend, divisor * self.polynomial(operands[1])

    def _tell_apart(self, indices: list[_Index], varying: _Varying) -> bool:
        """Whether the counter can be worked out from any of these indices.

        That is so if each is `base + counter * stride + rest`, with 0 <= rest < stride, apart from
        multiples of `stop * stride`. The base, the stride and the stop must be fixed.
        """
        if all(factor < 0 for factor in indices[0].stride.terms.values()):
            indices = [x._replace(stride=-x.stride, rest=-x.rest) for x in indices]
        indices = [
            x._replace(rest=x.rest.without_multiples_of(x.stride * x.stop))
            if x.start == Polynomial()
            else x
            for x in indices
        ]
        first = indices[0]
        if any((x.stride, x.stop) != (first.stride, first.stop) for x in indices):
            return False
        if not self._is_fixed(first.stride.symbols | first.stop.symbols, varying):
            return False
        fixed_part = first.rest.only(lambda monomial, _: self._is_fixed(monomial, varying))
        return any(
            all(self._is_within_stride(index, base) for index in indices)
            for base in (Polynomial(), fixed_part)
        )

    def _index(self, access: Access, position: Value, span: Range) -> _Index:
        """`span` is the range of one of the loops around the access."""
        bounds, counter = self._bounds_of_counters(access), self._symbol(span.counter)
        stride, rest = self._polynomial(position, counter, bounds).split(counter)
        lowest, highest = bounds[counter][0]
        return _Index(stride, rest, lowest, highest + _ONE, bounds, self._positive(access))

    def _index_by(self, access: Access, position: Value, digit: Value, digits: _Digits) -> _Index:
        """The same, as if each digit of a counter were the counter of a loop."""
        bounds, counter = self._bounds_of_counters(access), self._symbol(digit)
        positive = self._positive(access)
        stops = {
            x: base if self._is_never_negative(base, {}, positive) else Polynomial()
            for x, base in digits.items()
        }
        for value, stop in stops.items():
            bounds[self._symbol(value)] += [(Polynomial(), stop - _ONE)] if stop.terms else []
        stride, rest = self._polynomial(position, counter, bounds).split(counter)
        return _Index(stride, rest, Polynomial(), stops[digit], bounds, positive)

    def _bounds_of_counters(self, access: Access) -> _Bounds:
        bounds: _Bounds = collections.defaultdict(list)
        for around in filter(None, (loop.range for loop in access.loops)):
            start, stop = (
                self._polynomial(around.start, None, bounds),
                self._limit(around.stop, bounds),
            )
            bounds[self._symbol(around.counter)].append((start, stop - _ONE))
        return bounds

    def _limit(self, stop: Value, bounds: _Bounds | None) -> Polynomial:
        """What a counter stays below. Converting a loop's end can only make the loop shorter."""
        return self._polynomial((self.operands(stop, "count") or [stop])[0], None, bounds)

    def _positive(self, access: Access) -> set[int]:
        """An array that is touched is not empty, and nor is a loop that is running."""
        size = self._size(access.instruction.memory)
        found = size.symbols if len(size.terms) == 1 else set()
        found = {x for x in found if self._is_length(x)}
        for span in filter(None, (loop.range for loop in access.loops)):
            stop, start = self.limit(span.stop), span.start.constant
            is_product = len(stop.terms) == 1 and all(map(self._is_length, stop.symbols))
            if start is not None and start >= 0 and (is_product or stop.symbol is not None):
                found |= stop.symbols
        return found

    def _size(self, memory: Memory) -> Polynomial:
        return self.polynomial(self._sizes[memory])

    def _is_within_stride(self, index: _Index, base: Polynomial) -> bool:
        """Whether 0 <= rest - base < stride."""
        offset = index.rest - base
        margins = offset, index.stride - _ONE - offset
        return all(self._is_never_negative(x, index.bounds, index.positive) for x in margins)

    def _symbol(self, *key: Any) -> int:
        key = tuple(self._originals.get(x, x) for x in key)
        if key not in self._symbols:
            self._symbols[key] = len(self._keys)
            self._keys.append(key)
        return self._symbols[key]

    def _values_of(self, symbol: int) -> list[Value]:
        return [x for x in self._keys[symbol] if isinstance(x, Value)]

    def _is_length(self, symbol: int) -> bool:
        return self._keys[symbol][0] in self._lengths

    def _is_fixed(self, symbols: Iterable[int], varying: _Varying) -> bool:
        values = (x for symbol in symbols for x in self._values_of(symbol))
        loops = (loop for x in values for loop in self._loops.get(x, ()))
        return not any(varying is None or loop in varying for loop in loops)

    def _polynomial(self, value: Value, counter: int | None, bounds: _Bounds | None) -> Polynomial:
        """Adds to `bounds`, if there are any, what the axes' lengths say of their indices.

        A value that is in `bounds` already is not expanded.
        """
        if value.constant is not None:
            return Polynomial(int(value.constant))
        if factors := self._factors.get(value):
            return math.prod(map(self.polynomial, factors), start=_ONE)
        is_symbol = self._symbols.get((self.original(value),)) in (bounds or ())
        definition = None if is_symbol else self._definitions.get(value)
        if definition and _changes_only_negatives(definition, value):
            count = self._polynomial(definition.operands[0], counter, bounds)
            if self._is_never_negative(count, {}, set()):
                return count
        if definition and value in self._steps and self._is_exact(definition):
            found = self._expanded(definition, counter, bounds)
            if found is not None and len(found.terms) <= _MOST_TERMS:
                return found
        return Polynomial({(self._symbol(value),): 1})

    def _is_exact(self, definition: Instruction) -> bool:
        """Whether it is integer arithmetic that is exact modulo 2**64, in a valid kernel."""
        operation = definition.operation
        if operation not in _ARITHMETIC:
            return False
        source = definition.operands[0]
        dtype = (definition.result or source).dtype
        if operation not in ("cast", "count"):
            return dtype.kind == "int" or dtype.highest > INT64.highest
        if (clamp := self._definitions.get(source)) and clamp.operation == "max":
            source = clamp.operands[0] if clamp.operands[1].constant == 0 else source
        is_a_count = source in self._lengths and dtype.numpy.itemsize >= 4
        if operation == "count":
            return is_a_count
        is_widened = holds_all_of(dtype, source.dtype) or dtype.numpy.itemsize == 8
        return not source.dtype.is_float and (is_widened or is_a_count)

    def _expanded(
        self, definition: Instruction, counter: int | None, bounds: _Bounds | None
    ) -> Polynomial | None:
        a, b, *_ = *(self._polynomial(x, counter, bounds) for x in definition.operands), _ONE
        quotient = Polynomial({(self._symbol("/", *definition.operands),): 1})
        if definition.operation == "index" and definition.result:
            is_symbol = a.symbol is not None
            if bounds is None or counter in a.symbols or not a.symbols:
                return a
            symbol = min(a.symbols) if is_symbol else self._symbol(definition.result)
            bounds.setdefault(symbol, []).append((Polynomial(), b - _ONE))
            return a if is_symbol else None
        if definition.operation == "&":
            is_mask = not b.symbols and b.constant > 0 and b.constant & (b.constant + 1) == 0
            return (
                a - (b + 1) * Polynomial.of(self._symbol("&", *definition.operands))
                if is_mask
                else None
            )
        if definition.operation == "%" and definition.operands[0].dtype.kind == "uint":
            return None  # A dividend below zero has wrapped round, which changes the remainder.
        results = {"+": a + b, "-": a - b, "*": a * b, "/": quotient, "%": a - b * quotient}
        return -a if definition.operation == "negative" else results.get(definition.operation, a)

    def _is_never_negative(self, x: Polynomial, bounds: _Bounds, positive: set[int]) -> bool:
        """Puts each bounded symbol at the end of its range where `x` is least."""
        if bounded := [symbol for symbol in x.symbols if bounds.get(symbol)]:
            # One whose bounds depend on another must go first.
            mentioned = {s for k in bounded for ends in bounds[k] for e in ends for s in e.symbols}
            symbol = max(bounded, key=lambda k: (k not in mentioned, k))
            others = {k: ranges for k, ranges in bounds.items() if k != symbol}
            a, b = x.split(symbol)
            return symbol not in a.symbols and any(
                self._is_never_negative(sign, others, positive)
                and self._is_never_negative(a * end + b, others, positive)
                for low, high in bounds[symbol]
                for sign, end in ((a, low), (-a, high))
            )
        if not all(map(self._is_length, x.symbols - positive)):
            return False
        for symbol in positive:
            x = x.substituted(symbol, Polynomial({(symbol,): 1, (): 1}))
        return all(factor > 0 for factor in x.terms.values())


def _is_never_zero(x: Polynomial) -> bool:
    """Whether the factors show that, as they do for `t % 2 - (t + 1) % 2`."""
    divisor = math.gcd(*(factor for monomial, factor in x.terms.items() if monomial))
    return divisor > 1 and x.constant % divisor != 0


def _changes_only_negatives(instruction: Instruction, result: Value) -> bool:
    """Whether the result is the first operand, unless that is below zero."""
    if instruction.operation == "count":
        return result.dtype.highest >= instruction.operands[0].dtype.highest
    return instruction.operation == "max" and instruction.operands[1].constant == 0
