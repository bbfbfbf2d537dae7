"""Writes the IR for C++'s objects, for the addresses that reach them, and for control flow."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from ..._dtypes import BOOL, INT64, DType
from ..building import Builder
from ..ir import (
    CALLABLE,
    REGION,
    Check,
    If,
    Label,
    Loop,
    LoopKind,
    Memory,
    Range,
    Region,
    Scope,
    Statement,
    Value,
    Variable,
    constant,
)
from ..ops import OPS
from ..request import Refusal
from .layouts import Layout
from .tree import Node

# Longer rows of slots are filled by a loop.
_MOST_UNROLLED = 16
_DESCRIPTIONS = {
    "ASM_STMT": "it has inline assembly",
    "CXX_NEW_EXPR": "it allocates memory",
    "GOTO_STMT": "it uses goto",
    "LABEL_STMT": "it uses goto",
    "UNEXPOSED_EXPR": "it has a kind of expression that is not known",
    "CXX_TRY_STMT": "it catches exceptions",
}


class Address(NamedTuple):
    """A slot of some region. It is also the value of a pointer."""

    region: Value
    offset: Value


NULL = Address(constant(0, REGION), constant(0, INT64))
# The value of a number or of a pointer.
Scalar = Any
_Branch = Callable[[], Scalar]


def zero_of(layout: Layout) -> Scalar:
    return NULL if layout.kind == "pointer" else constant(0, layout.slots[0])


class Emitter(Builder):
    def __init__(self, stop: threading.Event) -> None:
        super().__init__()
        self.regions: list[Region] = []
        # The statements of the operands of each expression whose order C++ leaves open.
        self.unordered: list[list[list[Statement]]] = []
        # The statements that fill the global constants. They go at the start of the program.
        self.prologue: list[Statement] = []
        # The kind of the innermost parfor, parfor_group or group's call that is being read.
        self.divided_by: LoopKind | None = None
        # For the region of each argument: whether its pointer is not null.
        self._presence: dict[Value, Value] = {}
        # False once something that a forward kernel would print has been left out.
        self.is_whole = True
        # While a library's code is read: the function in it that the author has called.
        self.library_call = ""
        self._stop = stop
        # A call is inlined as it is read, so the slots that hold callables are followed here.
        self._callable_at: dict[Address, Value] = {}

    # The place in the source.

    def visit(self, node: Node) -> None:
        """Makes a node of the author's the place of the next instructions, and of a refusal."""
        if self._stop.is_set():
            raise KeyboardInterrupt
        if node.is_authors:
            self.place = node.place

    def refuse(self, reason: str) -> NoReturn:
        if self.library_call:
            reason = f"it calls {self.library_call}, which the toolkit cannot follow"
        raise Refusal(self.place, reason)

    def unsupported(self, node: Node) -> NoReturn:
        kind = node.kind.removeprefix("CXX_").lower().replace("_", " ")
        self.refuse(_DESCRIPTIONS.get(node.kind, f"it has a construct that is not known ({kind})"))

    # Objects.

    def argument(self, memory: Memory, size: Value, is_present: Value | None = None) -> Address:
        """Declares an array that the kernel is given. An empty one comes as a null pointer."""
        numbers = self.compute("*", size, constant(2, INT64)) if memory.is_complex else size
        self.emit("declare", numbers, target=memory)
        start = self.new_region(memory.name, 0, memory)
        self._presence[start.region] = is_present or self.compute("is_present", target=memory)
        return start

    def new_region(self, name: str, size: int, memory: Memory | None = None) -> Address:
        self.regions.append(Region(len(self.regions) + 1, name, size, memory))
        return Address(constant(len(self.regions), REGION), constant(0, INT64))

    def allocate(self, layout: Layout, name: str = "") -> Address:
        address = self.new_region(name, layout.size)
        self.regions[-1].slot_names = layout.slot_names
        self.regions[-1].dtypes = frozenset(layout.slots)
        self.emit("allocate", target=self.regions[-1])
        return address

    def allocate_slots(self, count: Value) -> Address:
        """A region whose size only the call may know."""
        address = self.new_region("", 0)
        self.regions[-1].is_on_heap = True
        self.emit("allocate_slots", count, target=self.regions[-1])
        return address

    def temporary(self, value: Scalar, layout: Layout) -> Address:
        address = self.allocate(layout)
        self.store(address, value)
        return address

    def moved(self, address: Address, slots: Value | int) -> Address:
        slots = constant(slots, INT64) if isinstance(slots, int) else slots
        return address._replace(offset=self.compute("+", address.offset, slots))

    def element(self, address: Address, index: Value, layout: Layout) -> Address:
        size = constant(layout.size, INT64)
        return self.moved(address, self.compute("*", self.cast(index, INT64), size))

    def index(self, index: Value, length: Value, subject: str) -> Value:
        """An index that is checked against the length of its axis."""
        return self.compute("index", self.cast(index, INT64), length, target=Check(subject))

    def arithmetic(self, operation: str, *operands: Value) -> Value:
        """The author's own. It is checked wherever C++ leaves its result undefined."""
        kind = operands[0].dtype.kind
        is_division = kind == "uint" and operation in ("/", "%")
        is_checked = is_division or (kind == "int" and OPS[operation].check)
        return self.compute(operation, *operands, target=Check() if is_checked else None)

    def seen_from(self, region: Value, address: Address) -> Address:
        """The address as an offset into another region, since a kernel's arrays may overlap."""
        distance = self.compute("-", self._start_of(address.region), self._start_of(region))
        is_same = self.compute("==", address.region, region)
        distance = self.compute("select", is_same, constant(0, INT64), distance)
        return Address(region, self.compute("+", address.offset, distance))

    def _start_of(self, number: Value) -> Value:
        """Null is 0. The local objects get negative starts, which are far apart."""
        start = self.compute("*", self.cast(number, INT64), constant(-(2**32), INT64))
        for region in self.regions:
            if region.memory:
                is_this = self.compute("==", number, constant(region.number, REGION))
                own = self.compute("address", target=region.memory)
                start = self.compute("select", is_this, own, start)
        return start

    def load(self, address: Address, layout: Layout) -> Scalar:
        if layout.kind == "number":
            return self.load_slot(address, layout.slots[0])
        return self.load_pointer(address)

    def load_pointer(self, address: Address) -> Address:
        region = self.load_slot(address, REGION)
        return Address(region, self.load_slot(self.moved(address, 1), INT64))

    def load_slot(self, address: Address, dtype: DType) -> Value:
        if dtype is CALLABLE:
            known = self._callable_at.get(address)
            return known or self.refuse("a function or lambda is chosen at run time")
        return self.emit("load_at", *address, dtype=dtype)  # type: ignore[no-any-return]

    def store(self, address: Address, value: Scalar) -> None:
        if isinstance(value, Address):
            self.store(address, value.region)
            self.store(self.moved(address, 1), value.offset)
        elif value.dtype is not CALLABLE:
            self.emit("store_at", *address, value)
        else:
            is_known = all(part.constant is not None for part in (*address, value))
            if not is_known or self._callable_at.setdefault(address, value) is not value:
                self.refuse("a function or lambda is chosen at run time")

    def copy_object(self, target: Address, source: Address, layout: Layout) -> None:
        if layout.has_own_copying:
            self.refuse("it copies a struct that has its own copy constructor or assignment")
        self._copy_slots(target, source, layout)

    def swap(self, first: Address, second: Address, layout: Layout) -> None:
        """Vectors only exchange their pointers."""
        spare = self.allocate(layout)
        copy = self._copy_slots if layout.is_vector else self.copy_object
        for target, source in ((spare, first), (first, second), (second, spare)):
            copy(target, source, layout)

    def fill(self, first: Address, count: Value, value: Address, item: Layout) -> None:
        for k in self._each_of(count):
            self.copy_object(self.element(first, k, item), value, item)

    def copy_items(
        self,
        target: Address,
        source: Address,
        count: Value,
        item: Layout,
        is_backwards: bool = False,
    ) -> None:
        last = self.compute("-", count, constant(1, INT64))
        for counter in self._each_of(count):
            k = self.compute("-", last, counter) if is_backwards else counter
            self.copy_object(self.element(target, k, item), self.element(source, k, item), item)

    def _copy_slots(self, target: Address, source: Address, layout: Layout) -> None:
        for offset, dtype in self._each_slot(layout.slots):
            value = self.load_slot(self.moved(source, offset), dtype)
            self.store(self.moved(target, offset), value)

    def clear(self, address: Address, slots: Sequence[DType]) -> None:
        for offset, dtype in self._each_slot(slots):
            if dtype is not CALLABLE:
                self.store(self.moved(address, offset), constant(0, dtype))

    def _each_slot(self, slots: Sequence[DType]) -> Iterator[tuple[Value, DType]]:
        if len(set(slots)) > 1:
            return ((constant(k, INT64), dtype) for k, dtype in enumerate(slots))
        return ((k, slots[0]) for k in self._each_of(constant(len(slots), INT64)))

    def _each_of(self, count: Value) -> Iterator[Value]:
        """Whatever the caller writes for one item is done for each number below the count."""
        if count.constant is not None and count.constant <= _MOST_UNROLLED:
            yield from (constant(k, count.dtype) for k in range(count.constant))
        else:
            with self.counted(count) as counter:
                yield counter

    # Control flow.

    def truth(self, value: Scalar) -> Value:
        if isinstance(value, Address):
            result = self.compute("!=", value.region, NULL.region)
            for region, is_present in self._presence.items():
                is_this = self.compute("==", value.region, region)
                result = self.compute("select", is_this, is_present, result)
            return result
        return self.cast(value, BOOL)

    def either(self, condition: Value, first: _Branch, second: _Branch) -> Scalar:
        """Runs one of two functions. Each returns a scalar, or both return None."""
        if condition.constant is not None:
            return first() if condition.constant else second()
        variables: list[Variable] = []
        with self.block() as then:
            self._keep(first(), variables)
        with self.block() as otherwise:
            self._keep(second(), variables)
        return self._result_of(If(condition, then, otherwise), variables)

    def first_of(
        self, arms: Sequence[tuple[Callable[[], Value], _Branch]], last: _Branch
    ) -> Scalar:
        """Like `either`, for a chain of conditions. The IR is flat, however long the chain is."""
        if len(arms) == 1:
            return self.either(arms[0][0](), arms[0][1], last)
        # Each condition is lowered only when the arm before it has been.
        tested = ((test(), run) for test, run in (*arms, (lambda: constant(True, BOOL), last)))
        possible = (arm for arm in tested if arm[0].constant != 0)
        condition, run = next(possible)
        if condition.constant:
            return run()
        label, variables = Label(), list[Variable]()
        with self.block() as body:
            while not condition.constant:
                with self.only_if(condition):
                    self._keep(run(), variables)
                    self.emit("jump", target=label)
                condition, run = next(possible)
            self._keep(run(), variables)
        return self._result_of(Scope(label, body), variables)

    def _keep(self, value: Scalar, variables: list[Variable]) -> None:
        """Writes a branch's result to the variables, which the first branch makes."""
        parts = value if isinstance(value, Address) else [value] if value else []
        variables[:] = variables or [Variable(part.dtype) for part in parts]
        for variable, part in zip(variables, parts, strict=False):
            self.write(variable, part)

    def _result_of(self, statement: Statement, variables: Sequence[Variable]) -> Scalar:
        """Adds a statement whose branches have kept their results in these variables."""
        for variable in variables:
            self.write(variable, constant(0, variable.dtype))
        self.statements.append(statement)
        results = [*map(self.read, variables)]
        return Address(*results) if len(results) == 2 else results[0] if results else None

    @contextlib.contextmanager
    def counted(self, stop: Value, kind: LoopKind = LoopKind.SERIAL) -> Iterator[Value]:
        """A loop from 0 up to `stop`. Gives its counter."""
        span = Range(Value(stop.dtype), constant(0, stop.dtype), stop, kind)
        place = self.place
        with self.block() as body:
            yield span.counter
        self.statements.append(Loop(body, place, span))

    @contextlib.contextmanager
    def divided(self, stop: Value, kind: LoopKind) -> Iterator[Value]:
        """Like `counted`. The loop is serial if an outer one is using those who would divide it."""
        outer = self.divided_by
        is_free = outer is (LoopKind.GROUPS if kind is LoopKind.MEMBERS else None)
        self.divided_by = kind if is_free else LoopKind.SERIAL
        with self.counted(stop, self.divided_by) as counter:
            yield counter
        self.divided_by = outer

    @contextlib.contextmanager
    def scope(self) -> Iterator[Label]:
        """Gives a label. A jump to it leads to the end of what is written inside."""
        label = Label()
        with self.block() as body:
            yield label
        self.statements.append(Scope(label, body))

    def in_any_order(self, operands: Sequence[Callable[[], Any]]) -> list[Any]:
        """Evaluates operands whose order C++ leaves open. A later pass checks that this is safe."""
        results, parts = [], []
        for operand in operands:
            start = len(self.statements)
            results.append(operand())
            parts.append(self.statements[start:])
        if sum(map(bool, parts)) > 1:
            self.unordered.append(parts)
        return results
