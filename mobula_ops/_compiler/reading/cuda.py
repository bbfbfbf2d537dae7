"""Lowers what mobula/cuda/ only declares, its shared variables, and PyTorch's accessors."""

from __future__ import annotations

from ..._dtypes import INT32, INT64
from ..ir import Message, constant
from ..ops import SHARED_BYTES
from . import operands, syntax
from .context import Call, Reader, Returned
from .emitter import Address
from .layouts import Layout
from .tree import Node

_OPERATIONS = (
    *("launch", "launch_number", "block_barrier", "counting_barrier", "warp_barrier"),
    *("ballot", "active_lanes"),
)


def lower(reader: Reader, call: Call) -> Returned | None:
    """For a function in the namespace mobula_cuda. Gives None for one that has a body."""
    ir, name = reader.ir, call.function.name
    if name == "inline_ptx":
        ir.refuse("it has inline PTX")
    if name == "shuffle":
        return _shuffle(reader, call)
    if name not in _OPERATIONS:
        return None
    values, layout = operands.values(reader, call.arguments), reader.layout(call.node.type)
    return Returned(ir.emit(name, *values, dtype=layout.slots[0] if layout.slots else None))


def _shuffle(reader: Reader, call: Call) -> Returned:
    """A struct is shuffled number by number."""
    ir, (mask, value, lane) = reader.ir, call.arguments
    layout, (taking_part, source) = reader.layout(value.type), operands.values(reader, [mask, lane])
    result = operands.new_object(reader, value, layout)
    for k, dtype in enumerate(layout.slots):
        slot = ir.moved(result, k)
        ir.store(slot, ir.compute("shuffle", taking_part, ir.load_slot(slot, dtype), source))
    return Returned(result, is_address=True)


def shared_object(reader: Reader, variable: Node) -> Address:
    """The one object that a block has for a `__shared__` variable, however often that is reached.

    All that are declared with no length are the same memory, whose size the launch gives.
    """
    ir, is_dynamic = reader.ir, variable.type.kind.name == "INCOMPLETEARRAY"
    key = None if is_dynamic else variable
    if key not in reader.globals:
        with ir.apart() as block:
            if is_dynamic:
                size = ir.compute("launch_number", constant(SHARED_BYTES, INT32))
                reader.globals[key] = ir.allocate_slots(size)
            else:
                reader.globals[key] = ir.allocate(reader.layout(variable.type))
        ir.regions[-1].name, ir.regions[-1].is_of_block = variable.name, True
        ir.prologue += block.statements
    return reader.globals[key]


def accessor_item(reader: Reader, call: Call, accessor: Address, layout: Layout) -> Returned:
    """Lowers `accessor[i]`. An accessor has the slots of a View."""
    ir, given = reader.ir, reader.value(call.arguments[0])
    ir.visit(call.node)
    length, *others = (ir.load_slot(ir.moved(accessor, k), INT64) for k in range(2, layout.size))
    if call.node is not reader.pointed_to:
        given = ir.index(given, length, f"an axis of {syntax.quoted_name(call.node.operands[0])}")
    item = reader.layout(reader.layout.parts_of(layout)[0].layout.element)
    offset = ir.compute("*", ir.cast(given, INT64), ir.product(others))
    first = ir.element(ir.load_pointer(accessor), offset, item)
    if not others:
        return Returned(first, is_address=True)
    row = ir.allocate(reader.layout(call.node.type))
    ir.store(row, first)
    for k, length in enumerate(others, 2):
        ir.store(ir.moved(row, k), length)
    return Returned(row, is_address=True)


def printf(reader: Reader, call: Node) -> None:
    text, *others = (x.bare for x in call.arguments)
    if text.kind != "STRING_LITERAL" or any(reader.layout(x.type).kind != "number" for x in others):
        reader.ir.refuse("it gives printf something other than a string literal and numbers")
    message = Message((text.name[1:-1], *[""] * len(others)), is_format=True)
    reader.ir.emit("print", *operands.values(reader, call.arguments[1:]), target=message)
