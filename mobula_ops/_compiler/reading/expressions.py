"""Reads expressions.

libclang does not say whether an expression is an lvalue. So whoever needs one asks for what it
needs: `value` for a number or a pointer, or `address` for an object.
"""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..._dtypes import BOOL, DTYPES, INT64, DType
from ..folding import COMPARISONS, converted
from ..ir import CALLABLE, Value, constant
from .layouts import Layout
from .objects import NULL, Address, Objects, Scalar
from .tree import Node

_INT = DTYPES["int32"]
EXPLICIT_CASTS = (
    "CSTYLE_CAST_EXPR",
    "CXX_FUNCTIONAL_CAST_EXPR",
    "CXX_STATIC_CAST_EXPR",
    "CXX_CONST_CAST_EXPR",
)
_LITERALS = (
    *("INTEGER_LITERAL", "FLOATING_LITERAL", "CHARACTER_LITERAL", "CXX_BOOL_LITERAL_EXPR"),
    *("CXX_UNARY_EXPR", "SIZE_OF_PACK_EXPR"),
)
_FAILURES = (
    "fail",
    "refuse_draw",
    "__assert_fail",
    "abort",
    "__builtin_unreachable",
    "__builtin_trap",
)
_FUNCTIONS = ("FUNCTION_DECL", "CXX_METHOD")
_CHANGING_FUNCTIONS = (
    *("atomic_add", "swap"),
    *("operator=", "operator+=", "operator-=", "operator*=", "operator/="),
)
_DESCRIPTIONS = {
    "CXX_REINTERPRET_CAST_EXPR": "it uses reinterpret_cast",
    "BUILTIN_BIT_CAST_EXPR": "it reads the bits of a number",
    "CXX_NEW_EXPR": "it allocates memory",
    "GOTO_STMT": "it uses goto",
    "LABEL_STMT": "it uses goto",
    "CXX_TRY_STMT": "it catches exceptions",
}


