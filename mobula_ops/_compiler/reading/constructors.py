"""Lowers the construction of an object: by a constructor, as a copy, or from its defaults."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from . import operands
from .containers import construct_vector
from .context import Frame, Reader, Returned, in_frame
from .emitter import Address, zero_of
from .inlining import inline, pass_arguments
from .layouts import Layout, Part
from .tree import Node
from .tuples import construct_tuple


def construct(reader: Reader, call: Node, target: Address | None) -> Returned:
    """Lowers a call of a constructor. A struct goes to `target`, if there is one."""
    ir, function, arguments = reader.ir, call.referenced, call.arguments
    layout = reader.layout(call.type)
    if layout.is_vector or layout.is_tuple:
        target = target or ir.allocate(layout)
        (construct_vector if layout.is_vector else construct_tuple)(reader, call, target)
        return Returned(target, is_address=True)
    # libclang does not name the constructor of a copy that may be left out.
    is_plain = function is None or function.has("default_method")
    if len(arguments) == 1 and (is_plain or layout.is_scalar or layout.is_view):
        return _copy(reader, arguments[0], layout, target)
    if layout.is_scalar:
        return Returned(zero_of(layout))
    target, own = target or ir.allocate(layout), reader.layout(function.parent.type)
    defaults = (
        x.initialiser or reader.layout.has_defaults(p.layout) for x, p in own.fields.items()
    )
    if is_plain and not any(defaults):
        ir.clear(target, layout.slots)
        return Returned(target, is_address=True)
    # For an array, the expression stands for the construction of each element.
    for offset in range(0, layout.size or 1, own.size or 1):
        address = ir.moved(target, offset)
        if is_plain:
            ir.clear(address, own.slots)
            _default_parts(reader, address, own)
        else:
            _run(reader, function, address, pass_arguments(reader, function, arguments))
    return Returned(target, is_address=True)


def default_part(reader: Reader, whole: Address, part: Part) -> None:
    """Gives a part the default that its field declares, or else that of its type."""
    offset, layout, member = part
    target = reader.ir.moved(whole, offset)
    if member and member.initialiser:
        with in_frame(reader, Frame(this=whole)):
            reader.initialise(target, layout, member.initialiser)
    elif layout.has_constructors and layout.declaration:
        _construct_by_default(reader, target, layout.declaration)
    elif reader.layout.has_defaults(layout):
        _default_parts(reader, target, layout)


def _default_parts(reader: Reader, whole: Address, layout: Layout) -> None:
    for part in reader.layout.parts_of(layout):
        default_part(reader, whole, part)


def _construct_by_default(reader: Reader, target: Address, declaration: Node) -> None:
    constructors = [x for x in declaration.pattern.children if x.kind == "CONSTRUCTOR"]
    found = [x for x in constructors if x.has("default_constructor")]
    is_pair = (*declaration.path[:1], declaration.name) == ("std", "pair")
    if is_pair or (found and found[0].has("default_method")):
        _default_parts(reader, target, reader.layout(declaration.type))
    elif found and declaration.pattern is declaration and not found[0].arguments:
        _run(reader, found[0], target, [])
    else:
        reader.ir.refuse(f"a {declaration.name} is left to its default constructor. Initialise it")


def _copy(reader: Reader, source: Node, layout: Layout, target: Address | None) -> Returned:
    if layout.is_scalar:
        return Returned(operands.converted(reader, source, layout))
    target = target or reader.ir.allocate(layout)
    if layout.is_view:  # It may become a view of const elements.
        reader.ir.copy_object(target, reader.address(source), layout)
    else:
        reader.initialise(target, layout, source)
    return Returned(target, is_address=True)


def _run(reader: Reader, constructor: Node, this: Address, arguments: Sequence[Address]) -> None:
    members = functools.partial(_initialise_members, reader, constructor.definition, this)
    inline(reader, constructor, this, arguments, before_body=members)


def _initialise_members(reader: Reader, constructor: Node, this: Address) -> None:
    layout, children = reader.layout(constructor.parent.type), constructor.children
    written = {a.referenced: b for a, b in itertools.pairwise(children) if a.kind == "MEMBER_REF"}
    spelled = [x for x in constructor.operands if x.span[0] > constructor.span[0]]
    others = [x for x in spelled if x not in written.values()]
    if others and reader.layout(others[-1].type) is layout:  # It passes the work to another.
        reader.initialise(this, layout, others[-1])
        return
    for member, part in layout.fields.items():
        if member in written:
            reader.initialise(reader.ir.moved(this, part.offset), part.layout, written[member])
        else:
            default_part(reader, this, part)
