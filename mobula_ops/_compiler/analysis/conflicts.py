"""Looks for two iterations of a loop that do touch the same element, where no proof says otherwise.

It works out the indices for some iterations, with made-up numbers for the kernel's arguments. An
index that comes from the data equals only itself. What this does not find is left to the author's
word, and a conflict that real arguments never have costs only time.

Made-up arguments may be ones that no caller would give, such as rows that overlap. So two writes
count only if they meet whichever of two sizes is the larger, and a read and a write count only
for arguments that keep the writes apart.
"""

from __future__ import annotations

import collections
import functools
import itertools
import operator
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..._dtypes import BOOL
from ..folding import quotient
from ..ir import (
    If,
    Instruction,
    Loop,
    Memory,
    Role,
    Statement,
    Value,
    choice_of,
    parameters_of,
    targets,
)
from ..ops import OPS, WRITES, Effect
from .dependence import Access, Dependence
from .liveness import Needs, closure

Pair = tuple[Access, Access]

_ROUNDS = ((0, 1), (2, 3))
# A constant above this is a mask or a limit, and not a distance between elements.
_LARGEST_DISTANCE = 1 << 20
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "negative": operator.neg},
    **{"&": operator.and_, "|": operator.or_, "^": operator.xor, "~": operator.invert},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{"==": operator.eq, "!=": operator.ne, "!": operator.not_, "abs": abs},
    **{"max": max, "min": min, "std::max": max, "std::min": min},
    **dict.fromkeys(("cast", "count", "offset"), lambda x, *_: x),
    "/": quotient,
    "%": lambda a, b: a - b * quotient(a, b),
    "<<": lambda a, b: a << b % 64,
    ">>": lambda a, b: a >> b % 64,
    "index": lambda i, length: range(length).index(i),
    "select": lambda condition, a, b: a if condition else b,
}


class _Unknown(NamedTuple):
    """A number that depends on the data. Two that are computed in the same way are equal."""

    fingerprint: int


# What the kernel would never compute, because a loop is too short or an index is out of range.
_UNREACHED = _Unknown(0)
_Number = int | _Unknown
_Numbers = dict[Value, _Number]


class Conflicts:
    def __init__(self, statements: Sequence[Statement], dependence: Dependence) -> None:
        self.dependence, self._statements = dependence, statements
        self._written = targets(statements, Memory, *WRITES)
        # How each value is computed. A carried value is taken as it is in the first iteration.
        self.operations: dict[Value, str] = {}
        self.operands: dict[Value, Sequence[Value]] = {}
        # The loop that gives each counter and carried value.
        self.loops: dict[Value, Loop] = {}
        # The values that depend only on their operands, each with the array that it is loaded from.
        self.pure: dict[Value, Memory | None] = {}
        self._order: dict[Value, int] = {}
        self._survey(statements)

    def _survey(self, statements: Sequence[Statement]) -> None:
        for x in statements:
            if isinstance(x, Instruction) and x.result:
                self._define(x.result, x.operation, x.operands)
                if x.operation == "load" and x.memory not in self._written:
                    self.pure[x.result] = x.memory
                elif OPS[x.operation].effects is Effect.NONE:
                    self.pure[x.result] = None
            elif isinstance(x, If):
                self._survey([*x.then.statements, *x.otherwise.statements])
                for result in x.results:
                    self._define(result, "select", choice_of(result, x))
                    self.pure[result] = None
            elif isinstance(x, Loop):
                self.loops |= dict.fromkeys(parameters_of(x), x)
                if x.range:
                    self._define(x.range.counter, "counter", (x.range.start, x.range.stop))
                for carried in x.carried:
                    self._define(carried.current, "carried", [carried.initial])
                self._survey(x.body.statements)
                for carried in x.carried:
                    self._define(carried.result, "result", ())

    def _define(self, value: Value, operation: str, operands: Sequence[Value]) -> None:
        self.operations[value], self.operands[value] = operation, operands
        for x in (*operands, value):
            self._order.setdefault(x, len(self._order))

    def find(self, loop: Loop, pairs: Sequence[Pair]) -> Pair | None:
        """One of these pairs of accesses that conflicts. All are of one array."""
        accesses = [*dict.fromkeys(x for pair in pairs for x in pair)]
        sampler = _Sampler(self, loop, accesses)
        of_writes = [x for x in pairs if all(y.instruction.operation in WRITES for y in x)]
        # The two trials of a round have their sizes in opposite orders.
        for trials in _ROUNDS:
            colliding: set[Pair] = set()
            apart: set[Pair] = set()
            for touches in map(sampler.touches, trials):
                made = [x for x in pairs if touches[x[0]] and touches[x[1]]]
                meeting = [x for x in made if sampler.meet(x, touches)]
                if meeting and not any(x in of_writes for x in meeting):
                    return meeting[0]
                colliding.update(meeting)
                apart.update(x for x in made if x not in meeting)
                if apart.issuperset(pairs) and len(of_writes) == len(pairs):
                    break
            if found := [x for x in of_writes if x in colliding - apart]:
                return found[0]
        return None

    def needed_for(self, values: Iterable[Value]) -> list[Value]:
        """These values and all that they are computed from, in an order for computing them."""
        needed = closure(self.operands, values)
        return sorted(needed, key=lambda x: self._order.get(x, -1))

    def may_differ(self, value: Value, loop: Loop) -> bool:
        """Whether anything that the value needs differs between the loop's iterations."""
        shared = [x for x in self._written if x.role is not Role.LOCAL]
        return not self._needs.of(value).isdisjoint([*parameters_of(loop), *shared])

    @functools.cached_property
    def _needs(self) -> Needs:
        return Needs(self._statements)


