"""Lowers statements."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable

from ..._dtypes import BOOL, INT64, DType
from ..ir import Loop, Value, constant
from . import messages, operands, syntax
from .containers import items_of
from .context import Reader, jump_target
from .emitter import Address
from .initialisers import bind_parts, declare
from .layouts import Layout
from .tree import Node

_LABELS = ("CASE_STMT", "DEFAULT_STMT")


def statement(reader: Reader, node: Node) -> None:
    reader.ir.visit(node)
    if lower := _LOWERINGS.get(node.kind):
        lower(reader, node)
    elif node.kind.endswith("_STMT"):
        reader.ir.unsupported(node)
    else:
        reader.discard(node)


def _each(reader: Reader, nodes: Iterable[Node]) -> None:
    for node in nodes:
        statement(reader, node)


def _compound(reader: Reader, node: Node) -> None:
    # An unexposed statement is one with an attribute, or after a pragma.
    for child in node.children[-1:] if node.kind == "UNEXPOSED_STMT" else node.children:
        statement(reader, child)


def _declarations(reader: Reader, node: Node) -> None:
    for child in node.children:
        declare(reader, child)


def _jump(reader: Reader, node: Node) -> None:
    if node.operands and reader.frame.result:
        reader.initialise(*reader.frame.result, node.operands[0])
    elif node.operands:
        reader.discard(node.operands[0])
    if reader.frame.is_global and node.kind == "RETURN_STMT":
        reader.ir.emit("exit")
    reader.ir.emit("jump", target=reader.frame.labels[node.kind.removesuffix("_STMT").lower()])


def _clauses(reader: Reader, node: Node) -> tuple[list[list[Node]], list[Node]]:
    reason = "it calls a function of the system's that is written with macros"
    return syntax.clauses(node) or reader.ir.refuse(reason)


def _test(reader: Reader, nodes: list[Node]) -> Value:
    """Lowers a condition, after any statements before it. An empty one is true."""
    _each(reader, nodes[:-1])
    return operands.condition(reader, nodes[-1]) if nodes else constant(True, BOOL)


def _if(reader: Reader, node: Node) -> None:
    arms, rest = [], [node]
    while rest and rest[0].kind == "IF_STMT":
        reader.ir.visit(rest[0])
        header, (body, *rest) = _clauses(reader, rest[0])
        test = functools.partial(_test, reader, [x for clause in header for x in clause])
        arms.append((test, functools.partial(statement, reader, body)))
    reader.ir.first_of(arms, lambda: _each(reader, rest))


def _while(reader: Reader, node: Node) -> None:
    (test,), body = _clauses(reader, node)
    if syntax.is_failure(body[0]):  # This is how CHECK is written.
        with reader.ir.only_if(_test(reader, test)):
            messages.fail(reader, body[0])
    else:
        _loop(reader, lambda: _test(reader, test), lambda: _each(reader, body), lambda: None)


def _for(reader: Reader, node: Node) -> None:
    (start, test, step), body = _clauses(reader, node)
    _each(reader, start)
    run, advance = (functools.partial(_each, reader, nodes) for nodes in (body, step))
    _loop(reader, lambda: _test(reader, test), run, advance)


def _loop(
    reader: Reader, test: Callable[[], Value], run: Callable[[], None], step: Callable[[], None]
) -> None:
    ir, place = reader.ir, reader.ir.place
    with jump_target(reader, "break"):
        with ir.block() as body:
            again = test()
            with ir.only_if(again):
                with jump_target(reader, "continue"):
                    run()
                step()
        ir.statements.append(Loop(body, place, again=again))


def _do(reader: Reader, node: Node) -> None:
    ir, place = reader.ir, reader.ir.place
    with jump_target(reader, "break"):
        with ir.block() as body:
            with jump_target(reader, "continue"):
                statement(reader, node.children[0])
            again = operands.condition(reader, node.children[1])
        ir.statements.append(Loop(body, place, again=again))


def _range_for(reader: Reader, node: Node) -> None:
    ir, (variable, items, body) = reader.ir, node.children
    first, count, item = _range_of(reader, items)
    position, one = ir.variable(INT64), constant(1, INT64)

    def run() -> None:
        address = ir.element(first, ir.read(position), item)
        reader.frame.variables[variable] = _item_for(reader, node, address, item)
        bind_parts(reader, variable)
        statement(reader, body)

    _loop(
        reader,
        lambda: ir.compute("<", ir.read(position), count),
        run,
        lambda: ir.write(position, ir.compute("+", ir.read(position), one)),
    )


def _range_of(reader: Reader, items: Node) -> tuple[Address, Value, Layout]:
    """The first item, their count, and their layout."""
    # A list in braces is an array inside a std::initializer_list.
    items = items.bare if reader.layout(items.bare.type).kind == "array" else items
    layout = reader.layout(items.type)
    if layout.is_vector:
        return *items_of(reader, reader.address(items)), reader.layout(layout.element)
    if layout.is_struct_named("std", "array"):
        layout = reader.layout.parts_of(layout)[0].layout
    if layout.kind != "array":
        reader.ir.refuse(
            "a range-based for loop runs over something other than an array or a vector"
        )
    item = reader.layout(layout.element)
    return reader.address(items), constant(layout.size // item.size, INT64), item


def _item_for(reader: Reader, loop: Node, address: Address, item: Layout) -> Address:
    """The object that a range-based loop's variable names: the item itself, or a copy."""
    ir, variable = reader.ir, loop.children[0]
    layout = reader.layout.without_reference(variable.type)
    if layout is item and reader.layout(variable.type).kind == "reference":
        return address
    copy = ir.allocate(layout, variable.name if variable.kind == "VAR_DECL" else "")
    if not operands.copy_converted(reader, copy, layout, address, item):
        ir.unsupported(loop)
    return copy


