"""Lowers an operand to what its user needs, such as a truth, another type or an object."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..._dtypes import BOOL
from .. import folding
from ..ir import CALLABLE, Value
from . import bits
from .context import Reader
from .emitter import NULL, Address, Scalar
from .layouts import Layout
from .syntax import EXPLICIT_CASTS, FUNCTIONS, casts_to_reference, is_failure
from .tree import Node


def is_lvalue(reader: Reader, node: Node) -> bool:
    """True for the kinds of expression that always name an object."""
    kind = node.kind
    if kind == "DECL_REF_EXPR":
        return not (node.referenced.kind in FUNCTIONS or is_constant(reader, node))
    if kind == "UNARY_OPERATOR":
        is_function = (
            reader.layout(node.type).slots == (CALLABLE,)
            and reader.layout(node.operands[0].type).kind == "number"
        )
        return node.operator in ("++", "--") or (node.operator == "*" and not is_function)
    if kind == "BINARY_OPERATOR":
        return node.operator == "="
    return kind in ("MEMBER_REF_EXPR", "ARRAY_SUBSCRIPT_EXPR", "COMPOUND_ASSIGNMENT_OPERATOR")


def is_constant(reader: Reader, name: Node) -> bool:
    """Whether a name stands for a number that the compiler knows."""
    declaration = name.referenced
    if declaration in reader.frame.variables or declaration.kind in FUNCTIONS:
        return False
    return reader.layout(name.type).kind == "number" and name.number is not None


def unwrapped(reader: Reader, node: Node) -> Node | None:
    """The operand of a cast or of parentheses, or None for a constant such as `T()`."""
    if node.kind == "UNEXPOSED_EXPR" and [x.span for x in node.operands] != [node.span]:
        return reader.ir.unsupported(node) if node.operands and node.number is None else None
    return node.operands[-1]


def condition(reader: Reader, node: Node) -> Value:
    return reader.ir.truth(reader.value(node))


def values(reader: Reader, nodes: Sequence[Node]) -> list[Scalar]:
    """The values of operands whose order C++ leaves open."""
    return reader.ir.in_any_order([functools.partial(reader.value, x) for x in nodes])


def converted(reader: Reader, node: Node, layout: Layout) -> Scalar:
    """The expression's value, in another scalar type."""
    if node.type.kind.name == "LONGDOUBLE" and node.bare.kind == "FLOATING_LITERAL":
        # g++ writes DBL_EPSILON and its like as a cast of a `long double`.
        return folding.converted(node.bare.number, layout.slots[0])
    if layout.kind == "pointer":
        node = bits.before_casts(node)
    ir, own = reader.ir, reader.layout(node.type)
    value: Scalar
    if own.kind in ("array", "long array"):
        value, own = reader.address(node), Layout("pointer", (), own.element)
    elif own.is_scalar:
        value = reader.value(node)
    else:
        ir.refuse(f"it converts a {node.type.spelling} in a way that is not known")
    if layout.slots == (BOOL,):
        return ir.truth(value)
    if layout.kind == own.kind == "number":
        return ir.cast(value, layout.slots[0])
    if layout.kind == "pointer" and (value is NULL or getattr(value, "constant", None) == 0):
        return NULL
    if reader.layout.are_alike(own, layout):
        return value
    if not (own.kind == layout.kind == "pointer" and own.element and layout.element):
        ir.refuse("it casts between a pointer and a number")
    return bits.reinterpreted(reader, value, own.element, layout.element)


def copy_converted(
    reader: Reader, target: Address, wanted: Layout, source: Address, given: Layout
) -> bool:
    """Copies an object, or converts a number. Returns whether the types allow either."""
    ir = reader.ir
    if wanted.kind == given.kind == "number":
        ir.store(target, ir.cast(ir.load(source, given), wanted.slots[0]))
    elif reader.layout.are_alike(wanted, given):
        ir.copy_object(target, source, given)
    else:
        return False
    return True


def assigned(reader: Reader, node: Node) -> Address:
    """The address of an object that will be changed, and so must not be a temporary copy."""
    inner = node.bare
    is_copy = inner.kind in EXPLICIT_CASTS and not casts_to_reference(inner)
    if is_copy and reader.layout(node.type).is_scalar:
        reader.ir.unsupported(inner)
    return reader.address(node)


def pointee(reader: Reader, pointer: Node) -> Address:
    """For a pointer that is about to be followed, so that `&y(i, j)` is checked as `y(i, j)` is."""
    inner = pointer.bare
    is_address = inner.kind == "UNARY_OPERATOR" and inner.operator == "&"
    return reader.address(inner.operands[0]) if is_address else reader.value(pointer)


def bound(reader: Reader, node: Node, reference: Layout) -> Address:
    """The object to which a reference is bound."""
    layout = reader.layout(reference.element)
    if not reader.layout.are_alike(reader.layout(node.type), layout):
        return new_object(reader, node, layout)
    return assigned(reader, node) if reference.is_for_writing else reader.address(node)


def new_object(reader: Reader, node: Node, layout: Layout, name: str = "") -> Address:
    """A new object that starts with the expression's value."""
    address = reader.ir.allocate(layout, name)
    reader.initialise(address, layout, node)
    return address


def object_of(reader: Reader, member: Node) -> Address:
    """The object whose field or method an expression names."""
    if not member.operands:
        return reader.frame.this or reader.ir.unsupported(member)
    base = member.operands[0]
    is_pointer = reader.layout(base.type).kind == "pointer"
    return reader.value(base) if is_pointer else reader.address(base)


def chosen(reader: Reader, node: Node, lower: Callable[[Node], Any]) -> Any:
    """Lowers the operand of `?:` that its condition chooses."""
    ir, (test, first, second) = reader.ir, node.operands
    if is_failure(first) or is_failure(second):
        holds = condition(reader, test)
        failure, other = (first, second) if is_failure(first) else (second, first)
        with ir.only_if(holds if failure is first else ir.compute("!", holds)):
            reader.discard(failure)
        return lower(other)
    arms = []
    while node.kind == "CONDITIONAL_OPERATOR" and not any(map(is_failure, node.operands[1:])):
        test, first, node = node.operands
        arms.append((functools.partial(condition, reader, test), functools.partial(lower, first)))
    return ir.first_of(arms, lambda: lower(node))
