"""The state that the reader's parts share, and the interface through which they recurse."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from ..ir import CALLABLE, Label, Value, Variable, constant
from ..request import OPENMP_DIRECTIVE, Refusal
from .emitter import Address, Emitter, Scalar
from .layouts import Layout, Layouts
from .tree import Node

_MOST_CALLS = 20_000
_DEEPEST_CALL = 40


class Reader(Protocol):
    """C++'s grammar is recursive, so a part lowers the nodes inside its own with these methods."""

    ir: Emitter
    layout: Layouts
    frame: Frame
    stack: CallStack
    callables: Callables
    # The object for each constant that is declared outside the kernel, and each shared variable.
    globals: dict[Node | None, Address]
    # Whether it reads what one thread of a `__global__` function does.
    is_cuda: bool
    # Whether what is printed would lose what `volatile` asks for. A CPU runs a block in step.
    refuses_volatile: bool
    # Whether the kernel itself will be printed. A derivative needs only its values, so there the
    # reader leaves out such things as LOG.
    is_forward: bool
    # Whether what is printed may call a function of the author's source as it is.
    may_call_source: bool
    # The operand of the latest `&`. It is not an access, and may lie past the end of its array.
    pointed_to: Node | None

    def statement(self, node: Node, /) -> None: ...

    def value(self, node: Node, /) -> Scalar: ...

    def address(self, node: Node, /) -> Address: ...

    def discard(self, node: Node, /) -> None: ...

    def initialise(self, target: Address, layout: Layout, node: Node, /) -> None: ...


@dataclass
class Frame:
    """What the names in the function that is being inlined stand for."""

    variables: dict[Node, Address] = field(default_factory=dict)
    this: Address | None = None
    # Where `return` puts the result, and the result's layout.
    result: tuple[Address, Layout] | None = None
    # The labels for `return`, `break` and `continue`.
    labels: dict[str, Label] = field(default_factory=dict)
    # Whether it is that of a `__global__` function, whose `return` ends a thread.
    is_global: bool = False


class Call(NamedTuple):
    node: Node
    function: Node
    this: Address | None
    arguments: Sequence[Node]
    # Whether the caller needs the object that the call returns, and not only its value.
    wants_address: bool


class Returned(NamedTuple):
    """The result of a call."""

    value: Scalar = None
    # Whether the value is the address of the result, as it is for a struct or a reference.
    is_address: bool = False


@contextlib.contextmanager
def in_frame(reader: Reader, frame: Frame) -> Iterator[None]:
    outer, reader.frame = reader.frame, frame
    try:
        yield
    finally:
        reader.frame = outer


@contextlib.contextmanager
def jump_target(reader: Reader, jump: str) -> Iterator[None]:
    """Makes `return`, `break` or `continue` lead to the end of what is written inside."""
    outer = reader.frame.labels
    with reader.ir.scope() as label:
        reader.frame.labels = outer | {jump: label}
        yield
    reader.frame.labels = outer


class CallStack:
    """The functions that are being inlined. It refuses one that cannot be."""

    def __init__(self, ir: Emitter, has_directives: bool) -> None:
        self._ir = ir
        # Whether the source has any OpenMP directive, for which each function must be searched.
        self._has_directives = has_directives
        self._active: list[Node] = []
        self._calls = 0
        # For a function whose calls of itself wait: how many do, and an array for each argument.
        self.waiting_calls: dict[Node, tuple[Variable, list[Address]]] = {}

    @contextlib.contextmanager
    def deferring(self, function: Node, count: Variable, lists: list[Address]) -> Iterator[None]:
        self.waiting_calls[function] = count, lists
        try:
            yield
        finally:
            del self.waiting_calls[function]

    @contextlib.contextmanager
    def entering(self, definition: Node) -> Iterator[None]:
        ir, caller, library_call = self._ir, self._ir.place, self._ir.library_call
        if place := self._has_directives and definition.place_of_comment(OPENMP_DIRECTIVE):
            raise Refusal(place, "it shares out work with OpenMP, and not with parfor")
        if definition in self._active:
            ir.refuse(f"{definition.name} calls itself")
        self._calls += 1
        if self._calls > _MOST_CALLS or len(self._active) > _DEEPEST_CALL:
            ir.refuse("it makes too many calls to inline them all")
        self._active.append(definition)
        is_standard = not definition.is_authors and definition.path[:1] == ("std",)
        if is_standard or definition.is_authors:
            owners = (x for x in definition.path if not x.startswith("_"))
            name = "::".join([*owners, definition.name])
            ir.library_call = (library_call or name) if is_standard else ""
        try:
            yield
        finally:
            self._active.pop()
            ir.library_call = library_call
        ir.place = caller


class Callables:
    """Numbers each function and lambda, so that it can be stored and passed like any value."""

    def __init__(self, ir: Emitter) -> None:
        self._ir = ir
        self._numbered: list[tuple[Node, Frame | None]] = []

    def number_of(self, function: Node, captured: Frame | None = None) -> Value:
        if captured or (function, None) not in self._numbered:
            self._numbered.append((function, captured))
            return constant(len(self._numbered), CALLABLE)
        return constant(self._numbered.index((function, None)) + 1, CALLABLE)

    def __getitem__(self, number: Value) -> tuple[Node, Frame | None]:
        """The declaration, and for a lambda the frame that it captured."""
        if not number.constant:
            self._ir.refuse("a function or lambda is chosen at run time")
        return self._numbered[int(number.constant) - 1]