def _switch(reader: Reader, node: Node) -> None:
    ir, (header, (body,)) = reader.ir, _clauses(reader, node)
    if len(header) == 2 and not header[0]:
        variable = syntax.variable_of_switch(node) or ir.refuse("a switch starts with a statement")
        declare(reader, variable)
    *before, last = (x for clause in header for x in clause)
    _each(reader, before)
    subject = reader.value(last)
    sections = _sections(reader, body, subject.dtype)
    labels = [label for own, _ in sections for label in own]
    matches = functools.partial(ir.compute, "==", subject)
    compared = filter(None, labels) if None in labels else ()
    is_default = ir.compute("!", ir.any_of(map(matches, compared)))
    # It is set at the end of a section, and so only if no jump has left that.
    falls_through = ir.variable(BOOL)

    def run(statements: list[Node]) -> None:
        _each(reader, statements)
        ir.write(falls_through, constant(True, BOOL))

    enters = constant(False, BOOL)
    with jump_target(reader, "break"):
        for own, statements in sections:
            enters = ir.read(falls_through) if enters.constant is None else enters
            enters = ir.any_of([enters, *(matches(x) if x else is_default for x in own)])
            ir.either(enters, functools.partial(run, statements), lambda: None)


def _sections(
    reader: Reader, body: Node, dtype: DType
) -> list[tuple[list[Value | None], list[Node]]]:
    """Each run of labels in a switch, with None for `default`, and the statements after it."""
    sections: list[tuple[list[Value | None], list[Node]]] = []
    for child in body.children if body.kind == "COMPOUND_STMT" else [body]:
        if child.kind in _LABELS or not sections:
            sections.append(([], []))
        while child.kind in _LABELS:
            *values, child = child.children
            if len(values) > 1:
                reader.ir.refuse("a case has a range of values")
            sections[-1][0].append(
                reader.ir.cast(reader.value(values[0]), dtype) if values else None
            )
        sections[-1][1].append(child)
    return sections


_LOWERINGS: dict[str, Callable[[Reader, Node], None]] = {
    **dict.fromkeys(("COMPOUND_STMT", "NULL_STMT", "UNEXPOSED_STMT"), _compound),
    **dict.fromkeys(("BREAK_STMT", "CONTINUE_STMT", "RETURN_STMT"), _jump),
    "DECL_STMT": _declarations,
    "VAR_DECL": declare,
    "IF_STMT": _if,
    "WHILE_STMT": _while,
    "FOR_STMT": _for,
    "DO_STMT": _do,
    "CXX_FOR_RANGE_STMT": _range_for,
    "SWITCH_STMT": _switch,
}