# For each access and element: the iterations that touch it, with what was worked out for each.
_Touches = dict[Access, dict[_Number, list[tuple[int, _Numbers]]]]


class _Sampler:
    """Runs the arithmetic of some accesses for a few iterations of a loop."""

    def __init__(self, program: Conflicts, loop: Loop, accesses: Sequence[Access]) -> None:
        self._program, self._loop, self._accesses = program, loop, accesses
        self._counter = parameters_of(loop)[0]
        self._differs: dict[Value, bool] = {}
        counters = {x: [y.range.counter for y in x.loops if y.range] for x in accesses}
        self._results = {x: [x.position, *counters[x], *(y for y, _ in x.guards)] for x in accesses}
        self._needed = {x: program.needed_for(self._results[x]) for x in accesses}
        needed = program.needed_for(itertools.chain(*self._needed.values()))
        self._fixed = [x for x in needed if not self._varies(x) and not x.dtype.is_float]
        self._arguments = [x for x in self._fixed if self._is_argument(x)]
        self._sort_arguments(needed)
        positions = [y for x in accesses for y in (x.position, *counters[x])]
        self._only_in_conditions = {*self._arguments} - closure(program.operands, positions)
        # A fixed condition may go either way, unless the indices depend on the same arguments.
        self._open = {
            x: _Unknown(id(x))
            for x in self._fixed
            if x.dtype is BOOL and self._only_in_conditions & closure(program.operands, [x])
        }

    def _varies(self, value: Value) -> bool:
        return self._program.dependence.varies_in(value, self._loop)

    def _is_argument(self, value: Value) -> bool:
        """Whether a fixed number must be made up."""
        program = self._program
        is_computed = program.operations.get(value) in (*_FUNCTIONS, "counter", "carried")
        is_computed = is_computed and not any(x.dtype.is_float for x in program.operands[value])
        return value.constant is None and not is_computed

    def _sort_arguments(self, needed: Sequence[Value]) -> None:
        """Finds what each argument is for, which decides how large it should be."""
        program = self._program
        extents: list[Value] = []
        strides: list[Value] = []
        for value in needed:
            operation, operands = program.operations.get(value), program.operands.get(value, ())
            if operation == "counter" and value is not self._counter:
                extents += operands
            elif operation in ("/", "%", "<<", ">>"):
                extents.append(operands[1])
            elif operation == "index":
                strides.append(operands[1])
            elif operation == "*" and self._varies(value):
                strides += [x for x in operands if not self._varies(x)]
        self._extents = closure(program.operands, extents)
        self._strides = closure(program.operands, strides)
        self._count = closure(program.operands, [self._counter])
        varying = [y for x in needed if self._varies(x) for y in (x, *program.operands.get(x, ()))]
        self._of_indices = closure(program.operands, varying)

    def _made_up(self, trial: int) -> _Numbers:
        """Sizes lie far apart, in another order in each trial, and the loop's count is largest.

        Strides are huge. So are offsets in a round's first trial. Only the last round aims at the
        constants in conditions on the arguments, such as `n > 1000` or `c == 3`.
        """
        original = self._program.dependence.original
        known = self._fixed if trial >= 2 else self._of_indices
        constants = (int(abs(x.constant)) for x in known if x.constant and not x.dtype.is_float)
        size = 5 + 2 * max((x for x in constants if x <= _LARGEST_DISTANCE), default=0)
        order = [*dict.fromkeys(map(original, self._arguments))]
        random.Random(trial // 2).shuffle(order)
        order = order[::-1] if trial % 2 else order
        order.sort(key=lambda x: x in self._count)
        numbers = {}
        for k, value in enumerate(order):
            is_size = value in self._extents or value in self._count
            is_flag = trial >= 2 and value in self._only_in_conditions and not is_size
            if is_flag or value.dtype is BOOL:
                numbers[value] = trial % 2
            elif not is_size and (value in self._strides or trial % 2 == 0):
                numbers[value] = random.Random(k).getrandbits(60 if value in self._strides else 40)
            else:
                numbers[value], size = size, 2 * size + 3
        if trial == _ROUNDS[-1][-1]:
            numbers.update(self._wished())
        return {x: numbers[original(x)] for x in self._arguments}

    def _wished(self) -> Iterator[tuple[Value, int]]:
        """The values that conditions such as `c == 3` ask of arguments."""
        program = self._program
        for test in (x for x in self._fixed if program.operations.get(x) in ("==", "!=")):
            for side, wish in itertools.permutations(program.operands[test]):
                (argument,) = program.dependence.operands(side, "cast") or [side]
                if argument in self._arguments and isinstance(wish.constant, int):
                    yield program.dependence.original(argument), wish.constant

    def touches(self, trial: int) -> _Touches:
        fixed = self._made_up(trial) | self._open
        self._compute(self._fixed, fixed, step=trial // 2)
        touches: _Touches = {x: collections.defaultdict(list) for x in self._accesses}
        for i, step in itertools.product(self._iterations(fixed), (0, 1, -2, -1)):
            numbers = fixed | {self._counter: i}
            for access in self._accesses:
                if step and access.loops[-1] is self._loop:
                    continue
                self._compute(self._needed[access], numbers, step)
                is_made = all(numbers[x] != (not holds) for x, holds in access.guards)
                if is_made and _UNREACHED not in map(numbers.get, self._results[access]):
                    touches[access][numbers[access.position]].append((i, numbers))
        return touches

    def _iterations(self, fixed: _Numbers) -> list[int]:
        """The first, the last, and those that lie a known distance from the first."""
        count = fixed[self._program.operands[self._counter][1]]
        count = count if isinstance(count, int) else _LARGEST_DISTANCE
        distances = sorted({abs(x) for x in fixed.values() if isinstance(x, int)})
        chosen = {*range(12), count - 2, count - 1}
        chosen.update(x + k for x in distances[:16] for k in (-1, 0, 1))
        return sorted(x for x in chosen if 0 <= x < count)

    def meet(self, pair: Pair, touches: _Touches) -> bool:
        """Two stores of the same value do not count."""
        a, b = pair
        are_stores = a.instruction.operation == b.instruction.operation == "store"
        for element in touches[a].keys() & touches[b].keys():
            for (i, ours), (k, theirs) in self._couples(touches[a][element], touches[b][element]):
                if i != k and not (are_stores and self._stored(a, ours) == self._stored(b, theirs)):
                    return True
        return False

    @staticmethod
    def _couples(ours: Sequence[Any], theirs: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        """If any two differ, then so do two of these."""
        yield from itertools.product(ours, (theirs[0], theirs[-1]))
        yield from itertools.product((ours[0], ours[-1]), theirs)

    def _stored(self, store: Access, numbers: _Numbers) -> _Number:
        value = store.instruction.operands[1]
        if value not in numbers:
            self._compute(self._program.needed_for([value]), numbers, step=None)
        return numbers[value]

    def _compute(self, values: Sequence[Value], numbers: _Numbers, step: int | None) -> None:
        """Adds to `numbers`. Other loops are in their iteration `step`, where -1 is the last."""
        for value in values:
            if value not in numbers:
                try:
                    numbers[value] = self._number(value, numbers, step)
                except (IndexError, ValueError, ZeroDivisionError):
                    numbers[value] = _UNREACHED

    def _number(self, value: Value, numbers: _Numbers, step: int | None) -> _Number:
        program, dtype = self._program, value.dtype
        if value.constant is not None and not dtype.is_float:
            return int(value.constant)
        operation = program.operations.get(value, "")
        operands = [numbers[x] for x in program.operands.get(value, ())]
        known = [x for x in operands if isinstance(x, int)]
        are_known = len(known) == len(operands)
        if operation == "select" and isinstance(operands[0], int):
            return operands[1 if operands[0] else 2]
        if _UNREACHED in operands:
            return _UNREACHED
        if operation in _FUNCTIONS and are_known and not dtype.is_float:
            return _fitted(_FUNCTIONS[operation](*known), value)
        if (loop := program.loops.get(value)) and loop is not self._loop and step is not None:
            # A carried value is known only in the first iteration, and the counter must suit it.
            step = 0 if loop.carried and not self._varies(value) else step
            if operation == "counter" and are_known and self._varies(value):
                return range(*known)[step]
            if operation == "counter" and isinstance(operands[0], int):
                return operands[0] + step % 4
            if step == 0:
                return operands[0]
        if value in program.pure:
            return _Unknown(hash((operation, program.pure[value], *operands)))
        if value not in self._differs:
            self._differs[value] = self._varies(value) and program.may_differ(value, self._loop)
        iteration = (numbers[self._counter], step) if self._differs[value] else None
        return _Unknown(hash((value, iteration)))


def _fitted(number: int, value: Value) -> int:
    """Signed arithmetic does not overflow in a valid kernel, although made-up strides are huge."""
    dtype = value.dtype
    if dtype is BOOL:
        return int(number != 0)
    return number % int(dtype.highest + 1) if dtype.kind == "uint" else int(number)
