"""Lowers the calls of our own functions and the standard library's that are not simply inlined."""

from __future__ import annotations

import functools

import numpy as np

from ..._dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType
from ..._memory.numpy_memory import NumpyMemory
from ..ir import Value, constant
from ..ops import OPS, THREAD_QUERIES, functions_in
from . import algorithms, containers, cuda, loops, operands, syntax, tuples
from .context import Call, Reader, Returned
from .emitter import Address, Emitter
from .inlining import pass_arguments
from .layouts import Layout, is_formulas_number

_ROUNDING = {"lround": "round", "llround": "round", "lrint": "rint", "llrint": "rint"}
_OF_MATH = {*functions_in("math"), "stop_gradient"}
_OF_C = {*functions_in("math"), *functions_in("std"), *_ROUNDING, "fabs"}
_TESTS = {name for name in functions_in("std") if OPS[name].result_type == "bool"}
_CASTS_OF_REFERENCES = ("move", "forward", "as_const")


def lower(reader: Reader, call: Call) -> Returned | None:
    """Gives None for a function that is not an intrinsic."""
    name, path, this = call.function.name, call.function.path, call.this
    owner = reader.layout(call.function.parent.type) if this else None
    if path[-1:] in (("of_complex",), ("mobula_in_parts",)):
        return None
    if path[:1] == ("mobula_formula",):
        return _of_formula(reader, call, owner)
    if path[:1] == ("mobula_ops",):
        if this and owner and owner.is_view:
            return _view_method(reader, call, this, owner)
        if path[-1] == "Narrow":
            return Returned(_narrow_method(reader, call))
        if path[-1] == "math" and name in _OF_MATH:
            return Returned(_math_function(reader, call, name))
        if path[-1] == "random_draws" and f"draw_{name}" in OPS:
            return Returned(_draw(reader, call))
        return _of_toolkit(reader, call)
    if path == ("mobula_cuda",):
        return cuda.lower(reader, call)
    if this and owner and owner.is_struct_named("at", "GenericPackedTensorAccessor"):
        return cuda.accessor_item(reader, call, this, owner) if name == "operator[]" else None
    if this and owner and owner.is_vector:
        return containers.vector_method(reader, call, this, owner)
    if path[:1] == ("std",) and (returned := tuples.lower(reader, call)):
        return returned
    if this and owner:
        is_array = owner.is_struct_named("std", "array")
        return _array_method(reader, call, this, owner) if is_array else None
    if path[:1] == ("std",) and (returned := _of_std(reader, call)):
        return returned
    return algorithms.lower(reader, call) or (None if path[1:] else _of_c(reader, call))


def _result_dtype(reader: Reader, call: Call) -> DType:
    return reader.layout(call.node.type).slots[0]


def _math_function(reader: Reader, call: Call, name: str) -> Value:
    """A function that computes in its result's type, or in float if that has 16 bits."""
    ir, dtype = reader.ir, _result_dtype(reader, call)
    values = operands.values(reader, call.arguments)
    ir.visit(call.node)
    wide = dtype.accumulator
    if name in _TESTS or name in _ROUNDING:
        wide = values[0].dtype.accumulator if values[0].dtype.is_float else FLOAT64
    values = [ir.cast(value, wide) for value in values]
    if name == "clamp":  # At a bound, x keeps its whole gradient.
        x, low, high = values
        below_high = ir.compute("select", ir.compute("<", high, x), high, x)
        result = ir.compute("select", ir.compute("<", x, low), low, below_high)
    elif name == "hypot":  # It takes two or three operands.
        result = functools.reduce(functools.partial(ir.compute, name), values)
    elif name in ("abs", "fabs"):
        result = values[0] if wide.kind == "uint" else ir.compute("abs", *values)
    else:
        result = ir.compute(_ROUNDING.get(name, name), *values)
    return ir.cast(result, dtype)


def _draw(reader: Reader, call: Call) -> Value:
    """A function of random/draws.h. It is pure, so the backward kernel can call it again."""
    ir, name, layout = reader.ir, call.function.name, reader.layout(call.node.type)
    values = operands.values(reader, call.arguments)
    ir.visit(call.node)
    # A uniform number with more bits than its type could be rounded up to 1 when it is stored.
    dtype = layout.stored if name == "uniform" else layout.slots[0]
    return ir.cast(ir.emit(f"draw_{name}", *values, dtype=dtype), layout.slots[0])


