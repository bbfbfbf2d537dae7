"""Lowers std::tuple, whose slots are those of its items in turn."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from . import operands
from .context import Call, Reader, Returned
from .emitter import Address
from .layouts import Layout, Part
from .tree import Node


def lower(reader: Reader, call: Call) -> Returned | None:
    """For any function of the standard library. Gives None unless it is one of a tuple's."""
    name, arguments = call.function.name, call.arguments
    if name in ("make_tuple", "tie", "forward_as_tuple"):
        layout = reader.layout(call.node.type)
        _fill(reader, whole := reader.ir.allocate(layout), layout, arguments)
        return Returned(whole, is_address=True)
    if name == "get" and (layout := reader.layout(arguments[0].type)).is_tuple:
        position = call.function.template_arguments[0]
        if not isinstance(position, int):
            reader.ir.refuse("it gets a tuple's item by its type")
        item = object_at(reader, reader.address(arguments[0]), layout.items[position])
        return Returned(item, is_address=True)
    if call.this and name == "operator=" and (layout := reader.layout(call.node.type)).is_tuple:
        targets = [object_at(reader, call.this, x) for x in layout.items]
        _copy_items(reader, targets, layout, arguments[0])
        return Returned(call.this, is_address=True)
    return None


def object_at(reader: Reader, whole: Address, part: Part) -> Address:
    """The part itself, or what it refers to."""
    address = reader.ir.moved(whole, part.offset)
    return reader.ir.load_pointer(address) if part.layout.kind == "reference" else address


def construct_tuple(reader: Reader, node: Node, whole: Address) -> None:
    """`node` is the call of a constructor."""
    layout, arguments = reader.layout(node.type), node.arguments
    source = reader.layout(arguments[0].type) if len(arguments) == 1 else None
    if source is layout:
        reader.ir.copy_object(whole, reader.address(arguments[0]), layout)
    elif source and len(layout.items) > 1:
        if any(x.layout.kind == "reference" for x in layout.items):
            reader.ir.refuse("it converts to a tuple of references")
        targets = [reader.ir.moved(whole, x.offset) for x in layout.items]
        _copy_items(reader, targets, layout, arguments[0])
    elif arguments:
        _fill(reader, whole, layout, arguments)
    elif any(reader.layout.has_defaults(x.layout) for x in layout.items):
        reader.ir.refuse("a tuple of structs is left to its default constructor. Initialise it")
    else:
        reader.ir.clear(whole, layout.slots)


def _fill(reader: Reader, whole: Address, layout: Layout, values: Sequence[Node]) -> None:
    def fill(part: Part, value: Node) -> None:
        target, own = reader.ir.moved(whole, part.offset), reader.layout(value.type)
        if part.layout.kind != "struct":
            reader.initialise(target, part.layout, value)
        else:
            _convert(reader, target, part.layout, reader.address(value), own)

    pairs = zip(layout.items, values, strict=True)
    reader.ir.in_any_order([functools.partial(fill, *x) for x in pairs])


def _copy_items(reader: Reader, targets: Sequence[Address], layout: Layout, node: Node) -> None:
    """From a tuple or a pair."""
    source, parts = reader.address(node), reader.layout.parts_of(reader.layout(node.type))
    for target, ours, theirs in zip(targets, layout.items, parts, strict=True):
        wanted, given = (_referred(reader, x.layout) for x in (ours, theirs))
        if wanted.size:  # std::ignore has no slots.
            _convert(reader, target, wanted, object_at(reader, source, theirs), given)


def _referred(reader: Reader, layout: Layout) -> Layout:
    return reader.layout(layout.element) if layout.kind == "reference" else layout


def _convert(
    reader: Reader, target: Address, wanted: Layout, source: Address, given: Layout
) -> None:
    if not operands.copy_converted(reader, target, wanted, source, given):
        reader.ir.refuse("it converts an item of a tuple in a way that is not known")
