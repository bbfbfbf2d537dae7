"""The form in which every pass sees a kernel: values, steps, `If` and `Loop`.

A program is what one thread runs. Every helper is inlined, and every struct is split into numbers.
A `Value` is computed once, by one statement, and can be used only later in the same block or in the
blocks inside it. A value leaves an `If` or a `Loop` as one of that statement's results.

An `Instruction` has an operation, which is one of these, or a pure function such as "+" or "exp":

    load(index), store(index, value), add(index, value), atomic_add(index, value)
                        access an element of the target, which is a Memory
    take(index)         loads an element and sets it to zero
    declare(size)       begins a memory's life. A local memory starts as zeros
    is_present()        says whether an optional array was given
    mark(), undo(mark)  note a memory's state, and take back every later write
    push(value), pop()  use the target, which is a Tape
    barrier()           waits for all threads
    fail()              ends the kernel with an error, as a CHECK does
    read(), write(value)
                        use the target, which is a Variable. It is easier to write code with
                        variables, and `simplify` replaces them with values
    unknown(...)        a value that cannot be worked out. The target is the reason

Only what comes straight from reading/ has the rest, which jumps.py and addresses.py remove:

    jump()              leaves the Scope whose label is the target
    allocate()          begins the life of the target, which is a Region
    load_at(region, offset), and likewise store_at, add_at and atomic_add_at
                        access memory through a pointer
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .._dtypes import DType
from .request import Place

# The first half of a pointer: the number of the region that it points into, or 0 for null.
REGION = DType("region", "int", "int", np.dtype("int32"), 0, 2**31 - 1)
# The number of a lambda or a function.
CALLABLE = DType("callable", "int", "int", np.dtype("int32"), 0, 2**31 - 1)

READS = ("load", "take")
WRITES = ("store", "add", "atomic_add", "take")


@dataclass(eq=False, slots=True)
class Value:
    dtype: DType
    # The author's name for it, if it has one.
    name: str = ""
    constant: Any = None


def constant(number: int | float, dtype: DType) -> Value:
    """Equal constants are one object."""
    return _constant(float(number).hex() if dtype.is_float else int(number), dtype)


@functools.cache
def _constant(key: int | str, dtype: DType) -> Value:
    return Value(dtype, constant=float.fromhex(key) if isinstance(key, str) else key)


@dataclass(eq=False, slots=True)
class Variable:
    dtype: DType
    name: str = ""


@dataclass(eq=False, slots=True)
class Tape:
    """A stack, which holds one value for each pass of a loop until that loop is reversed."""

    dtype: DType
    name: str


class Role(enum.Enum):
    # The first three are parameters of the kernel. An input is never written.
    INPUT = enum.auto()
    RESULT = enum.auto()
    SCRATCH = enum.auto()
    LOCAL = enum.auto()


@dataclass(eq=False, slots=True)
class Memory:
    """An array of numbers."""

    name: str
    dtype: DType
    role: Role
    is_optional: bool = False
    # Whether several threads may write one of its elements at the same time.
    is_shared: bool = False


@dataclass(eq=False, slots=True)
class Region:
    """One C++ object, as a row of slots that each hold a number."""

    number: int
    name: str
    size: int
    # The memory of an array that is the kernel's argument.
    memory: Memory | None = None
    # For a struct, the name of the field in each slot.
    slot_names: tuple[str, ...] = ()


@dataclass(eq=False, slots=True)
class Instruction:
    operation: str
    operands: tuple[Value, ...]
    result: Value | None
    target: Any
    place: Place


@dataclass(eq=False, slots=True)
class Block:
    statements: list[Statement]
    # What it gives to the results of an If, or to the next pass of a Loop.
    outputs: list[Value] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class If:
    condition: Value
    then: Block
    otherwise: Block
    results: list[Value] = field(default_factory=list)


class Carried(NamedTuple):
    """A value that one pass of a loop hands to the next."""

    initial: Value
    current: Value
    result: Value


class Range(NamedTuple):
    """A counter that takes each value from `start` up to, but not including, `stop`."""

    counter: Value
    start: Value
    stop: Value
    # Whether the threads divide these values among them.
    is_parallel: bool = False
    is_backwards: bool = False
    # Whether several passes may run at once, in the lanes of a vector.
    is_independent: bool = False


@dataclass(eq=False, slots=True)
class Loop:
    """It runs over a range. Without one, it runs once, and again for as long as `again` is true."""

    body: Block
    place: Place
    range: Range | None = None
    again: Value | None = None
    carried: list[Carried] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Scope:
    label: object
    body: Block


Statement = Instruction | If | Loop | Scope


@dataclass(frozen=True)
class Program:
    # The kernel's numbers. The first is the most threads.
    numbers: tuple[Value, ...]
    # Those of the numbers that are lengths, and so are never negative.
    lengths: frozenset[Value]
    body: list[Statement]
    # Whether one thread must do all the work.
    is_serial: bool = False
    # Where the results may begin to depend on the number of threads. See passes/teams.py.
    depends_on_team: Place | None = None
    # The names of the results of which it sets every element. Any other must be given as zeros.
    overwritten: tuple[str, ...] = ()
    # What each thread runs before the body. See passes/checks.py.
    checks: list[Statement] = field(default_factory=list)


def blocks_of(statement: Statement) -> tuple[Block, ...]:
    if isinstance(statement, Instruction):
        return ()
    return (statement.then, statement.otherwise) if isinstance(statement, If) else (statement.body,)


def results_of(statement: Statement) -> list[Value]:
    if isinstance(statement, Instruction):
        return [statement.result] if statement.result else []
    if isinstance(statement, Loop):
        return [carried.result for carried in statement.carried]
    return statement.results if isinstance(statement, If) else []


def operands_of(statement: Statement) -> list[Value]:
    """The values that the statement itself uses, apart from the statements inside it."""
    if isinstance(statement, Instruction):
        return [*statement.operands]
    used = [value for block in blocks_of(statement) for value in block.outputs]
    if isinstance(statement, If):
        used.append(statement.condition)
    elif isinstance(statement, Loop):
        used += [carried.initial for carried in statement.carried]
        used += [statement.range.start, statement.range.stop] if statement.range else []
        used += [statement.again] if statement.again else []
    return used


def walk(statements: Iterable[Statement]) -> Iterator[Statement]:
    """Each statement, followed by those inside it."""
    pending = [*statements][::-1]
    while pending:
        yield (statement := pending.pop())
        if not isinstance(statement, Instruction):
            for block in reversed(blocks_of(statement)):
                pending += reversed(block.statements)


def steps(statements: Iterable[Statement], *operations: str) -> list[Instruction]:
    """The steps at any depth that have one of these operations, or all if none is named."""
    found = [step for step in walk(statements) if isinstance(step, Instruction)]
    return [step for step in found if step.operation in operations] if operations else found


def targets(statements: Iterable[Statement], *operations: str) -> dict[Any, None]:
    """The targets of those steps, as an ordered set."""
    return dict.fromkeys(step.target for step in steps(statements, *operations))
