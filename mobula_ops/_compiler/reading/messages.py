"""Lowers CHECK, assert and LOG, with the text and the numbers that they print."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..._dtypes import INT32
from ..._source.text import string_literal
from ..ir import CALLABLE, Message, Value
from ..request import Refusal
from . import cuda
from .context import Reader
from .syntax import may_change_something
from .tree import Node

# A number, or what stands between the quotes of a C++ string.
_Part = Value | str
# Printing stops at a zero, which libclang spells as \000.
_FROM_FIRST_ZERO = re.compile(r"^((?:[^\\]|\\.)*?)\\000.*")


def fail(reader: Reader, node: Node) -> None:
    """Lowers an expression for which `is_failure` holds."""
    reader.ir.visit(node)
    place = reader.ir.place._replace(line=_line_in(node) or reader.ir.place.line)
    parts = _failure(reader, node.bare) if reader.is_forward else _if_readable(reader, node.bare)
    reader.ir.place = place
    _emit(reader, "fail", parts)


def log(reader: Reader, node: Node) -> None:
    """Lowers an expression for which `is_output` holds."""
    place = reader.ir.place
    if node.bare.referenced.name == "printf":
        if not reader.is_cuda:
            reader.ir.refuse("it calls printf, and not LOG")
        cuda.printf(reader, node.bare)
        return
    heading, body = _streamed(reader, node.bare.arguments[1])
    reader.ir.place = place
    _emit(reader, "print", body or [""], is_warning=bool(heading))


def _line_in(failure: Node) -> int | None:
    """What __LINE__ has become. The text of a macro's argument has all moved to its first line."""
    calls = (x for x in failure.walk() if x.kind == "CALL_EXPR" and x.name in ("Message", "fail"))
    line = next((x.arguments[1].bare for x in calls if len(x.arguments) > 2), None)
    is_written = line and line.is_authors and line.kind == "INTEGER_LITERAL"
    return int(line.number or 0) if line and is_written else None


def _emit(reader: Reader, operation: str, parts: Sequence[_Part], is_warning: bool = False) -> None:
    pieces = [""] if parts else []
    for part in parts:
        if isinstance(part, str):
            pieces[-1] += part
        else:
            pieces.append("")
    values = [x for x in parts if isinstance(x, Value)]
    reader.ir.emit(operation, *values, target=Message(tuple(pieces), is_warning))


def _if_readable(reader: Reader, node: Node) -> list[_Part]:
    """A derivative does without a message, sooner than be refused for it."""
    if any(map(may_change_something, node.walk())):
        return []
    ir, known = reader.ir, dict(reader.globals)
    try:
        with ir.block() as block:
            parts = _failure(reader, node)
    except Refusal:
        reader.globals = known  # A constant may have been left half made.
        return []
    ir.statements += block.statements
    return parts


def _failure(reader: Reader, node: Node) -> list[_Part]:
    if node.kind == "CXX_THROW_EXPR":
        reader.ir.refuse("it throws an exception")
    name, arguments = node.referenced.name, node.arguments
    if name == "fail" and node.referenced.path[:1] == ("mobula_ops",):
        return [_part(reader, arguments[2])]
    if name == "refuse_draw":
        return [_part(reader, arguments[0]), ", not ", _part(reader, arguments[1])]
    if name != "operator&":
        reader.ir.refuse(f"it calls {name}")
    heading, body = _streamed(reader, arguments[1])
    return [*heading, ": " if heading and body else "", *body]


def _streamed(reader: Reader, node: Node) -> tuple[list[_Part], list[_Part]]:
    """The heading and the body of the Message that an expression of mobula/check.h builds."""
    items: list[Node] = []
    while (node := node.bare).kind == "CALL_EXPR" and node.referenced.name == "operator<<":
        if node.referenced.is_authors:
            reader.ir.refuse("a message has an operator<< of its own")
        node, item = node.arguments
        items.insert(0, item)
    compared: list[Node] = []
    if node.kind == "CALL_EXPR" and node.referenced.name == "mobula_values":
        node, compared = node.operands[0].bare.operands[0].bare, node.arguments
    if node.kind != "CALL_EXPR" or node.referenced.name != "Message":
        reader.ir.unsupported(node)
    heading = [_part(reader, node.arguments[2])]
    if compared:
        a, b = (_as_number(reader, _part(reader, x)) for x in compared)
        heading += [" (", a, " vs. ", b, ")"]
    body = [_part(reader, x) for x in items]
    return [*filter(None, heading)], [*filter(None, body)]


def _part(reader: Reader, node: Node) -> _Part:
    bare = node.bare
    if bare.kind == "STRING_LITERAL" and bare.name.startswith('"'):
        return _FROM_FIRST_ZERO.sub(r"\1", bare.name[1:-1])
    if bare.kind == "CHARACTER_LITERAL" and 0 < (bare.number or 0) < 128:
        return string_literal(chr(int(bare.number or 0)))[1:-1]
    if bare.kind == "DECL_REF_EXPR" and bare.name == "endl" and not bare.referenced.is_authors:
        return "\\n"
    layout = reader.layout(node.type)
    if layout.kind != "number" or layout.slots == (CALLABLE,) or node.type.kind.name == "ENUM":
        reader.ir.refuse("a message shows something other than numbers and string literals")
    return reader.value(node)  # type: ignore[no-any-return]


def _as_number(reader: Reader, part: _Part) -> _Part:
    """CHECK_EQ and its like show an 8-bit integer as a number, and not as a character."""
    is_byte = isinstance(part, Value) and part.dtype.numpy.itemsize == 1
    return reader.ir.cast(part, INT32) if isinstance(part, Value) and is_byte else part
