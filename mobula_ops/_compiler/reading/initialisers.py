"""Gives an object its first value: a variable, a global constant, or what a lambda captures."""

from __future__ import annotations

import collections
import dataclasses
from typing import Any

from ..._dtypes import INT32
from ..ir import Value, constant
from ..request import Refusal
from . import cuda, operands
from .calls import call
from .constructors import default_part
from .containers import new_array
from .context import Frame, Reader, in_frame
from .emitter import Address
from .layouts import Layout
from .syntax import (
    EXPLICIT_CASTS,
    WRAPPERS,
    bytes_of_string,
    casts_to_reference,
    is_comma,
    lambda_introducer,
)
from .tree import Node
from .tuples import object_at


def initialise(reader: Reader, target: Address, layout: Layout, node: Node) -> None:
    """Gives the object at `target` the value of an expression, or of a list in braces."""
    ir = reader.ir
    ir.visit(node)
    if layout.kind == "reference":
        ir.store(target, operands.bound(reader, node, layout))
    elif layout.is_scalar:
        ir.store(target, operands.converted(reader, node, layout))
    elif node.kind == "INIT_LIST_EXPR":
        items = collections.deque(node.operands)
        is_single = len(items) == 1 and items[0].kind != "INIT_LIST_EXPR"
        if is_single and reader.layout(items[0].type) is layout:
            initialise(reader, target, layout, items[0])
        else:
            _fill(reader, target, layout, items)
    elif node.kind == "STRING_LITERAL":
        text = bytes_of_string(node)
        characters = (ir.unsupported(node) if text is None else text).ljust(layout.size, b"\0")
        for k, dtype in enumerate(layout.slots):
            ir.store(ir.moved(target, k), ir.cast(constant(characters[k], INT32), dtype))
    elif node.kind == "CALL_EXPR":
        result = call(reader, node, target).value
        if result is not target:
            ir.copy_object(target, result, layout)
    elif node.kind == "CONDITIONAL_OPERATOR":
        operands.chosen(reader, node, lambda side: initialise(reader, target, layout, side))
    elif is_comma(node):
        reader.discard(node.operands[0])
        initialise(reader, target, layout, node.operands[1])
    elif node.kind in WRAPPERS:
        _initialise_from_inside(reader, target, layout, node)
    elif operands.is_lvalue(reader, node):
        ir.copy_object(target, reader.address(node), layout)
    else:
        ir.unsupported(node)


def declare(reader: Reader, node: Node) -> None:
    """Adds a local variable to the frame. Any other declaration has nothing to run."""
    reader.ir.visit(node)
    if "shared" in node.marks:
        reader.frame.variables[node] = cuda.shared_object(reader, node)
    elif (node.kind == "VAR_DECL" or _bindings(node)) and node.is_local:
        _define(reader, node, reader.frame.variables, "" if _bindings(node) else node.name)
        bind_parts(reader, node)


def global_address(reader: Reader, variable: Node) -> Address:
    """A constant from outside the kernel becomes a local object of the whole program."""
    ir, variable = reader.ir, variable.definition or variable
    if "shared" in variable.marks:
        return cuda.shared_object(reader, variable)
    if variable not in reader.globals:
        spelling = "const " * ("constant" in variable.marks) + variable.type.spelling
        # libclang has no name for a variable template's instance.
        is_variable = variable.kind in ("VAR_DECL", "UNEXPOSED_DECL")
        if not is_variable or not spelling.startswith("const ") or "*" in spelling:
            ir.refuse(f"it uses '{variable.name}', which is neither local nor a constant")
        if variable.initialiser is None:
            ir.refuse(f"the value of '{variable.name}' is not known")
        try:
            with in_frame(reader, Frame()), ir.apart() as block:
                _define(reader, variable, reader.globals, variable.name)
        except Refusal:  # The reading may go on, if this is in a function that can be called.
            reader.globals.pop(variable, None)
            raise
        ir.prologue += block.statements
    return reader.globals[variable]


def closure(reader: Reader, node: Node) -> Value:
    """Captures a lambda's variables, and returns its number."""
    ir, outer = reader.ir, reader.frame.variables
    captures, specifiers = lambda_introducer(node)
    if "mutable" in specifiers or ["*", "this"] in captures:
        ir.refuse("a lambda keeps state of its own")
    listed = [x.referenced for x in node.children if x.kind == "VARIABLE_REF"]
    by_reference = {words[1] for words in captures if words[:1] == ["&"] and words[1:]}
    captured = listed
    if captures[0] == ["="]:
        captured = [*dict.fromkeys(x.referenced for x in node.walk() if x.kind == "DECL_REF_EXPR")]
    frame = dataclasses.replace(reader.frame, variables=dict(outer))
    with in_frame(reader, frame):
        for variable in listed:
            if variable not in outer:  # As in [half = n / 2].
                declare(reader, variable)
    for variable in captured:
        if variable in outer and variable.name not in by_reference:
            layout = reader.layout.without_reference(variable.type)
            frame.variables[variable] = ir.allocate(layout, variable.name)
            ir.copy_object(frame.variables[variable], outer[variable], layout)
    return reader.callables.number_of(node, frame)


