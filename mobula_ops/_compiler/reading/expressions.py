"""Lowers expressions.

libclang does not say whether an expression is an lvalue. So whoever needs one asks for what it
needs: `value` for a number or a pointer, `address` for an object, or `discard` for the effects.
"""

from __future__ import annotations

from ..._dtypes import BOOL, INT32, INT64, DType
from .. import folding, ops
from ..ir import Value, constant
from . import bits, messages, operands, rounding, syntax
from .calls import call
from .context import Reader
from .emitter import NULL, Address, Emitter, Scalar, zero_of
from .initialisers import closure, global_address
from .layouts import Layout
from .syntax import EXPLICIT_CASTS, FUNCTIONS, WRAPPERS
from .tree import Node

_LITERALS = (
    *("INTEGER_LITERAL", "FLOATING_LITERAL", "CHARACTER_LITERAL", "CXX_BOOL_LITERAL_EXPR"),
    *("CXX_UNARY_EXPR", "SIZE_OF_PACK_EXPR"),
)


def value(reader: Reader, node: Node) -> Scalar:
    ir = reader.ir
    ir.visit(node)
    kind, layout = node.kind, reader.layout(node.type)
    if kind in _LITERALS or (kind == "DECL_REF_EXPR" and operands.is_constant(reader, node)):
        return _constant(reader, node, layout)
    if kind == "DECL_REF_EXPR" and node.referenced.kind in FUNCTIONS:
        return reader.callables.number_of(node.referenced)
    if kind in ("CXX_NULL_PTR_LITERAL_EXPR", "GNU_NULL_EXPR"):
        return NULL if layout.kind == "pointer" else constant(0, INT64)
    if kind == "CXX_THIS_EXPR":
        return reader.frame.this
    if kind == "LAMBDA_EXPR":
        return closure(reader, node)
    if layout.is_widened and rounding.is_explicit(node):
        return rounding.rounded(reader, node, layout)
    if kind == "CALL_EXPR":
        result, is_address = call(reader, node)
        return ir.load(result, layout) if is_address else result
    if kind == "CONDITIONAL_OPERATOR":
        return operands.chosen(reader, node, reader.value)
    if kind == "INIT_LIST_EXPR" and layout.is_scalar:
        items = node.operands
        return operands.converted(reader, items[0], layout) if items else zero_of(layout)
    if operands.is_lvalue(reader, node):
        return ir.load(_lvalue(reader, node, layout), layout)
    if _sees_as_another_type(reader, node):
        return ir.load(address(reader, node), layout)
    if kind in WRAPPERS:
        if operand := operands.unwrapped(reader, node):
            return operands.converted(reader, operand, layout)
        return _constant(reader, node, layout)
    if kind == "UNARY_OPERATOR":
        return _unary(reader, node)
    return _binary(reader, node) if kind == "BINARY_OPERATOR" else ir.unsupported(node)


def address(reader: Reader, node: Node) -> Address:
    """The object that an expression names, or else a temporary one with its value."""
    ir = reader.ir
    ir.visit(node)
    kind, layout = node.kind, reader.layout(node.type)
    if operands.is_lvalue(reader, node):
        return _lvalue(reader, node, layout)
    if layout.is_widened and rounding.is_explicit(node):
        return operands.new_object(reader, node, layout)
    if kind == "CALL_EXPR":
        result, is_address = call(reader, node, wants_address=True)
        return ir.temporary(result, layout) if layout.is_scalar and not is_address else result
    if kind == "STRING_LITERAL":
        return operands.new_object(reader, node, layout, "text")
    if kind == "CONDITIONAL_OPERATOR" and _names_object(reader, node):
        return operands.chosen(reader, node, reader.address)  # type: ignore[no-any-return]
    if syntax.is_comma(node):
        discard(reader, node.operands[0])
        return address(reader, node.operands[1])
    is_cast = kind in EXPLICIT_CASTS and syntax.casts_to_reference(node)
    # A cast that copies a struct has the constructor's call inside it.
    is_copy = kind in EXPLICIT_CASTS and not is_cast and layout.kind != "struct"
    if kind in WRAPPERS and not is_copy and (operand := operands.unwrapped(reader, node)):
        if reader.layout.are_alike(reader.layout(operand.type), layout):
            return address(reader, operand)
        if is_cast:
            return bits.reinterpreted(reader, address(reader, operand), operand.type, node.type)
    return operands.new_object(reader, node, layout)


