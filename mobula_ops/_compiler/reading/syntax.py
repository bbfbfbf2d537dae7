"""Answers the questions about a node that libclang does not, mostly from the node's tokens."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Sequence

from .tree import Node

EXPLICIT_CASTS = (
    "CSTYLE_CAST_EXPR",
    "CXX_FUNCTIONAL_CAST_EXPR",
    "CXX_STATIC_CAST_EXPR",
    "CXX_CONST_CAST_EXPR",
    "CXX_REINTERPRET_CAST_EXPR",
)
# Parentheses and conversions, each of which has one operand.
WRAPPERS = ("UNEXPOSED_EXPR", "PAREN_EXPR", *EXPLICIT_CASTS)
FUNCTIONS = ("FUNCTION_DECL", "CXX_METHOD")
_FAILURES = (
    *("fail", "refuse_draw", "__assert_fail", "abort"),
    *("__builtin_unreachable", "__builtin_trap"),
)
_CHANGING_FUNCTIONS = (
    *("atomic_add", "atomic_max", "atomic_min", "swap"),
    *("operator=", "operator+=", "operator-=", "operator*=", "operator/="),
    *("operator++", "operator--"),
)


def is_failure(node: Node) -> bool:
    """Whether an expression ends the kernel with a failure, as CHECK, assert and throw do."""
    return node.bare.kind == "CXX_THROW_EXPR" or _calls(node, "Raise", _FAILURES)


def is_output(node: Node) -> bool:
    """Whether an expression is a call of LOG or printf."""
    return _calls(node, "Print", ("printf",))


def computes_nothing(node: Node) -> bool:
    return is_output(node) or _calls(node, "", ("UNUSED",))


def _calls(node: Node, owner: str, names: Sequence[str]) -> bool:
    """Whether it calls a method of that class of ours, or a library's function of such a name."""
    function = node.bare.referenced if node.bare.kind == "CALL_EXPR" else None
    if function is None or function.is_authors:
        return False
    return function.path[-2:] == ("mobula_detail", owner) or function.name in names


def may_change_something(node: Node) -> bool:
    if node.kind in ("UNARY_OPERATOR", "BINARY_OPERATOR"):
        return node.operator.lstrip("x") in ("++", "--", "=")
    if node.kind == "CALL_EXPR" and (function := node.referenced):
        return function.is_authors or function.name in _CHANGING_FUNCTIONS
    return node.kind == "COMPOUND_ASSIGNMENT_OPERATOR"


def is_comma(node: Node) -> bool:
    return node.kind == "BINARY_OPERATOR" and node.operator == ","


def quoted_name(node: Node) -> str:
    """What a message calls the array that an expression names, or whose method it names."""
    node = node.bare
    is_method = node.kind == "MEMBER_REF_EXPR" and node.referenced.kind in FUNCTIONS
    if node.operands and (is_method or node.kind in ("ARRAY_SUBSCRIPT_EXPR", "CALL_EXPR")):
        return quoted_name(node.operands[0])
    return f"'{node.name}'" if node.name.isidentifier() else "an array"


def bytes_of_string(node: Node) -> bytes | None:
    """The characters of a string literal. Gives None for anything else, such as a wide string."""
    is_plain = node.kind == "STRING_LITERAL" and node.name.startswith('"')
    return ast.literal_eval(f"b{node.name}") if is_plain else None


def casts_to_reference(cast: Node) -> bool:
    """libclang drops the reference from a cast's type, so this looks at how it is written."""
    if cast.kind == "CXX_CONST_CAST_EXPR":
        return bool(cast.type.kind.name != "POINTER")
    words = [word for word, offset in cast.tokens() if offset < cast.operands[-1].span[0]]
    return next((word for word in words[::-1] if word not in "()>"), "") in ("&", "&&")


def lambda_introducer(node: Node) -> tuple[list[list[str]], list[str]]:
    """The words of each of a lambda's captures, and the words between those and its body."""
    body = node.children[-1].span[0]
    words = (word for word, _ in itertools.takewhile(lambda token: token[1] < body, node.tokens()))
    captures: list[list[str]] = [[]]
    depth = 0
    for word in words:
        depth += (word in ("[", "(", "{")) - (word in ("]", ")", "}"))
        if depth == 0:
            break
        if (word, depth) == (",", 1):
            captures.append([])
        elif (word, depth) != ("[", 1):
            captures[-1].append(word)
    return captures, [*words]


def clauses(statement: Node) -> tuple[list[list[Node]], list[Node]] | None:
    """The children in each clause of a statement's parentheses, and those after the parentheses.

    libclang leaves out an empty clause, so only the semicolons tell which is which. Gives None for
    a statement that comes from a macro, since its tokens are not known.
    """
    ends, depth = [], 0
    for k, (word, offset) in enumerate(statement.tokens(end=statement.children[-1].span[0])):
        if k == 0 and word not in ("if", "for", "while", "switch"):
            return None
        depth += (word in ("(", "{")) - (word in (")", "}"))
        if (word, depth) in ((";", 1), (")", 0)):
            ends.append(offset)
        if (word, depth) == (")", 0):
            break
    parts: list[list[Node]] = [[] for _ in range(len(ends) + 1)]
    # A variable that is declared in a condition may appear both by itself and in a statement.
    in_statements = {x for child in statement.children for x in child.children}
    for child in (x for x in statement.children if x not in in_statements):
        parts[sum(end < child.span[0] for end in ends)].append(child)
    return parts[:-1], parts[-1]


def variable_of_switch(switch: Node) -> Node | None:
    """The `a` of `switch (T a = ...; k)`, as in CHECK_EQ. libclang shows it only where used."""
    words = switch.tokens()
    start = [next(words) for _ in range(3)][-1][1]
    end = next(offset for word, offset in words if word == ";")
    used = {x.referenced for x in switch.walk() if x.kind == "DECL_REF_EXPR"}
    own = [x for x in used if x.is_authors and start <= x.span[0] < end]
    return own[0] if len(own) == 1 and own[0].span == (start, end) else None
