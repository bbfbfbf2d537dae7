"""Reads a whole kernel: it makes the objects for the arguments, and then inlines the body."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TypeVar

from ..._dtypes import DTYPES, INT32, INT64, UINT64
from ..._source.signature import CUDA_NAMESPACE
from ..._workers import map_on_threads
from ..ir import PARTS, Memory, Program, Role, Value, constant
from ..request import (
    ENTRY,
    OPENMP_DIRECTIVE,
    Argument,
    Device,
    ForwardSubject,
    Length,
    Subject,
)
from . import expressions, initialisers, statements
from .context import Callables, CallStack, Frame
from .emitter import Address, Emitter
from .inlining import inline
from .layouts import Layout, Layouts
from .parameters import bind
from .tree import Node, Tree, Type

_T = TypeVar("_T")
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


def read_kernel(tree: Tree, subject: Subject | ForwardSubject, position: int = 0) -> Program:
    """`position` is that of the kernel among the ones that the unit names."""
    return on_own_thread(lambda stop: _read(tree, subject, position, stop))


def on_own_thread(read: Callable[[threading.Event], _T]) -> _T:
    """On the main thread, Ctrl-C could be lost in a callback from libclang, along with a part of
    the kernel. No other thread gets signals, so an event tells the reader to stop instead.
    """
    stop = threading.Event()
    return map_on_threads(read, [stop], 1, stop)[0]


def find_kernel(tree: Tree, position: int) -> tuple[Node, Node]:
    """The entry that names a kernel's specialisation, and that specialisation."""
    # Only what templates have instantiated can come after the entries.
    nodes = (node for declaration in reversed(tree.root.children) for node in declaration.walk())
    entry = next(node for node in nodes if node.name == f"{ENTRY}{position}")
    return entry, next(
        node.referenced
        for node in entry.walk()
        if node.kind == "DECL_REF_EXPR" and node.referenced.kind == "FUNCTION_DECL"
    )


def _read(
    tree: Tree, subject: Subject | ForwardSubject, position: int, stop: threading.Event
) -> Program:
    entry, kernel = find_kernel(tree, position)
    reader = _Reader(tree, entry, subject, stop)
    reader.ir.visit(kernel.definition or kernel)
    kinds = kernel.type.argument_types()
    layouts = [reader.layout.without_reference(kind.get_canonical()) for kind in kinds]
    if isinstance(subject, ForwardSubject):
        program, arguments = bind(reader, subject, layouts, kernel.definition or kernel)
    else:
        program, arguments = _bind_signature(reader.ir, subject, layouts)
    ir, start = reader.ir, len(reader.ir.statements)
    inline(reader, kernel, None, arguments)
    ir.statements[start:start] = ir.prologue
    return replace(
        program,
        body=ir.statements,
        regions=ir.regions,
        unordered=ir.unordered,
        is_whole=ir.is_whole,
    )


def template_types(entry: Node) -> list[Type]:
    """Beside each entry, templates/chosen_kernels.cpp.j2 has an alias for each of these."""
    return [x.type for x in entry.parent.children if x.kind == "TYPE_ALIAS_DECL"]


class _Reader:
    """Joins the parts. context.py has this interface."""

    statement = statements.statement
    value = expressions.value
    address = expressions.address
    discard = expressions.discard
    initialise = initialisers.initialise

    def __init__(
        self,
        tree: Tree,
        entry: Node,
        subject: Subject | ForwardSubject,
        stop: threading.Event,
    ) -> None:
        self.ir = Emitter(stop)
        self.is_cuda = CUDA_NAMESPACE in entry.path
        # A `__global__` function computes in 16 bits, if its author has written that.
        widened = [] if self.is_cuda else template_types(entry)
        self.layout = Layouts(tree.root, self.ir.refuse, widened)
        self.frame = Frame()
        self.stack = CallStack(self.ir, OPENMP_DIRECTIVE.encode() in tree.text)
        self.callables = Callables(self.ir)
        self.globals: dict[Node | None, Address] = {}
        self.is_forward = isinstance(subject, ForwardSubject) and subject.is_exact
        self.may_call_source = isinstance(subject, Subject) and not self.is_cuda
        is_for_gpu = isinstance(subject, ForwardSubject) and subject.device is Device.GPU
        self.refuses_volatile = self.is_forward and (is_for_gpu or not self.is_cuda)
        self.pointed_to: Node | None = None


