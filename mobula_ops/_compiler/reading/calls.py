"""Finds what a call calls, and hands it to the part that lowers such a function."""

from __future__ import annotations

from ..request import Refusal
from . import intrinsics, operands
from .black_boxes import call_unread
from .constructors import construct
from .context import Call, Reader, Returned
from .emitter import Address
from .inlining import inline, pass_arguments
from .syntax import FUNCTIONS
from .tree import Node


def call(
    reader: Reader, node: Node, target: Address | None = None, wants_address: bool = False
) -> Returned:
    """A struct that is returned by value goes to `target`, if there is one."""
    ir, function, arguments = reader.ir, node.referenced, node.arguments
    is_elided_copy = function is None and len(arguments) == 1 == len(node.operands)
    if is_elided_copy or (function and function.kind == "CONSTRUCTOR"):
        return construct(reader, node, target)
    callee = node.operands[0] if node.operands else node
    this, start = None, len(ir.statements)
    if _is_indirect(function, callee):
        function, _ = reader.callables[reader.value(callee)]
    elif function.kind != "FUNCTION_DECL" and not function.has("static_method"):
        if len(arguments) > len(function.arguments):  # An operator, whose object comes first.
            this, arguments = reader.address(arguments[0]), arguments[1:]
        else:
            this = operands.object_of(reader, callee.bare)
    ir.visit(node)
    middle = len(ir.statements)
    is_assignment = function.name == "operator=" and (
        (function.has("default_method") and not reader.layout(function.parent.type).is_tuple)
        or function.path[-2:] == ("narrow", "Narrow")
    )
    found = Call(node, function, this, arguments, wants_address)
    if not (function.is_authors or is_assignment) and (returned := intrinsics.lower(reader, found)):
        return returned
    passed = pass_arguments(reader, function, arguments)
    ir.unordered.append([ir.statements[start:middle], ir.statements[middle:]])
    if this and is_assignment:
        ir.copy_object(this, passed[0], reader.layout(function.parent.type))
        return Returned(this, is_address=True)
    try:
        with ir.all_or_nothing():
            return inline(reader, function, this, passed, target)
    except Refusal as refusal:
        if not (reader.may_call_source and node.is_authors):
            raise
        return call_unread(reader, function, passed, refusal)


def _is_indirect(function: Node | None, callee: Node) -> bool:
    """Whether a call goes through a pointer to a function, which another call may return."""
    if function is None or function.kind not in (*FUNCTIONS, "CONVERSION_FUNCTION"):
        return True
    return callee.bare.kind == "CALL_EXPR" and not function.name.startswith("operator")
