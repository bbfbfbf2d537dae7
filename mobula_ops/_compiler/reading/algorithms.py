"""Lowers the few things in the standard algorithms that cannot simply be inlined.

The rest is read from the library's own headers. So a derivative sorts exactly as the compiled
kernel does, and equal items end in the same order.
"""

from __future__ import annotations

from ..._dtypes import INT32, INT64
from ..ir import Loop, Value, constant
from . import operands
from .bits import before_casts, copy_bytes
from .containers import distance, item_of_iterator
from .context import Call, Reader, Returned
from .emitter import Address
from .inlining import inline, pass_arguments
from .layouts import Layout

_ZERO, _ONE = constant(0, INT64), constant(1, INT64)
# std::sort halves an array at most twice as often as its length has bits.
_MOST_WAITING = 64
_SHORT_ARRAY = constant(16, INT64)
_COUNTS_OF_ZEROS = {"__builtin_clz": 32, "__builtin_clzl": 64, "__builtin_clzll": 64}


def lower(reader: Reader, call: Call) -> Returned | None:
    ir, name = reader.ir, call.function.name
    if name == "__introsort_loop":
        return _sort_parts(reader, call)
    if width := _COUNTS_OF_ZEROS.get(name):
        number = ir.compute("|", ir.cast(reader.value(call.arguments[0]), INT64), _ONE)
        return Returned(ir.compute("-", constant(width, INT32), ir.compute("digits_of", number)))
    if name.removeprefix("__builtin_") in ("memcpy", "memset"):
        return copy_bytes(reader, call)
    if name == "__builtin_memmove" and not call.node.is_authors:
        return _move(reader, call)
    return None


def _sort_parts(reader: Reader, call: Call) -> Returned:
    """It calls itself for one part of the array. Nothing else needs that part, so it can wait."""
    ir, function = reader.ir, call.function
    arguments = pass_arguments(reader, function, call.arguments)
    # The last parameter is the comparison, which is the same in every call.
    layouts = [reader.layout(x.type) for x in function.arguments[:-1]]
    if waiting := reader.stack.waiting_calls.get(function):
        count, lists = waiting
        for place, argument, layout in zip(lists, arguments, layouts, strict=False):
            ir.copy_object(ir.element(place, ir.read(count), layout), argument, layout)
        ir.write(count, ir.compute("+", ir.read(count), _ONE))
        return Returned()
    first, last, *_ = arguments
    item = item_of_iterator(reader, layouts[0]) or ir.refuse("it sorts with iterators of its own")
    # The function does nothing for a short array, but later passes could not tell that.
    with ir.only_if(ir.compute(">", distance(reader, first, last, item), _SHORT_ARRAY)):
        count = ir.variable(INT64, "waiting")
        lists = [ir.allocate(Layout("array", x.slots * _MOST_WAITING), "parts") for x in layouts]
        with ir.block() as body, reader.stack.deferring(function, count, lists):
            inline(reader, function, None, arguments)
            with ir.only_if(again := ir.compute(">", ir.read(count), _ZERO)):
                ir.write(count, ir.compute("-", ir.read(count), _ONE))
                for place, argument, layout in zip(lists, arguments, layouts, strict=False):
                    ir.copy_object(argument, ir.element(place, ir.read(count), layout), layout)
        ir.statements.append(Loop(body, ir.place, again=again))
    return Returned()


def _move(reader: Reader, call: Call) -> Returned | None:
    """As std::copy calls it: between arrays of one type, which may overlap."""
    ir, pointers = reader.ir, [*map(before_casts, call.arguments[:2])]
    item, other = (reader.layout(reader.layout(x.type).element) for x in pointers)
    if item is not other or not item.size:
        return None
    target, source, size = operands.values(reader, [*pointers, call.arguments[2]])
    item_bytes = constant(pointers[0].type.get_pointee().get_size(), INT64)
    count = ir.compute("/", ir.cast(size, INT64), item_bytes)
    ir.either(
        _is_after(reader, target, source),
        lambda: ir.copy_items(target, source, count, item, is_backwards=True),
        lambda: ir.copy_items(target, source, count, item),
    )
    return Returned(target)


def _is_after(reader: Reader, target: Address, source: Address) -> Value:
    ir = reader.ir
    target = ir.seen_from(source.region, target) if reader.is_forward else target
    return ir.compute(">", target.offset, source.offset)