def _bind_signature(
    ir: Emitter, subject: Subject, layouts: list[Layout]
) -> tuple[Program, list[Address]]:
    """As `bind`, for a kernel whose signature gives the role and the lengths of each array."""
    named = {x.name: Value(x.dtype, x.name) for x in subject.arguments if x.axes is None}
    for argument, layout in zip(subject.arguments, layouts, strict=False):
        if layout.is_widened:
            named[argument.name] = Value(layout.slots[0], argument.name)
    # A complex parameter has a value for each part.
    for x in (x for x in subject.arguments if x.axes is None and x.dtype.is_complex):
        del named[x.name]
        named |= {x.name + part: Value(x.dtype.part, x.name + part) for part in PARTS}
    for name in _KEYWORDS.intersection(named):
        ir.refuse(f"the signature has a length called '{name}', which is a keyword in C++")
    known = named | {name: constant(length, INT64) for name, length in subject.constants}
    arguments = [
        _argument(ir, *pair, known) for pair in zip(subject.arguments, layouts, strict=False)
    ]
    lengths = frozenset(x for name, x in named.items() if name in subject.lengths)
    products = {known[name]: _factors(x, known, lengths) for name, x in subject.definitions}
    factors = {x: y for x, y in products.items() if x in lengths and y}
    return Program((*named.values(),), lengths, [], factors), arguments


def _factors(length: Length, known: dict[str, Value], lengths: Collection[Value]) -> list[Value]:
    """There are none unless it is a product of lengths."""
    if isinstance(length, tuple):
        parts = [_factors(x, known, lengths) for x in length[1:]]
        return [y for x in parts for y in x] if length[0] == "*" and all(parts) else []
    value = known[length] if isinstance(length, str) else constant(length, INT64)
    return [value] if value in lengths or (value.constant or 0) > 0 else []


def _argument(ir: Emitter, argument: Argument, layout: Layout, known: dict[str, Value]) -> Address:
    """`known` has the value of each of the kernel's numbers and of the signature's lengths."""
    address = ir.allocate(layout, argument.name)
    if argument.axes is None:
        for k, part in enumerate(PARTS if argument.dtype.is_complex else [""]):
            ir.store(ir.moved(address, k), known[argument.name + part])
        return address
    lengths = [_length(ir, length, known) for length in argument.axes]
    size, is_optional = ir.product(lengths), argument.kind == "optional"
    memory = Memory(argument.name, argument.dtype.part, _ROLES[argument.kind], is_optional)
    memory.start, memory.is_complex = argument.start, argument.dtype.is_complex
    start = ir.argument(memory, size, None if is_optional else ir.truth(size))
    if layout.is_struct_named("mobula_ops", "Random"):
        ir.store(address, _seed_at(ir, start))
        return address
    ir.store(address, start)
    for axis, length in enumerate(lengths if layout.is_view else ()):
        ir.store(ir.moved(address, 2 + axis), length)
    return address


def _seed_at(ir: Emitter, start: Address) -> Value:
    """A Random holds only its key, and an operator passes that as two halves."""
    halves = (ir.load_slot(ir.moved(start, k), INT32) for k in (0, 1))
    low, high = (ir.cast(ir.cast(half, DTYPES["uint32"]), UINT64) for half in halves)
    return ir.compute("|", ir.compute("<<", high, constant(32, UINT64)), low)


def _length(ir: Emitter, length: Length, known: dict[str, Value]) -> Value:
    if isinstance(length, str):
        return ir.cast(known[length], INT64)
    if isinstance(length, int):
        return constant(length, INT64)
    operation, *operands = length
    values = [_length(ir, operand, known) for operand in operands]
    if operation not in ("//", "%"):
        return ir.compute(operation, *values)
    # A signature follows Python, which rounds a quotient down.
    a, b = values
    rest = ir.compute("%", ir.compute("+", ir.compute("%", a, b), b), b)
    return rest if operation == "%" else ir.compute("/", ir.compute("-", a, rest), b)
