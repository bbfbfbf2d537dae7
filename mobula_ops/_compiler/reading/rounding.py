"""Lowers `T(x)` for a 16-bit T that is held as float32. Only this and a store round it."""

from __future__ import annotations

from ..ir import Value
from .context import Reader
from .layouts import Layout
from .syntax import EXPLICIT_CASTS, FUNCTIONS, casts_to_reference
from .tree import Node

# These take no arguments, and yet are not constants.
_ABOUT_THE_TEAM = ("get_thread_num", "get_num_threads")


def is_explicit(node: Node) -> bool:
    """Whether the author asks for a value to be rounded. A constant, as in `T(1e-8)`, never is."""
    if node.kind in EXPLICIT_CASTS:
        is_cast = bool(node.operands) and not casts_to_reference(node)
    else:
        is_cast = _constructs(node) and _is_in_braces(node)
    return is_cast and node.is_authors and not _is_constant(node)


def _is_in_braces(call: Node) -> bool:
    """True for `T{x}`, but not for an implicit conversion, `T h{x}` or `T h = {x}`."""
    if all(x.span == call.span for x in call.operands):
        return False
    words = [word for word, _ in call.tokens()]
    return words[-1:] == ["}"] and words[0] != "{" and not call.starts_with_its_variable


def _constructs(node: Node) -> bool:
    return node.kind == "CALL_EXPR" and getattr(node.referenced, "kind", "") == "CONSTRUCTOR"


def rounded(reader: Reader, cast: Node, layout: Layout) -> Value:
    """A double is rounded once, and not on its way to float32 too."""
    source = cast.operands[-1].bare
    if source.kind == "INIT_LIST_EXPR" or (_constructs(source) and source.operands):
        source = source.operands[0]
    value = reader.value(source)
    return reader.ir.cast(reader.ir.cast(value, layout.stored), layout.slots[0])


def _is_constant(node: Node) -> bool:
    """Whether an expression has only literals, constants, and the libraries' functions of those.

    This goes by how it is written, so that no pass can change what is rounded.
    """
    if node.number is not None:
        return True
    if node.kind in ("CXX_THIS_EXPR", "LAMBDA_EXPR"):
        return False
    if node.kind == "MEMBER_REF_EXPR" and not node.operands:  # Its object is `this`.
        return False
    if node.kind != "DECL_REF_EXPR":
        return all(map(_is_constant, node.operands))
    named = node.referenced.definition or node.referenced
    if named.kind in FUNCTIONS:
        return not named.is_authors and named.name not in _ABOUT_THE_TEAM
    is_fixed = named.kind == "VAR_DECL" and named.type.spelling.startswith("const ")
    is_fixed = is_fixed and not any(sign in named.type.spelling for sign in "*&")
    return is_fixed and named.initialiser is not None and _is_constant(named.initialiser)
