"""The intermediate representation (IR), in which every pass sees a kernel.

A program means what it does on a single thread, until targets/threads.py makes it one that every
thread of a team runs. Every helper is inlined, and every struct is split into numbers.
The IR is in SSA form, with nested blocks in place of jumps: a `Value` is computed once, by one
statement, and can be used only later in the same block or in the blocks inside it. A value leaves
an `If` or a `Loop` as one of that statement's results.

ops.py lists the operations that an `Instruction` can have, and verify.py checks these rules.
"""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._dtypes import BOOL, DType
from .._source.signature import Parameter
from .._source.work import Work
from .request import InOrder, LaneNote, Place

# The first half of a pointer: the number of the region that it points into, or 0 for null.
REGION = DType("region", "int", "int", np.dtype("int32"), 0, 2**31 - 1)
# The number of a lambda or a function.
CALLABLE = DType("callable", "int", "int", np.dtype("int32"), 0, 2**31 - 1)
# Neighbouring elements of an array, which a GPU loads together.
PACK = DType("pack", "auto", "int", np.dtype("int32"), 0, 0)

# What follows a complex parameter's name, in that of the value for each of its parts.
PARTS = (".real()", ".imag()")

_T = TypeVar("_T")


@dataclass(eq=False, slots=True)
class Value:
    dtype: DType
    # The author's name for it, if it has one.
    name: str = ""
    constant: Any = None


def constant(number: int | float, dtype: DType) -> Value:
    """Equal constants are one object."""
    if not dtype.is_float:
        return _constant(int(number), dtype)
    is_negative_nan = math.isnan(number) and math.copysign(1, number) < 0
    return _constant("-nan" if is_negative_nan else float(number).hex(), dtype)


@functools.cache
def _constant(key: int | str, dtype: DType) -> Value:
    return Value(dtype, constant=float.fromhex(key) if isinstance(key, str) else key)


@dataclass(eq=False, slots=True)
class Variable:
    """It is easier to write code with variables, and `simplify` replaces them with values."""

    dtype: DType
    name: str = ""


class Role(enum.Enum):
    # All but the last are parameters of the kernel. An input is never written.
    INPUT = enum.auto()
    # A forward kernel's const array. It may be a result too, so any store may change it.
    CONST = enum.auto()
    RESULT = enum.auto()
    SCRATCH = enum.auto()
    LOCAL = enum.auto()

    @property
    def is_writable(self) -> bool:
        return self not in (Role.INPUT, Role.CONST)


@dataclass(eq=False, frozen=True)
class Capacity:
    """All the threads' copies of a local array have at most `shared + each * threads` elements."""

    each: Work
    shared: Work


@dataclass(eq=False, slots=True)
class Memory:
    """An array of numbers."""

    name: str
    dtype: DType
    role: Role
    is_optional: bool = False
    # Whether several threads may write one of its elements at the same time.
    is_shared: bool = False
    # A local array starts as zeros, unless its author has marked it MOBULA_UNINITIALIZED.
    is_zeroed: bool = True
    # Whether it is a local array of which each SIMD lane has a copy.
    is_per_lane: bool = False
    # Whether it is a local array in which reverse mode keeps values. Its indices need no checks.
    is_tape: bool = False
    # For a local array that targets/scratch.py is to move into an argument.
    capacity: Capacity | None = None
    # Whether it is a local array that lasts from one launch to the next. See targets/kept.py.
    is_kept: bool = False
    # For a thread's own part of another array, that array. See targets/phases.py.
    adds_to: Memory | None = None
    # Whether it is a local array that all the threads of a CUDA block use.
    is_of_block: bool = False
    # Whether it is the block's dynamic shared memory.
    is_sized_by_launch: bool = False
    # For an output whose signature says so, the value that each element starts with.
    start: Any = None
    # Whether it is an argument whose elements are each two of these numbers.
    is_complex: bool = False

    @property
    def has_private_sums(self) -> bool:
        """Whether each thread adds to a copy of its own, and the copies are summed in the end."""
        return self.is_shared and self.role is Role.RESULT


