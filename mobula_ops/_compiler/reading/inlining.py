"""Inlines a call of a function or a lambda."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from ..ir import CALLABLE
from . import operands
from .context import Frame, Reader, Returned, in_frame, jump_target
from .emitter import Address
from .tree import Node


def pass_arguments(reader: Reader, function: Node, arguments: Sequence[Node]) -> list[Address]:
    """The object for each parameter."""
    ir = reader.ir
    if len(arguments) != len(function.arguments):
        ir.refuse(f"it calls {function.name}, which takes any number of arguments")
    named = (function.definition or function).arguments

    def passed(k: int, argument: Node) -> Address:
        # Unlike the parameter's own type, the function's has a pointer in place of an array.
        layout = reader.layout(function.type.argument_types()[k].get_canonical())
        # What nobody wrote is a default argument, or the 0 that a postfix operator is given.
        if argument.span == (0, 0) and not argument.operands and argument.kind != "INTEGER_LITERAL":
            argument = function.arguments[k].initialiser or ir.unsupported(argument)
        if layout.kind == "reference":
            return operands.bound(reader, argument, layout)
        name = named[k].name if function.is_authors else ""
        return operands.new_object(reader, argument, layout, name)

    return ir.in_any_order([functools.partial(passed, *x) for x in enumerate(arguments)])


def inline(
    reader: Reader,
    function: Node,
    this: Address | None,
    arguments: Sequence[Address],
    target: Address | None = None,
    before_body: Callable[[], None] = lambda: None,
) -> Returned:
    """A struct that is returned by value goes to `target`, if there is one."""
    ir, definition = reader.ir, function.definition
    body = [x for x in definition.children if x.kind == "COMPOUND_STMT"] if definition else []
    if not body:
        unknown = "body" if reader.is_forward else "derivative"
        ir.refuse(f"it calls {function.name}, whose {unknown} is not known")
    if function.name == "__invoke":  # Its body is empty, and the compiler fills it in.
        ir.refuse("it turns a lambda into a pointer to a function")
    with reader.stack.entering(definition):
        frame = _frame_for(reader, function, this)
        frame.is_global = "global" in definition.marks
        frame.variables |= zip(definition.arguments, arguments, strict=True)
        layout = reader.layout(function.result_type)
        if layout.kind != "void":
            result = target if target and layout.kind == "struct" else ir.allocate(layout)
            frame.result = result, layout
        with in_frame(reader, frame), jump_target(reader, "return"):
            before_body()
            reader.statement(body[0])
    if frame.result is None:
        return Returned()
    if layout.kind == "struct":
        return Returned(frame.result[0], is_address=True)
    return Returned(ir.load(*frame.result), is_address=layout.kind == "reference")


def _frame_for(reader: Reader, function: Node, this: Address | None) -> Frame:
    """A function starts with no variables, and a lambda with those that it has captured."""
    if this and function.name == "operator()":
        owner = reader.layout(function.parent.type)
        if owner.kind == "number" and owner.slots == (CALLABLE,):
            _, captured = reader.callables[reader.ir.load_slot(this, CALLABLE)]
            if captured:
                return Frame(dict(captured.variables), captured.this)
    return Frame(this=this)