class Expressions(Objects, abc.ABC):
    # The later layers provide these.

    @abc.abstractmethod
    def initialise(self, target: Address, layout: Layout, node: Node) -> None: ...

    @abc.abstractmethod
    def call(self, node: Node, target: Address | None = None) -> tuple[Any, bool]:
        """Returns the result, and whether that is the address of an object. A struct that is
        returned by value goes to `target`, if there is one."""

    @abc.abstractmethod
    def closure(self, node: Node) -> Value: ...

    @abc.abstractmethod
    def global_address(self, variable: Node) -> Address: ...

    def visit(self, node: Node) -> None:
        if node.is_authors:
            self.place = node.place

    def unsupported(self, node: Node) -> Any:
        kind = node.kind.removeprefix("CXX_").lower().replace("_", " ")
        self.refuse(_DESCRIPTIONS.get(node.kind, f"it has a construct that is not known ({kind})"))

    def discard(self, node: Node) -> None:
        """Evaluates an expression for what it does."""
        self.visit(node)
        if is_failure(node):
            self.emit("fail")
            return
        if _calls(node, "Print", ("printf", "UNUSED")):
            if any(map(_may_change_something, node.walk())):
                self.refuse("it may change something in the arguments of LOG, printf or UNUSED")
            return
        node = node.bare
        if node.kind == "CALL_EXPR":
            self.call(node)
        elif node.kind in EXPLICIT_CASTS and self.layout(node.type).kind == "void":
            for operand in node.operands[-1:]:
                self.discard(operand)
        elif node.kind == "CONDITIONAL_OPERATOR":
            self._conditional(node, self.discard)
        elif node.kind == "BINARY_OPERATOR" and node.operator == ",":
            for operand in node.operands:
                self.discard(operand)
        elif self._is_lvalue(node) or not self.layout(node.type).is_scalar:
            if self.layout(node.type).kind != "void" or node.operands:
                self.address(node)
        else:
            self.value(node)

    def condition(self, node: Node) -> Value:
        return self.truth(self.value(node))

    def value(self, node: Node) -> Scalar:
        self.visit(node)
        kind, layout = node.kind, self.layout(node.type)
        if kind in _LITERALS or (kind == "DECL_REF_EXPR" and self._is_constant(node)):
            return self._constant(node, layout)
        if kind == "DECL_REF_EXPR" and node.referenced.kind in _FUNCTIONS:
            return self.number_of(node.referenced)
        if kind in ("CXX_NULL_PTR_LITERAL_EXPR", "GNU_NULL_EXPR"):
            return NULL if layout.kind == "pointer" else constant(0, INT64)
        if kind == "CXX_THIS_EXPR":
            return self.frame.this
        if kind == "LAMBDA_EXPR":
            return self.closure(node)
        if kind == "CALL_EXPR":
            result, is_address = self.call(node)
            return self.load(result, layout) if is_address else result
        if kind == "CONDITIONAL_OPERATOR":
            return self._conditional(node, self.value)
        if kind == "INIT_LIST_EXPR" and layout.is_scalar:
            return self.converted(node.operands[0], layout) if node.operands else zero_of(layout)
        if self._is_lvalue(node):
            return self.load(self.address(node), layout)
        if kind in ("UNEXPOSED_EXPR", "PAREN_EXPR", *EXPLICIT_CASTS):
            operand = self.wrapped(node)
            return self.converted(operand, layout) if operand else self._constant(node, layout)
        if kind == "UNARY_OPERATOR":
            return self._unary(node, node.operands[0])
        return self._binary(node) if kind == "BINARY_OPERATOR" else self.unsupported(node)

    def address(self, node: Node) -> Address:
        """The object that an expression names, or else a temporary one with its value."""
        self.visit(node)
        kind, layout = node.kind, self.layout(node.type)
        if self._is_lvalue(node):
            return self._lvalue(node, layout)
        if kind == "CALL_EXPR" and not layout.is_scalar:
            return self.call(node)[0]  # type: ignore[no-any-return]
        if kind == "CALL_EXPR":
            result, is_address = self.call(node)
            return result if is_address else self.temporary(result, layout)
        if kind == "CONDITIONAL_OPERATOR" and all(map(self._names_object, node.operands[1:])):
            return self._conditional(node, self.address)  # type: ignore[no-any-return]
        if kind == "BINARY_OPERATOR" and node.operator == ",":
            self.discard(node.operands[0])
            return self.address(node.operands[1])
        is_cast = kind in EXPLICIT_CASTS and _casts_to_reference(node)
        # A cast that copies a struct has the constructor's call inside it.
        is_struct_cast = kind in EXPLICIT_CASTS and layout.kind == "struct"
        is_wrapper = is_cast or is_struct_cast or kind in ("UNEXPOSED_EXPR", "PAREN_EXPR")
        if is_wrapper and (operand := self.wrapped(node)):
            if self._is_same_object(self.layout(operand.type), layout):
                return self.address(operand)
            if is_cast:
                self.refuse("it casts a reference to another type")
        address = self.allocate(layout)
        self.initialise(address, layout, node)
        return address

    def temporary(self, value: Scalar, layout: Layout) -> Address:
        address = self.allocate(layout)
        self.store(address, value)
        return address

    def in_any_order(self, operands: Sequence[Callable[[], Any]]) -> list[Any]:
        """Evaluates operands whose order C++ leaves open. A later pass checks that this is safe."""
        results, parts = [], []
        for operand in operands:
            start = len(self.statements)
            results.append(operand())
            parts.append(self.statements[start:])
        if sum(map(bool, parts)) > 1:
            self.unordered.append(parts)
        return results

    def wrapped(self, node: Node) -> Node | None:
        """The operand of a cast or of parentheses, or None for a constant such as `T()`."""
        if node.kind == "UNEXPOSED_EXPR" and [x.span for x in node.operands] != [node.span]:
            return self.unsupported(node) if node.operands and node.number is None else None
        return node.operands[-1]

    def converted(self, node: Node, layout: Layout) -> Scalar:
        """The expression's value, in another scalar type."""
        if node.type.kind.name == "LONGDOUBLE" and node.bare.kind == "FLOATING_LITERAL":
            # g++ writes DBL_EPSILON and its like as a cast of a `long double`.
            return converted(node.bare.number, layout.slots[0])
        own = self.layout(node.type)
        value: Scalar
        if own.kind == "array":
            value, own = self.address(node), Layout("pointer", (), own.element)
        elif own.is_scalar:
            value = self.value(node)
        else:
            self.refuse(f"it converts a {node.type.spelling} in a way that is not known")
        if layout.slots == (BOOL,):
            return self.truth(value)
        if layout.kind == own.kind == "number":
            return self.cast(value, layout.slots[0])
        if layout.kind == "pointer" and (value is NULL or getattr(value, "constant", None) == 0):
            return NULL
        if not self._is_same_object(own, layout):
            self.refuse("it casts a pointer to another type")
        return value

    def _is_same_object(self, first: Layout, second: Layout) -> bool:
        if first.kind == second.kind and first.element is not None and second.element is not None:
            return self._is_same_object(self.layout(first.element), self.layout(second.element))
        return first is second

    def _is_lvalue(self, node: Node) -> bool:
        """True for the kinds of expression that always name an object."""
        kind = node.kind
        if kind == "DECL_REF_EXPR":
            return not (node.referenced.kind in _FUNCTIONS or self._is_constant(node))
        if kind == "UNARY_OPERATOR":
            is_function = (
                self.layout(node.type).slots == (CALLABLE,)
                and self.layout(node.operands[0].type).kind == "number"
            )
            return node.operator in ("++", "--") or (node.operator == "*" and not is_function)
        if kind == "BINARY_OPERATOR":
            return node.operator == "="
        return kind in ("MEMBER_REF_EXPR", "ARRAY_SUBSCRIPT_EXPR", "COMPOUND_ASSIGNMENT_OPERATOR")

    def _names_object(self, node: Node) -> bool:
        node = node.bare
        if node.kind == "CONDITIONAL_OPERATOR":
            return all(map(self._names_object, node.operands[1:]))
        function = node.referenced if node.kind == "CALL_EXPR" else None
        if function and function.kind in (*_FUNCTIONS, "CONVERSION_FUNCTION"):
            return self.layout(function.result_type).kind == "reference"
        return self._is_lvalue(node)

    def _is_constant(self, node: Node) -> bool:
        """Whether a name stands for a number that the compiler knows."""
        declaration = node.referenced
        if declaration in self.frame.variables or declaration.kind in _FUNCTIONS:
            return False
        return self.layout(node.type).kind == "number" and node.number is not None

    def _constant(self, node: Node, layout: Layout) -> Scalar:
        if layout.kind == "pointer" and node.name == "" and node.span[0] < node.span[1]:
            return NULL
        if node.number is None or layout.kind != "number":
            return self.unsupported(node)
        return converted(node.number, layout.slots[0])

    def _lvalue(self, node: Node, layout: Layout) -> Address:
        operands = node.operands
        if node.kind == "DECL_REF_EXPR":
            return self.frame.variables.get(node.referenced) or self.global_address(node.referenced)
        if node.kind == "MEMBER_REF_EXPR":
            return self._member(node)
        if node.kind == "ARRAY_SUBSCRIPT_EXPR":
            values = self.in_any_order([functools.partial(self.value, x) for x in operands])
            pointer, index = sorted(values, key=lambda x: isinstance(x, Value))
            return self.element(pointer, index, layout)
        if node.operator == "*":
            return self.value(operands[0])  # type: ignore[no-any-return]
        if node.kind == "UNARY_OPERATOR":
            return self._increment(node, operands[0])[0]
        # C++17 says that the right side comes first, but g++ may read its variables later.
        value, address = self.in_any_order(
            [lambda: self.value(operands[1]), lambda: self.assigned(operands[0])]
        )
        if node.operator == "=":
            self.store(address, value)
        else:
            self._update(address, layout, node.operator[:-1], value)
        return address  # type: ignore[no-any-return]

    def assigned(self, node: Node) -> Address:
        """The address of an object that will be changed, and so must not be a temporary copy."""
        inner = node.bare
        is_copy = inner.kind in EXPLICIT_CASTS and not _casts_to_reference(inner)
        if is_copy and self.layout(node.type).is_scalar:
            self.unsupported(inner)
        return self.address(node)

    def object_of(self, member: Node) -> Address:
        """The object whose field or method an expression names."""
        if not member.operands:
            return self.frame.this or self.unsupported(member)
        base = member.operands[0]
        return self.value(base) if self.layout(base.type).kind == "pointer" else self.address(base)

    def _member(self, node: Node) -> Address:
        member, address = node.referenced, self.object_of(node)
        if member.kind == "VAR_DECL":
            return self.global_address(member)
        if member.kind != "FIELD_DECL" or member not in self.layout(member.parent.type).fields:
            self.refuse(f"it reads the member '{node.name}' of a number")
        address = self.moved(address, self.layout(member.parent.type).fields[member])
        layout = self.layout(member.type)
        return self.load(address, layout) if layout.kind == "reference" else address

    def _update(self, address: Address, layout: Layout, symbol: str, operand: Value) -> None:
        """Does `*address symbol= operand`."""
        if layout.kind == "pointer":
            pointer = self.load(address, layout)
            self.store(address, self._offset_pointer(pointer, symbol, operand, layout))
            return
        dtype = layout.slots[0]
        # Adding to an output does not count as reading it, which would cost its gradient more.
        if symbol in "+-" and operand.dtype is dtype and dtype.is_float:
            term = operand if symbol == "+" else self.compute("negative", operand)
            self.emit("add_at", *address, term)
            return
        common = promoted(dtype) if symbol in ("<<", ">>") else operand.dtype
        old = self.cast(self.load(address, layout), common)
        self.store(address, self.cast(self.compute(symbol, old, operand), dtype))

    def _increment(self, node: Node, operand: Node) -> tuple[Address, Scalar]:
        """Does ++ or --, and returns the address and the old value."""
        address, layout = self.assigned(operand), self.layout(operand.type)
        old = self.load(address, layout)
        self._update(address, layout, node.operator[-1], constant(1, promoted(layout.slots[-1])))
        return address, old

    def _offset_pointer(
        self, pointer: Address, symbol: str, count: Value, layout: Layout
    ) -> Address:
        size = constant(self.layout(layout.element).size, INT64)
        slots = self.compute("*", self.cast(count, INT64), size)
        return pointer._replace(offset=self.compute(symbol, pointer.offset, slots))

    def _unary(self, node: Node, operand: Node) -> Scalar:
        symbol = node.operator
        if symbol in ("x++", "x--"):
            return self._increment(node, operand)[1]
        if symbol == "&" and operand.type.kind.name != "FUNCTIONPROTO":
            return self.address(operand)
        if symbol in ("&", "*", "+", "__extension__"):
            return self.value(operand)
        if symbol == "!":
            return self.compute("!", self.condition(operand))
        if symbol not in ("-", "~"):
            self.unsupported(node)
        return self.compute("negative" if symbol == "-" else "~", self.value(operand))

    def _binary(self, node: Node) -> Scalar:
        symbol, (left, right) = node.operator, node.operands
        if symbol == ",":
            self.discard(left)
            return self.value(right)
        if symbol in ("&&", "||"):
            sides = (lambda: self.condition(right), lambda: constant(symbol == "||", BOOL))
            return self.either(self.condition(left), *(sides if symbol == "&&" else sides[::-1]))
        a, b = self.in_any_order([lambda: self.value(left), lambda: self.value(right)])
        self.visit(node)
        if isinstance(a, Value) and isinstance(b, Value):
            return self.compute(symbol, a, b)
        if isinstance(a, Value) or isinstance(b, Value):
            pointer, count = (b, a) if isinstance(a, Value) else (a, b)
            return self._offset_pointer(pointer, symbol, count, self.layout(node.type))
        offsets = self.compute(symbol, a.offset, b.offset)
        if symbol in ("==", "!="):
            regions = self.compute(symbol, a.region, b.region)
            return self.compute("&" if symbol == "==" else "|", regions, offsets)
        if symbol in COMPARISONS:
            return offsets
        element = self.layout(self.layout(left.type).element)
        return self.compute("/", offsets, constant(element.size, INT64))

    def _conditional(self, node: Node, read: Callable[[Node], Any]) -> Any:
        test, first, second = node.operands
        condition = self.condition(test)
        if is_failure(first) or is_failure(second):
            with self.only_if(condition if is_failure(first) else self.compute("!", condition)):
                self.emit("fail")
            return read(second if is_failure(first) else first)
        return self.either(condition, lambda: read(first), lambda: read(second))


