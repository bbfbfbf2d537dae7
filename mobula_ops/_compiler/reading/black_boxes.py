"""Lowers a call of a function that cannot be read, such as one with a union or from a library.

If it only turns numbers into a number, a derived kernel can call it too. That serves wherever no
gradient must pass through it, as under stop_gradient.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ..ir import BlackBox
from ..request import Place, Refusal
from .context import Reader, Returned
from .emitter import Address
from .layouts import is_number
from .syntax import FUNCTIONS
from .tree import Node, Type

# Of the functions without a body, these give the same result in the backward pass.
_REPEATABLE = re.compile(
    r"__builtin_(?!ia32_rd|readcyclecounter).*|__throw_.*|__assert_fail|operator (new|delete).*"
    r"|mem(cpy|move|set|cmp)|(m|c|re)alloc|free|abort|terminate|l?l?abs"
    r"|_Rb_tree_\w+|_M_(un)?hook|_M_next_bkt|_M_need_rehash|_Hash_bytes"
)
_MATH_HEADER = re.compile(r"(math|complex)\w*(\.h)?$")
_CODE = (*FUNCTIONS, "CONSTRUCTOR", "DESTRUCTOR", "CONVERSION_FUNCTION")


def call_unread(
    reader: Reader, function: Node, arguments: Sequence[Address], refusal: Refusal
) -> Returned:
    """`refusal` says why the function cannot be read. It is raised unless a call will serve."""
    ir, name = reader.ir, _name_of(function)
    kinds = [_referred(x.get_canonical()) for x in function.type.argument_types()]
    are_numbers = all(is_number(function, x) for x in (*kinds, function.result_type))
    if not (name and are_numbers and all(map(_is_repeatable, _reached(function)))):
        raise refusal
    values = [ir.load(x, reader.layout(y)) for x, y in zip(arguments, kinds, strict=True)]
    box = BlackBox(name, tuple(x.spelling.removeprefix("const ") for x in kinds), refusal.reason)
    caller, ir.is_whole = ir.place, False
    ir.place = refusal.place if isinstance(refusal.place, Place) else caller
    result = ir.emit(
        "call", *values, dtype=reader.layout(function.result_type).slots[0], target=box
    )
    ir.place = caller
    return Returned(result)


def _referred(kind: Type) -> Type:
    """A `const T&` is as good as a T."""
    target = kind.get_pointee()
    is_for_reading = kind.kind.name == "LVALUEREFERENCE" and target.is_const_qualified()
    return target.get_canonical() if is_for_reading else kind


def _name_of(function: Node) -> str | None:
    """As any later code of the source can spell it."""
    arguments = [str(getattr(x, "spelling", x)) for x in function.template_arguments]
    path = [x for x in function.path if x]  # An anonymous namespace has no name.
    name = "::".join(["", *path, function.name]) + f"<{', '.join(arguments)}>" * bool(arguments)
    is_free = function.kind == "FUNCTION_DECL" and None not in function.template_arguments
    return name if is_free and "(" not in name else None


def _reached(function: Node) -> Iterator[Node]:
    """The functions that it may run, and the variables outside them that those use."""
    pending, seen = [function], {function}
    while pending:
        yield (declaration := pending.pop())
        if declaration.kind in _CODE and declaration.definition:
            for node in declaration.definition.walk():
                found = _uses(node)
                pending += (x for x in found if x not in seen)
                seen.update(found)


def _uses(node: Node) -> list[Node]:
    if node.kind == "ASM_STMT":
        return [node]
    if not (node.kind.endswith(("_REF_EXPR", "CALL_EXPR")) and (named := node.referenced)):
        return []
    if named.kind == "CONSTRUCTOR":
        return [named, *(x for x in named.parent.pattern.children if x.kind == "DESTRUCTOR")]
    is_global = named.kind == "VAR_DECL" and not named.is_local
    return [named] if is_global or named.kind in _CODE else []


def _is_repeatable(node: Node) -> bool:
    if node.kind == "VAR_DECL":
        return node.type.spelling.startswith("const ") and "*" not in node.type.spelling
    if node.kind == "ASM_STMT" or (node.kind == "CXX_METHOD" and node.has("virtual_method")):
        return False
    if node.definition or node.kind == "DESTRUCTOR" or node.has("default_method"):
        return True
    if node.path[:1] == ("std",) and node.template_arguments:  # As std::move, which is built in.
        return True
    is_promised = any(x.kind == "CONST_ATTR" for x in node.children)
    is_math = not node.is_authors and _MATH_HEADER.search(node.place.file)
    return bool(is_promised or is_math or _REPEATABLE.fullmatch(node.name))