def _define(reader: Reader, variable: Node, objects: dict[Any, Address], name: str) -> None:
    """Adds a variable's object to `objects`, before its initialiser, which may mention it."""
    layout, value = reader.layout(variable.type), variable.initialiser
    if layout.kind == "reference":
        objects[variable] = operands.bound(reader, value, layout)
        return
    regions, earlier = reader.ir.regions, len(reader.ir.regions)
    if layout.kind == "long array":
        objects[variable] = _long_array(reader, variable, layout)
    else:
        objects[variable] = reader.ir.allocate(layout, name)
        # That is how MOBULA_UNINITIALIZED reaches us. See _build/expansion.py.
        regions[-1].is_zeroed = "uninitialized" not in variable.marks
        if value:
            initialise(reader, objects[variable], layout, value)
    for region in (x for x in regions[earlier:] if x.is_on_heap):
        region.name = region.name or name


def _long_array(reader: Reader, variable: Node, layout: Layout) -> Address:
    """For `T row[n]`."""
    value, item = variable.initialiser, reader.layout(layout.element)
    lengths = [x for x in variable.operands if not (value and x.span == value.span)]
    if len(lengths) != 1 or (value and value.operands) or item.kind == "array":
        reader.ir.refuse("an array of a run-time length must be declared as in `T row[n];`")
    return new_array(reader, item, reader.value(lengths[0]))


def _bindings(declaration: Node) -> list[Node]:
    return [x for x in declaration.children if x.kind == "UNEXPOSED_DECL"]


def bind_parts(reader: Reader, declaration: Node) -> None:
    """If it is as in `auto [a, b]`, this adds those names for the parts of its object."""
    if not (names := _bindings(declaration)):
        return
    parts = reader.layout.parts_of(reader.layout.without_reference(declaration.type))
    if len(parts) == 1 and parts[0].layout.kind == "array" and len(names) != 1:  # A std::array.
        parts = reader.layout.parts_of(parts[0].layout)
    if len(parts) != len(names):
        reader.ir.refuse("it unpacks something other than an array, a tuple or a plain struct")
    for name, part in zip(names, parts, strict=True):
        reader.frame.variables[name] = object_at(reader, reader.frame.variables[declaration], part)


def _initialise_from_inside(reader: Reader, target: Address, layout: Layout, node: Node) -> None:
    operand = operands.unwrapped(reader, node)
    if operand is None:
        _fill(reader, target, layout, collections.deque())
        return
    is_written_list = operand.kind == "INIT_LIST_EXPR" and node.kind != "UNEXPOSED_EXPR"
    if node.kind in EXPLICIT_CASTS and casts_to_reference(node):
        reader.ir.copy_object(target, reader.address(node), layout)
        return
    if not is_written_list and reader.layout(operand.type) is not layout:
        reader.ir.refuse(f"it makes a {node.type.spelling} in a way that is not known")
    initialise(reader, target, layout, operand)


def _fill(reader: Reader, target: Address, layout: Layout, items: collections.deque[Node]) -> None:
    """Fills an array or a plain struct with as many of the items as it takes."""
    ir = reader.ir
    if layout.has_constructors and not layout.is_complex:
        ir.refuse("a struct with a constructor stands in a list in braces. Write its type there")
    for part in reader.layout.parts_of(layout):
        address, inner = ir.moved(target, part.offset), part.layout
        if not items and layout.kind == "array" and not reader.layout.has_defaults(inner):
            ir.clear(address, layout.slots[part.offset :])
            return
        if not items:
            ir.clear(address, inner.slots)
            default_part(reader, target, part)
        elif inner.kind not in ("array", "struct") or _is_whole(reader, items[0], inner):
            initialise(reader, address, inner, items.popleft())
        elif inner.is_complex:
            _fill(reader, address, inner, collections.deque([items.popleft()]))
        else:  # The braces round this part have been left out.
            _fill(reader, address, inner, items)


def _is_whole(reader: Reader, item: Node, layout: Layout) -> bool:
    if item.kind == "INIT_LIST_EXPR":
        return True
    own = reader.layout(item.type)
    if own.kind == "void":
        reader.ir.refuse("it names a field in a list in braces")
    return own is layout
