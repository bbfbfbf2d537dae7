"""Lowers whatever sees an object as another type: casts of pointers and references, and memcpy.

An offset counts slots, so a cast between types whose slots differ in size must scale it.
passes/reinterpreting.py then converts each access to the dtype in which the object is kept.
"""

from __future__ import annotations

from ..._dtypes import DTYPES, INT64, DType
from ..ir import CALLABLE, REGION, constant
from .context import Call, Reader, Returned
from .emitter import Address
from .layouts import Layout
from .syntax import EXPLICIT_CASTS
from .tree import Node, Type

_BYTE = DTYPES["uint8"]


def reinterpreted(reader: Reader, address: Address, old: Type, new: Type) -> Address:
    """The address of an object of the old type, as that of one of the new type."""
    ir, ours, theirs = reader.ir, _numbers_in(reader, old), _numbers_in(reader, new)
    if len(ours | theirs) == 1:
        return address
    if any(slot is not stored for slot, stored in ours | theirs):
        ir.refuse("it sees a 16-bit template type, which is kept as float32, as another type")
    ir.emit("reinterpret", address.region)
    before, after = _slot_size(ours), _slot_size(theirs)
    if before >= after:
        offset = ir.compute("*", address.offset, constant(before // after, INT64))
    else:
        offset = ir.compute("in_wider_slots", address.offset, constant(after // before, INT64))
    return address._replace(offset=offset)


def before_casts(pointer: Node) -> Node:
    """The expression before it became a `void*`."""
    is_converted = pointer.kind in ("UNEXPOSED_EXPR", "PAREN_EXPR", *EXPLICIT_CASTS)
    is_void = pointer.type.get_pointee().kind.name == "VOID"
    return before_casts(pointer.operands[-1]) if is_converted and is_void else pointer


def copy_bytes(reader: Reader, call: Call) -> Returned:
    """Lowers memcpy, and memset with zeros. The result is not kept."""
    ir, (target_node, source_node, size) = reader.ir, call.arguments
    target, kind = _pointer(reader, target_node)
    count, layout = ir.cast(reader.value(size), INT64), _unit_of(reader, kind)
    unit = constant(_slot_size(_numbers_in(reader, kind)) * layout.size, INT64)
    if count.constant is not None and count.constant % unit.constant:
        ir.refuse(f"it calls {call.function.name} for a part of a number or of a struct")
    if "memset" in call.function.name:
        if reader.value(source_node).constant != 0:
            ir.refuse("it calls memset with something other than 0")
        ir.fill(target, ir.compute("/", count, unit), ir.allocate(layout), layout)
    else:
        source = reinterpreted(reader, *_pointer(reader, source_node), kind)
        ir.copy_items(target, source, ir.compute("/", count, unit), layout)
    return Returned(target)


def _pointer(reader: Reader, node: Node) -> tuple[Address, Type]:
    """Its value before it became a `void*`, and what it pointed to."""
    layout = reader.layout((node := before_casts(node)).type)
    value = reader.value(node) if layout.kind == "pointer" else reader.address(node)
    return value, layout.element


def _unit_of(reader: Reader, kind: Type) -> Layout:
    """The smallest piece in which objects of this type can be copied."""
    layout = reader.layout(kind)
    slots = layout.slots or (_BYTE,)
    return Layout("number", slots[:1]) if len({*slots}) == 1 else layout


def _numbers_in(reader: Reader, kind: Type) -> set[tuple[DType, DType]]:
    """The dtype of each slot, and that of the number which C++ keeps there."""

    def numbers(layout: Layout) -> set[tuple[DType, DType]]:
        if layout.kind == "array":
            return numbers(reader.layout(layout.element))
        if layout.kind == "struct":
            return {y for x in reader.layout.parts_of(layout) for y in numbers(x.layout)}
        return {(layout.slots[0], layout.stored)} if layout.slots else {(_BYTE, _BYTE)}

    layout = reader.layout(kind)
    found = numbers(layout)
    sizes = {stored.numpy.itemsize for _, stored in found}
    is_dense = not layout.slots or {kind.get_size() / layout.size} == sizes
    if len(sizes) != 1 or not is_dense or {REGION, CALLABLE} & {*layout.slots}:
        reader.ir.refuse(
            f"it sees a {kind.spelling} as another type, but that is not a row of numbers of one "
            "size"
        )
    return found


def _slot_size(numbers: set[tuple[DType, DType]]) -> int:
    return next(iter(numbers))[1].numpy.itemsize