def discard(reader: Reader, node: Node) -> None:
    """Evaluates an expression for what it does."""
    ir, bare = reader.ir, node.bare
    ir.visit(node)
    if syntax.is_failure(node):
        messages.fail(reader, node)
    elif reader.is_forward and syntax.is_output(node):
        messages.log(reader, node)
    elif syntax.computes_nothing(node):
        ir.is_whole &= not syntax.is_output(node)
        if any(map(syntax.may_change_something, node.walk())):
            ir.refuse("it may change something in the arguments of LOG, printf or UNUSED")
    elif bare.kind == "CALL_EXPR":
        call(reader, bare)
    elif bare.kind in EXPLICIT_CASTS and reader.layout(bare.type).kind == "void":
        for operand in bare.operands[-1:]:
            discard(reader, operand)
    elif bare.kind == "CONDITIONAL_OPERATOR":
        operands.chosen(reader, bare, reader.discard)
    elif syntax.is_comma(bare):
        for operand in bare.operands:
            discard(reader, operand)
    elif not operands.is_lvalue(reader, bare) and reader.layout(bare.type).is_scalar:
        value(reader, bare)
    elif reader.layout(bare.type).kind != "void" or bare.operands:
        address(reader, bare)


def _sees_as_another_type(reader: Reader, node: Node) -> bool:
    """Whether it is a cast such as `(int&)x`, for an x of another type."""
    if not (node.kind in EXPLICIT_CASTS and node.operands and syntax.casts_to_reference(node)):
        return False
    return not reader.layout.are_alike(
        reader.layout(node.operands[-1].type), reader.layout(node.type)
    )


def _names_object(reader: Reader, node: Node) -> bool:
    while (node := node.bare).kind == "CONDITIONAL_OPERATOR":
        _, first, node = node.operands
        if not _names_object(reader, first):
            return False
    function = node.referenced if node.kind == "CALL_EXPR" else None
    if function and function.kind in (*FUNCTIONS, "CONVERSION_FUNCTION"):
        return reader.layout(function.result_type).kind == "reference"
    return operands.is_lvalue(reader, node)


def _constant(reader: Reader, node: Node, layout: Layout) -> Scalar:
    if layout.kind == "pointer" and node.name == "" and node.span[0] < node.span[1]:
        return NULL
    if node.number is None or layout.kind != "number":
        reader.ir.unsupported(node)
    return folding.converted(node.number, layout.slots[0])


def _lvalue(reader: Reader, node: Node, layout: Layout) -> Address:
    if reader.refuses_volatile and node.type.is_volatile_qualified():
        reader.ir.refuse("it uses something that is volatile")
    if node.kind == "DECL_REF_EXPR":
        variable = node.referenced
        return reader.frame.variables.get(variable) or global_address(reader, variable)
    if node.kind == "MEMBER_REF_EXPR":
        return _member(reader, node)
    if node.kind == "ARRAY_SUBSCRIPT_EXPR":
        a, b = operands.values(reader, node.operands)
        pointer, index = (b, a) if isinstance(a, Value) else (a, b)
        array = node.operands[pointer is b].bare
        if array.type.kind.name == "CONSTANTARRAY" and node is not reader.pointed_to:
            length = constant(array.type.element_count, INT64)
            reader.ir.visit(node)
            index = reader.ir.index(index, length, syntax.quoted_name(array))
        return reader.ir.element(pointer, index, layout)
    if node.operator == "*":
        return value(reader, node.operands[0])  # type: ignore[no-any-return]
    if node.kind == "UNARY_OPERATOR":
        return _increment(reader, node)[0]
    # C++17 says that the right side comes first, but g++ may read its variables later.
    left, right = node.operands
    operand, target = reader.ir.in_any_order(
        [lambda: value(reader, right), lambda: operands.assigned(reader, left)]
    )
    if node.operator == "=":
        reader.ir.store(target, operand)
    else:
        _update(reader, target, layout, node.operator[:-1], operand)
    return target  # type: ignore[no-any-return]


def _member(reader: Reader, node: Node) -> Address:
    member, whole = node.referenced, operands.object_of(reader, node)
    if member.kind == "VAR_DECL":
        return global_address(reader, member)
    if member.kind != "FIELD_DECL" or member not in reader.layout(member.parent.type).fields:
        reader.ir.refuse(f"it reads the member '{node.name}' of a number")
    offset, layout, _ = reader.layout(member.parent.type).fields[member]
    field = reader.ir.moved(whole, offset)
    return reader.ir.load(field, layout) if layout.kind == "reference" else field