def is_failure(node: Node) -> bool:
    """Whether an expression ends the kernel with a failure, as CHECK, assert and throw do."""
    return node.bare.kind == "CXX_THROW_EXPR" or _calls(node, "Raise", _FAILURES)


def _calls(node: Node, owner: str, names: Sequence[str]) -> bool:
    """Whether it calls a method of that class of ours, or a library's function of such a name."""
    function = node.bare.referenced if node.bare.kind == "CALL_EXPR" else None
    if function is None or function.is_authors:
        return False
    return function.path[-1:] == (owner,) or function.name in names


def _may_change_something(node: Node) -> bool:
    if node.kind in ("UNARY_OPERATOR", "BINARY_OPERATOR"):
        return node.operator.lstrip("x") in ("++", "--", "=")
    if node.kind == "CALL_EXPR" and (function := node.referenced):
        return function.is_authors or function.name in _CHANGING_FUNCTIONS
    return node.kind == "COMPOUND_ASSIGNMENT_OPERATOR"


def promoted(dtype: DType) -> DType:
    return dtype if dtype.is_float or dtype.numpy.itemsize >= 4 else _INT


def zero_of(layout: Layout) -> Scalar:
    return NULL if layout.kind == "pointer" else constant(0, layout.slots[0])


def _casts_to_reference(cast: Node) -> bool:
    """libclang drops the reference from a cast's type, so this looks at how it is written."""
    if cast.kind == "CXX_CONST_CAST_EXPR":
        return bool(cast.type.kind.name != "POINTER")
    words = [word for word, offset in cast.tokens() if offset < cast.operands[-1].span[0]]
    return next((word for word in words[::-1] if word not in "()>"), "") in ("&", "&&")
