"""Reads a whole kernel: it makes the objects for the arguments, and then inlines the body."""

from __future__ import annotations

import threading

from ..._dtypes import BOOL, DTYPES, INT32, INT64, UINT64
from ..._workers import map_on_threads
from ..ir import Memory, Program, Region, Role, Statement, Value, constant
from ..request import (
    ENTRY,
    MOST_THREADS,
    OPENMP_DIRECTIVE,
    Argument,
    Length,
    Subject,
    TranslationUnit,
)
from .layouts import Layout
from .library import Library
from .objects import NULL, Address
from .tree import Node, parse

_ROLES = {
    "input": Role.INPUT,
    "optional": Role.INPUT,
    "output": Role.RESULT,
    "scratch": Role.SCRATCH,
}
# The keywords of C++ that someone may well choose for a length.
_KEYWORDS = {
    *("auto", "bool", "case", "char", "class", "const", "default", "delete", "do", "double"),
    *("float", "int", "long", "new", "private", "public", "register", "short", "signed", "static"),
    *("switch", "template", "this", "union", "unsigned", "virtual", "void"),
}

# The program, its regions, and the operands whose order C++ leaves open.
_Reading = tuple[Program, list[Region], list[list[list[Statement]]]]


def read_kernel(unit: TranslationUnit, subject: Subject) -> _Reading:
    # On the main thread, Ctrl-C could be lost in a callback from libclang, along with a part of the
    # kernel. No other thread gets signals, so the reader is told to stop instead.
    stop = threading.Event()
    return map_on_threads(lambda job: _read(job, subject, stop), [unit], 1, stop)[0]


def _read(unit: TranslationUnit, subject: Subject, stop: threading.Event) -> _Reading:
    root = parse(unit)
    # Only what templates have instantiated can come after the entry.
    nodes = (node for declaration in reversed(root.children) for node in declaration.walk())
    entry = next(node for node in nodes if node.name == ENTRY)
    kernel = next(
        node.referenced
        for node in entry.walk()
        if node.kind == "DECL_REF_EXPR" and node.referenced.kind == "FUNCTION_DECL"
    )
    reader = _KernelReader(root, subject, OPENMP_DIRECTIVE.encode() in unit.text, stop)
    return reader.program(kernel), reader.regions, reader.unordered


class _KernelReader(Library):
    def __init__(
        self, root: Node, subject: Subject, has_directives: bool, stop: threading.Event
    ) -> None:
        super().__init__(root)
        self._subject, self._has_directives, self._stop = subject, has_directives, stop
        self._numbers = {
            x.name: Value(x.dtype, x.name) for x in subject.arguments if x.axes is None
        }

    def visit(self, node: Node) -> None:
        if self._stop.is_set():
            raise KeyboardInterrupt
        super().visit(node)

    def program(self, kernel: Node) -> Program:
        subject, first = self._subject, self._subject.arguments[0]
        self.visit(kernel.definition or kernel)
        for name in _KEYWORDS.intersection(self._numbers):
            self.refuse(f"the signature has a length called '{name}', which is a keyword in C++")
        types = [self.layout(kind.get_canonical()) for kind in kernel.type.argument_types()]
        arguments = [*map(self._argument, subject.arguments, types)]
        start = len(self.statements)
        self.inline(kernel, None, arguments)
        self.statements[start:start] = self.prologue
        numbers = [*self._numbers.values()]
        if first.axes is not None or not subject.is_kernel:
            numbers.insert(0, Value(INT64, MOST_THREADS))
        lengths = frozenset(x for name, x in self._numbers.items() if name in subject.lengths)
        return Program(tuple(numbers), lengths, self.statements)

    def _argument(self, argument: Argument, layout: Layout) -> Address:
        layout = self.layout(layout.element) if layout.kind == "reference" else layout
        address = self.allocate(layout, argument.name)
        if argument.axes is None:
            self.store(address, self._numbers[argument.name])
            return address
        lengths = [*map(self._length, argument.axes)]
        size, is_optional = self.product(lengths), argument.kind == "optional"
        memory = Memory(argument.name, argument.dtype, _ROLES[argument.kind], is_optional)
        self.emit("declare", size, target=memory)
        start = self.new_region(argument.name, 0, memory)
        if layout.is_struct_named("mobula_ops", "Random"):
            self.store(address, self._seed_at(start))
            return address
        if is_optional:
            exists = self.emit("is_present", dtype=BOOL, target=memory)
        else:  # An empty array arrives as a null pointer too.
            exists = self.truth(size)
        region = self.compute("select", exists, start.region, NULL.region)
        self.store(address, start._replace(region=region))
        for axis, length in enumerate(lengths if layout.is_view else ()):
            self.store(self.moved(address, 2 + axis), length)
        return address

    def _seed_at(self, start: Address) -> Value:
        """A Random holds only its key, and an operator passes that as two halves."""
        halves = (self.load_slot(self.moved(start, k), INT32) for k in (0, 1))
        low, high = (self.cast(self.cast(half, DTYPES["uint32"]), UINT64) for half in halves)
        return self.compute("|", self.compute("<<", high, constant(32, UINT64)), low)

    def _length(self, length: Length) -> Value:
        if isinstance(length, str):
            length = dict(self._subject.constants).get(length, length)
        if isinstance(length, str):
            return self.cast(self._numbers[length], INT64)
        if isinstance(length, int):
            return constant(length, INT64)
        operation, *operands = length
        values = [*map(self._length, operands)]
        if operation not in ("//", "%"):
            return self.compute(operation, *values)
        # A signature follows Python, which rounds a quotient down.
        a, b = values
        rest = self.compute("%", self.compute("+", self.compute("%", a, b), b), b)
        return rest if operation == "%" else self.compute("/", self.compute("-", a, rest), b)
