"""Looks for two iterations of a loop that do touch the same element, where no proof says otherwise.

It works out the indices for some iterations, with made-up numbers for the kernel's arguments. An
index that comes from the data equals only itself. What this does not find is left to the author's
word, and a conflict that real arguments never have costs only time.

Made-up arguments may be ones that no caller would give, such as rows that overlap. So two writes
count only if they meet for all of the arguments that are tried, and a read and a write count only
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

from ..folding import quotient
from ..ir import If, Instruction, Loop, Memory, Role, Statement, Value, parameters_of, targets
from ..ops import OPS, WRITES, Effect
from .dependence import Access, Dependence
from .liveness import Needs, closure

Pair = tuple[Access, Access]

_TRIALS = 4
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
                for result, *sides in zip(
                    x.results, x.then.outputs, x.otherwise.outputs, strict=True
                ):
                    self._define(result, "select", (x.condition, *sides))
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
        sampler, collisions = _Sampler(self, loop, accesses), []
        of_writes = [x for x in pairs if all(y.instruction.operation in WRITES for y in x)]
        for trial in range(_TRIALS):
            touches = sampler.touches(trial)
            meeting = [x for x in pairs if sampler.meet(x, touches)]
            collision = next((x for x in meeting if x in of_writes), None)
            if meeting and not collision:
                return meeting[0]
            if any(touches[x] for pair in of_writes for x in pair):
                collisions.append(collision)
        return collisions[0] if collisions and all(collisions) else None

    def needed_for(self, values: Iterable[Value]) -> list[Value]:
        """These values and all that they are computed from, in an order for computing them."""
        needed = closure(self.operands, values)
        return sorted(needed, key=lambda x: self._order.get(x, -1))

    def may_differ(self, value: Any, loop: Loop) -> bool:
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
        # A condition that is the same in all iterations may hold for other arguments.
        self._guards = {x: [g for g in x.guards if self._varies(g[0])] for x in accesses}
        counters = {x: [y.range.counter for y in x.loops if y.range] for x in accesses}
        self._needed = {
            x: program.needed_for([x.position, *counters[x], *(g for g, _ in self._guards[x])])
            for x in accesses
        }
        needed = program.needed_for(itertools.chain(*self._needed.values()))
        self._fixed = [x for x in needed if not self._varies(x) and not x.dtype.is_float]
        self._arguments = [x for x in self._fixed if self._is_argument(x)]
        self._sort_arguments(needed)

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

    def _made_up(self, trial: int) -> _Numbers:
        """Sizes lie far apart, in another order in each trial, and the loop's count is largest.

        Strides are huge. So are offsets in the first trial.
        """
        original = self._program.dependence.original
        constants = (abs(x.constant) for x in self._fixed if x.constant is not None)
        size = 5 + 2 * max((x for x in constants if x <= _LARGEST_DISTANCE), default=0)
        order = [*dict.fromkeys(map(original, self._arguments))]
        random.Random(trial // 2).shuffle(order)
        order = order[::-1] if trial % 2 else order
        order.sort(key=lambda x: x in self._count and x not in self._extents)
        numbers = {}
        for k, value in enumerate(order):
            is_size = value in self._extents or value in self._count
            if value.dtype.kind == "bool":
                numbers[value] = trial % 2
            elif not is_size and (value in self._strides or trial == 0):
                numbers[value] = random.Random(k).getrandbits(60)
            else:
                numbers[value], size = size, 2 * size + 3
        return {x: numbers[original(x)] for x in self._arguments}

    def touches(self, trial: int) -> _Touches:
        fixed = self._made_up(trial)
        self._compute(self._fixed, fixed, step=trial // 2)
        touches: _Touches = {x: collections.defaultdict(list) for x in self._accesses}
        for i, access in itertools.product(self._iterations(fixed), self._accesses):
            is_innermost = access.loops[-1] is self._loop
            for step in (0,) if is_innermost else (0, 1, -1):
                numbers = fixed | {self._counter: i}
                is_made = self._compute(self._needed[access], numbers, step)
                if is_made and all(numbers[x] != (not holds) for x, holds in self._guards[access]):
                    touches[access][numbers[access.position]].append((i, numbers))
        return touches

    def _iterations(self, fixed: _Numbers) -> list[int]:
        """The first, the last, and those that lie a known distance from the first."""
        count = fixed[self._program.operands[self._counter][1]]
        count = count if isinstance(count, int) else _LARGEST_DISTANCE
        distances = sorted({abs(x) for x in fixed.values() if isinstance(x, int)})
        chosen = {*range(12), count - 2, count - 1}
        chosen.update(x + k for x in distances[:24] for k in (-1, 0, 1))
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

    def _compute(self, values: Sequence[Value], numbers: _Numbers, step: int | None) -> bool:
        """Adds to `numbers`, and returns False if the kernel would not get so far.

        Other loops are in their iteration number `step`, where -1 is the last.
        """
        is_reached = True
        for value in values:
            if value not in numbers:
                try:
                    numbers[value] = self._number(value, numbers, step)
                except (IndexError, ValueError, ZeroDivisionError):
                    numbers[value], is_reached = _Unknown(id(value)), False
        return is_reached

    def _number(self, value: Value, numbers: _Numbers, step: int | None) -> _Number:
        program, dtype = self._program, value.dtype
        if value.constant is not None and not dtype.is_float:
            return int(value.constant)
        operation = program.operations.get(value, "")
        operands = [numbers.get(x, _Unknown(id(x))) for x in program.operands.get(value, ())]
        known = [x for x in operands if isinstance(x, int)]
        are_known = len(known) == len(operands)
        if operation == "select" and isinstance(operands[0], int):
            return operands[1 if operands[0] else 2]
        if operation in _FUNCTIONS and are_known and not dtype.is_float:
            return _fitted(_FUNCTIONS[operation](*known), value)
        if (loop := program.loops.get(value)) and loop is not self._loop and step is not None:
            # A carried value is known only in the first iteration, and the counter must suit it.
            step = 0 if loop.carried and not self._varies(value) else step
            if operation == "counter" and are_known and self._varies(value):
                return range(*known)[step]
            if operation == "counter" and isinstance(operands[0], int):
                return operands[0] + step % 3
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
    if dtype.kind == "bool":
        return int(number != 0)
    return number % int(dtype.highest + 1) if dtype.kind == "uint" else int(number)