@dataclass(eq=False, slots=True)
class Region:
    """One C++ object, as a row of slots that each hold a number."""

    number: int
    name: str
    # This is 0 for an argument's array, and for one whose length only the call knows.
    size: int
    # The memory of an array that is the kernel's argument.
    memory: Memory | None = None
    # For a struct, the name of the field in each slot.
    slot_names: tuple[str, ...] = ()
    is_zeroed: bool = True
    is_on_heap: bool = False
    # Whether it is declared `__shared__`.
    is_of_block: bool = False
    # The dtypes that its slots are declared with.
    dtypes: frozenset[DType] = frozenset()

    @property
    def is_dynamic_shared(self) -> bool:
        """Then it has no type, and the launch gives its size in bytes."""
        return self.is_of_block and self.is_on_heap


class Label:
    """Names a Scope, for the jumps that leave it."""


class Message(NamedTuple):
    """The text of a failure or of a LOG."""

    # Each is what stands between the quotes of a C++ string. The instruction's operands go between
    # them, so there is one more of these. There are none if the text is not known.
    pieces: tuple[str, ...] = ()
    is_warning: bool = False
    # Whether the first piece is a format for printf, and the others are empty.
    is_format: bool = False


class Check(NamedTuple):
    """Makes an instruction fail if its result would be a stray index, or undefined in C++."""

    # For an index, what the message calls its array.
    subject: str = ""
    # Whether it must be made even if nothing uses the result.
    is_kept: bool = True


class BlackBox(NamedTuple):
    """A function of numbers that cannot be read, and that a derived kernel calls as it is."""

    name: str
    # Its parameters' types in C++.
    types: tuple[str, ...]
    # Why no gradient can pass through it.
    reason: str


# What an instruction acts on, besides its operands. A string is the reason why a value is unknown.
Target = Memory | Variable | Region | Label | Message | Check | BlackBox | str | None


@dataclass(eq=False, slots=True)
class Instruction:
    # The name of a row of ops.py.
    operation: str
    operands: tuple[Value, ...]
    result: Value | None
    target: Target
    place: Place

    def target_as(self, kind: type[_T]) -> _T:
        if not isinstance(self.target, kind):
            raise TypeError(f"The target of '{self.operation}' is not a {kind.__name__}.")
        return self.target

    @property
    def memory(self) -> Memory:
        return self.target_as(Memory)

    @property
    def message(self) -> Message:
        return self.target_as(Message)


@dataclass(eq=False, slots=True)
class Block:
    statements: list[Statement]
    # What it gives to the results of an If, or to the next iteration of a Loop.
    outputs: list[Value] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class If:
    condition: Value
    then: Block
    otherwise: Block
    results: list[Value] = field(default_factory=list)


class Carried(NamedTuple):
    """A value that one iteration of a loop hands to the next."""

    initial: Value
    current: Value
    result: Value


class LoopKind(enum.Enum):
    """Who may run a loop's iterations.

    Running them in order is always right. Until targets/ maps a loop to a device, its kind is only
    the author's word that they may be divided. A target that divides them must itself take care of
    carried values, of tapes, and of additions that may meet.
    """

    SERIAL = enum.auto()
    # A parfor: the threads divide the iterations among them.
    PARALLEL = enum.auto()
    # A parfor_group: the groups divide them. In a derivative, each effect of an iteration happens
    # once. In a forward kernel, every member runs what stands between the group's calls.
    GROUPS = enum.auto()
    # One of a group's calls: its members divide them. A carried value is a reduction if the
    # operation "sum", "max" or "min" updates it, or if ops.py's "term" marks its operator. In a
    # forward kernel, only the marks count, and "group_sum" and its like are among them.
    MEMBERS = enum.auto()
    # Only targets/lanes makes this. It goes through the SIMD lanes whose bits are set in `stop`.
    LANES = enum.auto()
    # Only targets/warps makes these. Teams of a GPU's threads divide the rows, and each team's
    # threads divide the columns.
    ROWS = enum.auto()
    COLUMNS = enum.auto()
    # The same, but each thread has as many neighbouring columns as a pack does.
    RUNS = enum.auto()


