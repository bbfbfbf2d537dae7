"""Lowers what has a length that only the call knows: new_array, `T row[n]` and std::vector.

A vector's slots are a pointer and a length. It keeps the length with which it was made.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ..._dtypes import INT32, INT64
from ..ir import Message, Value, constant
from . import operands, syntax
from .context import Call, Reader, Returned
from .emitter import NULL, Address
from .layouts import Layout
from .tree import Node

_ZERO, _ONE = constant(0, INT64), constant(1, INT64)


def new_array(reader: Reader, item: Layout, count: Value) -> Address:
    """Its items are zeros."""
    ir = reader.ir
    if item.has_own_copying or not _starts_as_zeros(reader, item):
        ir.refuse("the items of an array of a run-time length are not plain numbers or structs")
    count, most = ir.cast(count, INT64), constant(INT32.highest // (item.size or 1), INT64)
    with ir.only_if(ir.any_of([ir.compute("<", count, _ZERO), ir.compute(">", count, most)])):
        ir.emit("fail", count, target=Message(("An array cannot have ", " items.")))
    first = ir.allocate_slots(ir.compute("*", count, constant(item.size, INT64)))
    ir.regions[-1].dtypes = frozenset(item.slots)
    return first


def _starts_as_zeros(reader: Reader, layout: Layout) -> bool:
    if layout.is_struct_named("std", "pair"):
        return all(_starts_as_zeros(reader, x.layout) for x in reader.layout.parts_of(layout))
    return not reader.layout.has_defaults(layout)


def items_of(reader: Reader, vector: Address) -> tuple[Address, Value]:
    """The first item, and the length."""
    ir = reader.ir
    return ir.load_pointer(vector), ir.load_slot(ir.moved(vector, 2), INT64)


def _set(reader: Reader, vector: Address, first: Address, count: Value) -> None:
    reader.ir.store(vector, first)
    reader.ir.store(reader.ir.moved(vector, 2), count)


def construct_vector(reader: Reader, node: Node, vector: Address) -> None:
    """`node` is the call of a constructor."""
    ir, layout = reader.ir, reader.layout(node.type)
    if reader.is_forward:  # There, a vector must be free to change its length.
        ir.refuse("it uses std::vector, and not new_array or an array such as `T row[m]`")
    item = reader.layout(layout.element)
    given = [x for x in node.arguments if node.declaration_of(x.type).name != "allocator"]
    kinds = [reader.layout(x.bare.type).kind for x in given]
    if node.referenced is None or node.referenced.has("move_constructor"):
        source = reader.address(given[0])
        _set(reader, vector, *items_of(reader, source))
        _set(reader, source, NULL, _ZERO)
    elif kinds[:1] in ([], ["number"]):
        count = ir.cast(reader.value(given[0]), INT64) if given else _ZERO
        values = [operands.new_object(reader, x, item) for x in given[1:]]
        _set(reader, vector, first := new_array(reader, item, count), count)
        for value in values:
            ir.fill(first, count, value, item)
    else:
        source, count = _sequence(reader, given, item)
        _set(reader, vector, first := new_array(reader, item, count), count)
        ir.copy_items(first, source, count, item)


def _sequence(reader: Reader, given: Sequence[Node], item: Layout) -> tuple[Address, Value]:
    """The items of a vector, of a list in braces, or between two pointers or iterators."""
    ir, layout = reader.ir, reader.layout(given[0].bare.type)
    if len(given) == 1 and layout.is_vector:
        return items_of(reader, reader.address(given[0]))
    if len(given) == 1 and layout.kind == "array":
        return reader.address(given[0].bare), constant(layout.size // item.size, INT64)
    if len(given) != 2 or item_of_iterator(reader, reader.layout(given[0].type)) is not item:
        ir.refuse("it makes a std::vector from something other than items of the same type")
    first, last = ir.in_any_order([functools.partial(reader.address, x) for x in given])
    return ir.load_pointer(first), distance(reader, first, last, item)


def item_of_iterator(reader: Reader, layout: Layout) -> Layout | None:
    """For a pointer or a vector's iterator, whose slots are the same."""
    if layout.name == "__normal_iterator":
        layout = reader.layout.parts_of(layout)[0].layout
    return reader.layout(layout.element) if layout.kind == "pointer" else None


def distance(reader: Reader, first: Address, last: Address, item: Layout) -> Value:
    """Between two such iterators."""
    start, stop = (reader.ir.load_pointer(x).offset for x in (first, last))
    return reader.ir.compute("/", reader.ir.compute("-", stop, start), constant(item.size, INT64))


def vector_method(reader: Reader, call: Call, vector: Address, layout: Layout) -> Returned:
    ir, name, arguments = reader.ir, call.function.name, call.arguments
    item, quoted = reader.layout(layout.element), syntax.quoted_name(call.node.operands[0])
    if name in ("operator[]", "at"):
        index = reader.value(arguments[0])
    ir.visit(call.node)
    first, count = items_of(reader, vector)
    match name:
        case "operator[]" | "at" | "front" | "back":
            if not arguments:
                index = _ZERO if name == "front" else ir.compute("-", count, _ONE)
            if call.node is not reader.pointed_to:
                index = ir.index(index, count, quoted)
            return Returned(ir.element(first, index, item), is_address=True)
        case "size":
            return Returned(ir.cast(count, reader.layout(call.node.type).slots[0]))
        case "empty":
            return Returned(ir.compute("==", count, _ZERO))
        case "data":
            return Returned(first)
        case "begin" | "cbegin" | "end" | "cend":  # An iterator holds only a pointer.
            pointer = ir.element(first, count if name.endswith("end") else _ZERO, item)
            return Returned(ir.temporary(pointer, reader.layout(call.node.type)), is_address=True)
        case "swap":
            ir.swap(vector, reader.address(arguments[0]), layout)
            return Returned()
        case "operator=":
            is_move = call.function.has("move_assignment_operator_method")
            other = reader.address(arguments[0]) if is_move else None
            found = items_of(reader, other) if other else _sequence(reader, arguments, item)
            source, length = found
            _keep_length(reader, count, length)
            ir.copy_items(first, source, count, item)
            if other:  # Its items are copied, so that it may have been made inside a loop.
                _set(reader, other, NULL, _ZERO)
                ir.emit("expire", source.region)
            return Returned(vector, is_address=True)
        case "assign" if reader.layout(arguments[0].bare.type).kind == "number":
            _keep_length(reader, count, ir.cast(reader.value(arguments[0]), INT64))
            ir.fill(first, count, operands.new_object(reader, arguments[1], item), item)
            return Returned()
    ir.refuse(f"it calls {name} on a std::vector, which must keep the length that it was made with")


def _keep_length(reader: Reader, old: Value, new: Value) -> None:
    message = "For a derived gradient, a std::vector of length ", " cannot get the length ", "."
    with reader.ir.only_if(reader.ir.compute("!=", old, new)):
        reader.ir.emit("fail", old, new, target=Message(message))