def _of_toolkit(reader: Reader, call: Call) -> Returned | None:
    """The functions that the headers in plain/ only declare, and a few more."""
    ir, name, arguments = reader.ir, call.function.name, call.arguments
    if name == "atomic_add":
        value, address = ir.in_any_order(
            [lambda: reader.value(arguments[0]), lambda: operands.pointee(reader, arguments[1])]
        )
        if reader.is_forward:
            return Returned(ir.compute("fetch_add_at", *address, value))
        ir.emit("atomic_add_at", *address, value)
        reason = "it uses the result of atomic_add, which depends on the threads' timing"
        return Returned(ir.emit("unknown", dtype=value.dtype, target=reason))
    if name in ("atomic_max", "atomic_min"):
        return Returned(_atomic_extreme(reader, call))
    if name == "compare_exchange":
        address, *values = operands.values(reader, arguments)
        if reader.is_forward:
            return Returned(ir.compute("compare_exchange_at", *address, *values))
        reason = "it uses an atomic other than atomicAdd"
        wins, old = (
            ir.emit("unknown", dtype=BOOL, target=reason),
            ir.load_slot(address, values[1].dtype),
        )
        ir.store(address, ir.compute("select", wins, values[1], old))
        return Returned(ir.compute("select", wins, values[0], old))
    if name in THREAD_QUERIES:
        if reader.is_forward:
            return Returned(ir.compute(name))
        reason = THREAD_QUERIES[name]
        return Returned(ir.emit("unknown", dtype=_result_dtype(reader, call), target=reason))
    if name == "add_in_any_order":
        values = operands.values(reader, arguments)
        return Returned(ir.compute("sum" if values[0].dtype.is_float else "+", *values))
    if name in ("__syncthreads", "mobula_syncthreads"):
        if ir.divided_by:
            ir.refuse("it has a barrier inside a parfor")
        return Returned(ir.emit("barrier"))
    if name == "runs_on_gpu":  # A derivative takes the CPU's way on any device.
        return Returned(ir.compute(name) if reader.is_forward else constant(False, BOOL))
    if name == "new_array":
        item = reader.layout(reader.layout(call.node.type).element)
        count = ir.cast(reader.value(arguments[0]), INT64)
        count = ir.compute("select", ir.truth(count), count, constant(1, INT64))
        return Returned(containers.new_array(reader, item, count))
    if name == "del_array":
        reader.discard(arguments[0])
        return Returned()
    return loops.lower(reader, call)


def _atomic_extreme(reader: Reader, call: Call) -> Value:
    """On one thread it is a load and a store. passes/extremes.py takes it from there."""
    ir, name, (given, pointer) = reader.ir, call.function.name, call.arguments
    value, address = ir.in_any_order(
        [lambda: reader.value(given), lambda: operands.pointee(reader, pointer)]
    )
    ir.visit(call.node)
    both = (
        ir.cast(x, value.dtype.accumulator) for x in (ir.load_slot(address, value.dtype), value)
    )
    ir.store(address, ir.cast(ir.compute(name.replace("atomic", "tied"), *both), value.dtype))
    reason = f"it uses the result of {name}, which depends on the threads' timing"
    return ir.emit("unknown", dtype=value.dtype, target=reason)  # type: ignore[no-any-return]


def _of_formula(reader: Reader, call: Call, owner: Layout | None) -> Returned | None:
    """The functions of a formula's T. Those that change it, such as +=, are inlined."""
    ir, name = reader.ir, call.function.name
    if call.this and owner:
        if call.function.kind != "CONVERSION_FUNCTION":
            return None
        return Returned(ir.cast(ir.load(call.this, owner), _result_dtype(reader, call)))
    if name in OPS or name in ("fabs", "clamp"):
        return Returned(_math_function(reader, call, name))
    values, symbol = operands.values(reader, call.arguments), name.removeprefix("operator")
    ir.visit(call.node)
    if len(values) == 2:
        return Returned(ir.compute(symbol, *values))
    return Returned(ir.compute("negative", *values) if symbol == "-" else values[0])


def _view_method(reader: Reader, call: Call, view: Address, layout: Layout) -> Returned | None:
    """A View's slots are its pointer, and then its lengths."""
    ir, name = reader.ir, call.function.name
    if name not in ("shape", "size", "operator()"):
        return None
    pointer, rank = reader.layout.parts_of(layout)[0].layout, layout.rank
    values = [ir.cast(x, INT64) for x in operands.values(reader, call.arguments)]
    quoted = syntax.quoted_name(call.node.operands[0])
    ir.visit(call.node)

    def length(axis: Value | int) -> Value:
        return ir.load_slot(ir.moved(ir.moved(view, 2), axis), INT64)

    if name == "shape":
        (given,), count = values, constant(rank, INT64)
        is_negative = ir.compute("<", given, constant(0, INT64))
        is_from_end = ir.compute("&", is_negative, ir.compute(">=", given, constant(-rank, INT64)))
        from_start = ir.compute("select", is_from_end, ir.compute("+", given, count), given)
        return Returned(length(ir.index(from_start, count, f"the shape of {quoted}")))
    if name == "size":
        return Returned(ir.product(map(length, range(rank))))
    offset = constant(0, INT64)
    for axis, index in enumerate(values):
        size = length(axis)
        is_access = call.node is not reader.pointed_to
        checked = ir.index(index, size, f"axis {axis} of {quoted}") if is_access else index
        offset = ir.compute("+", ir.compute("*", offset, size), checked)
    element = ir.element(ir.load(view, pointer), offset, reader.layout(pointer.element))
    return Returned(element, is_address=True)