class Estimate(NamedTuple):
    """The work of a parallel loop, and how often it makes updates that may meet in each array."""

    work: Work
    updates: dict[Memory, Work]


class Range(NamedTuple):
    """A counter that takes each value from `start` up to, but not including, `stop`."""

    counter: Value
    start: Value
    stop: Value
    kind: LoopKind = LoopKind.SERIAL
    is_backwards: bool = False
    # targets/sharing.py notes this while the loop still has its author's shape.
    estimate: Estimate | None = None
    # Whether its iterations are CUDA's blocks or threads, whose races are not ours to repair.
    # Even a serial loop may then run them in step.
    is_independent: bool = False


@dataclass(eq=False, slots=True)
class Loop:
    """It runs over a range. Without one, it runs once, and again for as long as `again` is true."""

    body: Block
    place: Place
    range: Range | None = None
    again: Value | None = None
    carried: list[Carried] = field(default_factory=list)

    @property
    def span(self) -> Range:
        """The range, of a loop that is known to have one."""
        if self.range is None:
            raise TypeError("This loop has no range.")
        return self.range

    @property
    def kind(self) -> LoopKind:
        return self.range.kind if self.range else LoopKind.SERIAL

    @property
    def is_parallel(self) -> bool:
        """Whether the whole team of threads shares out the iterations."""
        return self.kind in (LoopKind.PARALLEL, LoopKind.GROUPS, LoopKind.ROWS)


@dataclass(eq=False, slots=True)
class Scope:
    """A jump to its label leads to its end. Only the reader makes these."""

    label: Label
    body: Block


Statement = Instruction | If | Loop | Scope


class Binding(NamedTuple):
    """One parameter of a forward kernel, and what stands for it in the IR."""

    parameter: Parameter
    memory: Memory | None
    # A number itself, a View's lengths, the size of a pointer's array, or the key of a Random.
    numbers: tuple[Value, ...]
    # Whether the author has declared the pointer `__restrict__`.
    is_restricted: bool = False
    # Whether it is declared with 16 bits, and the kernel takes it as float32.
    is_widened: bool = False


@dataclass(frozen=True)
class Program:
    # The kernel's parameters that are numbers.
    numbers: tuple[Value, ...]
    # Those of the numbers that are lengths, and so are never negative.
    lengths: frozenset[Value]
    body: list[Statement]
    # For those of the lengths that are known to be products of others: their factors.
    factors: Mapping[Value, Sequence[Value]] = field(default_factory=dict)
    # Whether one thread must do all the work.
    is_serial: bool = False
    # False if a message or a check of the author's has been left out, as a derivative allows.
    is_whole: bool = True
    # Where it asks about its threads, if its results may also depend on their number.
    depends_on_team: Place | None = None
    # The author's parallel loops that have been made serial.
    in_order: tuple[InOrder, ...] = ()
    # Which loops run in SIMD lanes, and why others do not.
    lane_notes: tuple[LaneNote, ...] = ()
    # Whether a float that is too large for an integer gives the nearest one, as in CUDA.
    saturates: bool = False
    # Whether some loop is parallel only on its author's word.
    has_unproved_accesses: bool = False
    # The names of the results of which it sets every element. Any other must be given as zeros.
    overwritten: tuple[str, ...] = ()
    # How many phases it has, if targets/launches.py has cut it at its barriers.
    phases: Work | None = None
    # If it could not be cut there: where and why.
    one_block: str = ""
    # If it has a version with short indices: what must be below 2**31 for that to run.
    longest: Work | None = None
    # The parameters that a plan must work out: each number's value, and each array's length.
    planned: Mapping[str, Work] = field(default_factory=dict)
    # What each thread runs before the body. See passes/checks.py.
    checks: list[Statement] = field(default_factory=list)
    # A forward kernel's parameters. Those of a derivative follow from what it uses.
    bindings: tuple[Binding, ...] = ()
    # The reader leaves these for passes/addresses.py: every region, and the operands of each
    # expression whose order C++ leaves open.
    regions: Sequence[Region] = ()
    unordered: Sequence[Sequence[Sequence[Statement]]] = ()

    @property
    def is_forward(self) -> bool:
        return bool(self.bindings)

    def rewritten(self, rewrite: Callable[[list[Statement]], list[Statement]]) -> Program:
        """The program after the same change to its body and to its checks."""
        return replace(self, body=rewrite(self.body), checks=rewrite(self.checks))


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


