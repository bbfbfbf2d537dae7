"""Lowers parfor, parfor_group and a group's calls, in the form that the headers in plain/ give."""

from __future__ import annotations

from ..._dtypes import INT32, INT64, DType
from ..ir import CALLABLE, Check, LoopKind, Message, Value, constant
from .context import Call, Reader, Returned
from .emitter import Emitter
from .inlining import inline, pass_arguments
from .layouts import Layout

_KINDS = {
    "for_each_index": LoopKind.PARALLEL,
    "for_each_in_groups": LoopKind.GROUPS,
    "for_each_in_members": LoopKind.MEMBERS,
}
# The functions that convert a count to the type of a loop's index, and what each calls the loop.
_COUNTS = {"as_count": "parfor", "count_for": "A group call"}


def lower(reader: Reader, call: Call) -> Returned | None:
    """Gives None for any other function of ours."""
    name = call.function.name
    if name in _COUNTS:
        count, dtype = reader.value(call.arguments[0]), reader.layout(call.node.type).slots[0]
        if reader.is_forward:
            _check_count(reader.ir, count, dtype, _COUNTS[name])
        elif dtype.highest < count.dtype.highest:  # A branch would hide the count from proofs.
            end = reader.ir.compute("max", count, constant(0, count.dtype))
            reader.ir.emit("cast", end, dtype=dtype, target=Check())
        return Returned(reader.ir.as_count(count, dtype))
    if name in _KINDS:
        return _divided_loop(reader, call, _KINDS[name])
    if name in ("as_term", "as_prefix"):
        return _reduction_mark(reader, call, name.removeprefix("as_"))
    if reader.is_forward and name == "combine":
        operator, total, term = call.arguments
        operation = f"group_{reader.layout(operator.type).name.lower()}"
        return Returned(reader.ir.compute(operation, reader.value(total), reader.value(term)))
    if reader.is_forward and (call.function.path[-1], name) == ("Members", "once"):
        return _once(reader, call)
    return None


def _check_count(ir: Emitter, count: Value, dtype: DType, loop: str) -> None:
    """Fails, as the real loop does, if the count is too large for the type of the index."""
    if dtype.highest < INT64.highest:
        with ir.only_if(ir.compute(">", count, constant(dtype.highest, INT64))):
            text = f"{loop}'s count does not fit the type of its index. Use int64_t."
            ir.emit("fail", target=Message((text,)))


def _divided_loop(reader: Reader, call: Call, kind: LoopKind) -> Returned:
    """`for_each_index(n, body)` has the body of one iteration, with n in place of the index."""
    ir = reader.ir
    count, body = pass_arguments(reader, call.function, call.arguments)
    layout = reader.layout(call.arguments[0].type)
    with ir.divided(ir.load(count, layout), kind) as counter:
        _refuse_if_nested(reader, kind)
        return inline(reader, call.function, None, [ir.temporary(counter, layout), body])


def _refuse_if_nested(reader: Reader, kind: LoopKind) -> None:
    """As a plain loop, it would lose a CPU's vectors, and each member of a warp would run it."""
    if reader.is_forward and kind is not LoopKind.PARALLEL and reader.ir.divided_by is not kind:
        reader.ir.refuse("it has a parfor_group or a group's call inside another parallel loop")


def _reduction_mark(reader: Reader, call: Call, operation: str) -> Returned:
    """Passes each number in the last argument through the operation, in place."""
    ir, layout = reader.ir, reader.layout(call.arguments[0].type)
    objects = pass_arguments(reader, call.function, call.arguments)
    if ir.divided_by is LoopKind.MEMBERS and _is_only_numbers(layout):
        for k, dtype in enumerate(layout.slots):
            slots = [ir.moved(address, k) for address in objects]
            ir.store(slots[-1], ir.compute(operation, *(ir.load_slot(x, dtype) for x in slots)))
    elif reader.is_forward:
        ir.refuse("the total of a group's call holds something other than numbers")
    return Returned(objects[-1], is_address=True)


def _once(reader: Reader, call: Call) -> Returned:
    """A loop of one iteration over the members, which marks each number that it shares."""
    ir, layout = reader.ir, reader.layout(call.node.type)
    if layout.kind != "void" and not _is_only_numbers(layout):
        ir.refuse("a group's once() returns something other than numbers")
    arguments, shared = pass_arguments(reader, call.function, call.arguments), ir.allocate(layout)
    with ir.divided(constant(1, INT32), LoopKind.MEMBERS):
        _refuse_if_nested(reader, LoopKind.MEMBERS)
        own, is_address = inline(reader, call.function, call.this, arguments)
        for k, dtype in enumerate(layout.slots):
            value = ir.load_slot(ir.moved(own, k), dtype) if is_address else own
            slot = ir.moved(shared, k)
            ir.store(slot, ir.compute("group_once", ir.load_slot(slot, dtype), value))
    return Returned() if layout.kind == "void" else Returned(shared, is_address=True)


def _is_only_numbers(layout: Layout) -> bool:
    """Any other total, such as an array, may stay in memory, and its loop has to run in order."""
    if layout.kind == "struct":
        return all(_is_only_numbers(part.layout) for part in layout.fields.values())
    return layout.kind == "number" and layout.slots != (CALLABLE,)