def _array_method(reader: Reader, call: Call, array: Address, layout: Layout) -> Returned | None:
    """The methods of std::array that cannot be inlined, or whose index is checked."""
    if call.function.name not in ("at", "operator[]", "fill"):
        return None
    ir, items = reader.ir, reader.layout.parts_of(layout)[0].layout
    item = reader.layout(items.element)
    length = constant(items.size // item.size, INT64)
    if call.function.name != "fill":
        index = reader.value(call.arguments[0])
        ir.visit(call.node)
        if call.node is not reader.pointed_to:
            index = ir.index(index, length, syntax.quoted_name(call.node.operands[0]))
        return Returned(ir.element(array, index, item), is_address=True)
    (value,) = pass_arguments(reader, call.function, call.arguments)
    ir.fill(array, length, value, item)
    return Returned()


def _narrow_method(reader: Reader, call: Call) -> Value:
    ir, layout = reader.ir, reader.layout(call.function.parent.type)
    if call.this is None:
        value = _from_bits(ir, reader.value(call.arguments[0]), layout.stored)
        return ir.cast(value, layout.slots[0])
    value = ir.cast(ir.load(call.this, layout), FLOAT32)
    value = ir.compute("negative", value) if call.function.name == "operator-" else value
    return ir.cast(value, _result_dtype(reader, call))


def _from_bits(ir: Emitter, bits: Value, dtype: DType) -> Value:
    """numeric_limits makes its constants in this way."""
    if bits.constant is None:
        ir.refuse("it makes a number from its bits")
    number = np.array(bits.constant, f"u{dtype.numpy.itemsize}").view(dtype.numpy)
    return constant(float(NumpyMemory().to_numpy(number)), dtype)


def _of_std(reader: Reader, call: Call) -> Returned | None:
    ir, name, arguments = reader.ir, call.function.name, call.arguments
    if name in _CASTS_OF_REFERENCES and len(arguments) == 1:
        return Returned(reader.address(arguments[0]), is_address=True)
    if name in ("addressof", "__addressof"):
        return Returned(reader.address(arguments[0]))
    if name == "swap":
        layout = reader.layout(arguments[0].type)
        sides = [functools.partial(operands.assigned, reader, x) for x in arguments]
        first, second = ir.in_any_order(sides)
        ir.swap(first, second, layout)
        return Returned()
    if name in ("min", "max") and len(arguments) == 1:
        return _of_list(reader, call)
    if len(arguments) != {"min": 2, "max": 2, "clamp": 3}.get(name):
        return None
    layouts = {reader.layout(x.type) for x in (call.node, *arguments)}
    if len(layouts) > 1 or layouts.pop().kind != "number":
        return None
    # A formula reaches these only by naming the type, which asks for the standard rule at a tie.
    if call.wants_address or is_formulas_number(call.node.declaration_of(call.node.type)):
        return Returned(_winner(reader, call), is_address=True)
    return Returned(_math_function(reader, call, name if name == "clamp" else f"std::{name}"))


def _of_list(reader: Reader, call: Call) -> Returned | None:
    """As in std::max({a, b, c}). The first of several equal items wins."""
    ir, items, layout = reader.ir, call.arguments[0].bare, reader.layout(call.node.type)
    if items.kind != "INIT_LIST_EXPR" or layout.kind != "number":
        return None
    dtype, symbol = layout.slots[0], "<" if call.function.name == "max" else ">"
    values = (operands.converted(reader, x, layout) for x in items.operands)
    winner, *others = (ir.cast(x, dtype.accumulator) for x in values)
    for other in others:
        winner = ir.compute("select", ir.compute(symbol, winner, other), other, winner)
    return Returned(ir.cast(winner, dtype))


def _winner(reader: Reader, call: Call) -> Address:
    """std::min, std::max and std::clamp return a reference, through which changes show."""
    ir, layout = reader.ir, reader.layout(call.node.type)
    symbols = {"max": "<", "min": ">", "clamp": "<>"}[call.function.name]
    winner, *others = ir.in_any_order(
        [functools.partial(reader.address, x) for x in call.arguments]
    )
    for other, symbol in zip(others, symbols, strict=True):
        values = (ir.load(address, layout) for address in (winner, other))
        loses = ir.compute(symbol, *(ir.cast(x, x.dtype.accumulator) for x in values))
        parts = zip(other, winner, strict=True)
        winner = Address(*(ir.compute("select", loses, new, old) for new, old in parts))
    return winner  # type: ignore[no-any-return]


def _of_c(reader: Reader, call: Call) -> Returned | None:
    """The functions of <cmath>, and the compiler's own."""
    name = call.function.name
    if name == "__builtin_expect":
        return Returned(reader.value(call.arguments[0]))
    if name.startswith(("__builtin_inf", "__builtin_huge_val", "__builtin_nan")):
        return Returned(constant(call.node.number or 0, _result_dtype(reader, call)))
    plain = name.removeprefix("__builtin_")
    if plain in ("labs", "llabs"):
        plain = "abs"
    elif plain not in _OF_C:  # As in expf.
        plain = plain.removesuffix("f")
    if plain in _OF_C and plain not in ("min", "max"):
        if reader.is_forward and f"std::{plain}" in OPS:
            plain = f"std::{plain}"
        return Returned(_math_function(reader, call, plain))
    return None