def parameters_of(statement: Statement) -> list[Value]:
    """The values that a loop gives to each iteration of its body."""
    if not isinstance(statement, Loop):
        return []
    counters = [statement.range.counter] if statement.range else []
    return [*counters, *(carried.current for carried in statement.carried)]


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


def choice_of(value: Value, definition: Statement | None) -> Sequence[Value]:
    """The condition and the value on each side, if a select or an If gives this value."""
    if isinstance(definition, If):
        k = definition.results.index(value)
        return definition.condition, definition.then.outputs[k], definition.otherwise.outputs[k]
    is_select = isinstance(definition, Instruction) and definition.operation == "select"
    return operands_of(definition) if definition and is_select else ()


def walk(statements: Iterable[Statement]) -> Iterator[Statement]:
    """Each statement, followed by those inside it."""
    pending = [*statements][::-1]
    while pending:
        yield (statement := pending.pop())
        if not isinstance(statement, Instruction):
            for block in reversed(blocks_of(statement)):
                pending += reversed(block.statements)


def has_parallel_loop(statement: Statement) -> bool:
    """Whether it is one, or has one inside."""
    return any(isinstance(x, Loop) and x.is_parallel for x in walk([statement]))


def definitions_in(statements: Iterable[Statement]) -> dict[Value, Statement]:
    """The statement that gives each value, or to whose body it is given."""
    return {y: x for x in walk(statements) for y in (*results_of(x), *parameters_of(x))}


def instructions(statements: Iterable[Statement], *operations: str) -> list[Instruction]:
    """The instructions at any depth that have one of these operations, or all if none is named."""
    found = [x for x in walk(statements) if isinstance(x, Instruction)]
    return [x for x in found if x.operation in operations] if operations else found


def targets(statements: Iterable[Statement], kind: type[_T], *operations: str) -> dict[_T, None]:
    """The targets of those instructions, which must be of this kind, as an ordered set."""
    return dict.fromkeys(x.target_as(kind) for x in instructions(statements, *operations))


def answered(statements: Iterable[Statement], question: str, answer: bool) -> list[Statement]:
    """New statements, in which this operation's result is a constant."""
    statements, operands = [*statements], (constant(answer, BOOL),)
    asking = instructions(statements, question)
    return replaced(
        statements, {x: [replace(x, operation="cast", operands=operands)] for x in asking}
    )


def replaced(
    statements: Iterable[Statement], replacements: Mapping[Any, Sequence[Statement]]
) -> list[Statement]:
    """New statements over the same values, in which some are replaced, at any depth."""
    result: list[Statement] = []
    for new in (y for x in statements for y in replacements.get(x, [x])):
        blocks = [Block(replaced(x.statements, replacements), x.outputs) for x in blocks_of(new)]
        if isinstance(new, If):
            new = replace(new, then=blocks[0], otherwise=blocks[1])
        elif not isinstance(new, Instruction):
            new = replace(new, body=blocks[0])
        result.append(new)
    return result