def _update(reader: Reader, target: Address, layout: Layout, symbol: str, operand: Value) -> None:
    """Does `*target symbol= operand`."""
    ir, dtype = reader.ir, layout.slots[0]
    if layout.kind == "pointer":
        pointer, element = ir.load(target, layout), reader.layout(layout.element)
        ir.store(target, _offset_pointer(ir, pointer, symbol, operand, element))
    elif symbol in "+-" and operand.dtype is dtype and dtype.is_float:
        # Adding to an output does not count as reading it, which would cost its gradient more.
        ir.emit("add_at", *target, operand if symbol == "+" else ir.compute("negative", operand))
    else:
        common = _promoted(dtype) if symbol in ("<<", ">>") else operand.dtype
        old = ir.cast(ir.load(target, layout), common)
        ir.store(target, ir.cast(ir.arithmetic(symbol, old, operand), dtype))


def _increment(reader: Reader, node: Node) -> tuple[Address, Scalar]:
    """Does ++ or --, and returns the address and the old value."""
    (operand,) = node.operands
    target, layout = operands.assigned(reader, operand), reader.layout(operand.type)
    old, one = reader.ir.load(target, layout), constant(1, _promoted(layout.slots[-1]))
    _update(reader, target, layout, node.operator[-1], one)
    return target, old


def _unary(reader: Reader, node: Node) -> Scalar:
    ir, symbol, (operand,) = reader.ir, node.operator, node.operands
    if symbol in ("x++", "x--"):
        return _increment(reader, node)[1]
    if symbol == "&" and operand.type.kind.name != "FUNCTIONPROTO":
        outer, reader.pointed_to = reader.pointed_to, operand.bare
        found, reader.pointed_to = address(reader, operand), outer
        return found
    if symbol in ("&", "*", "+", "__extension__"):
        return value(reader, operand)
    if symbol == "!":
        return ir.compute("!", operands.condition(reader, operand))
    if symbol not in ("-", "~"):
        ir.unsupported(node)
    return ir.arithmetic("negative" if symbol == "-" else "~", value(reader, operand))


def _binary(reader: Reader, node: Node) -> Scalar:
    ir, symbol, (left, right) = reader.ir, node.operator, node.operands
    if symbol == ",":
        discard(reader, left)
        return value(reader, right)
    if symbol in ("&&", "||"):
        sides = (lambda: operands.condition(reader, right), lambda: constant(symbol == "||", BOOL))
        first = operands.condition(reader, left)
        return ir.either(first, *(sides if symbol == "&&" else sides[::-1]))
    a, b = ir.in_any_order([lambda: value(reader, left), lambda: value(reader, right)])
    ir.visit(node)
    if isinstance(a, Value) and isinstance(b, Value):
        return ir.arithmetic(symbol, a, b)
    if isinstance(a, Value) or isinstance(b, Value):
        pointer, count = (b, a) if isinstance(a, Value) else (a, b)
        element = reader.layout(reader.layout(node.type).element)
        return _offset_pointer(ir, pointer, symbol, count, element)
    if reader.is_forward and NULL not in (a, b):
        a = ir.seen_from(b.region, a)
    if symbol in ("==", "!="):
        differ = ir.any_of(ir.compute("!=", *parts) for parts in zip(a, b, strict=True))
        either_exists = ir.any_of(map(ir.truth, (a, b)))
        differ = either_exists if NULL in (a, b) else ir.compute("&", differ, either_exists)
        return differ if symbol == "!=" else ir.compute("!", differ)
    offsets = ir.compute(symbol, a.offset, b.offset)
    if symbol in ops.COMPARISONS:
        return offsets
    element = reader.layout(reader.layout(left.type).element)
    return ir.compute("/", offsets, constant(element.size, INT64))


def _offset_pointer(
    ir: Emitter, pointer: Address, symbol: str, count: Value, element: Layout
) -> Address:
    slots = ir.compute("*", ir.cast(count, INT64), constant(element.size, INT64))
    return pointer._replace(offset=ir.compute(symbol, pointer.offset, slots))


def _promoted(dtype: DType) -> DType:
    """The type in which C++ does arithmetic on this one."""
    return dtype if dtype.is_float or dtype.numpy.itemsize >= 4 else INT32
