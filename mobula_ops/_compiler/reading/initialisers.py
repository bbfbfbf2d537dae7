"""Reads what gives an object its first value, such as a list in braces or another object."""

from __future__ import annotations

import abc
import collections

from ..ir import Statement
from .expressions import EXPLICIT_CASTS, Expressions
from .layouts import Layout
from .objects import Address, Frame
from .tree import Node

# A part of an array or a struct: its offset, its layout, and its field if it is a struct's.
_Part = tuple[int, Layout, Node | None]


class Initialisers(Expressions):
    def __init__(self, root: Node) -> None:
        super().__init__(root)
        self._globals: dict[Node, Address] = {}
        # The statements that fill the global tables. They go at the start of the program.
        self.prologue: list[Statement] = []

    def initialise(self, target: Address, layout: Layout, node: Node) -> None:
        self.visit(node)
        if layout.kind == "reference":
            self.store(target, self.bound(node, layout))
        elif layout.is_scalar:
            self.store(target, self.converted(node, layout))
        elif node.kind == "INIT_LIST_EXPR":
            items = collections.deque(node.operands)
            is_single = len(items) == 1 and items[0].kind != "INIT_LIST_EXPR"
            if is_single and self.layout(items[0].type) is layout:
                self.initialise(target, layout, items[0])
            else:
                self._fill(target, layout, items)
        elif node.kind == "CALL_EXPR":
            result, _ = self.call(node, target)
            if result is not target:
                self.copy_object(target, result, layout)
        elif node.kind == "CONDITIONAL_OPERATOR":
            self._conditional(node, lambda side: self.initialise(target, layout, side))
        elif node.kind == "BINARY_OPERATOR" and node.operator == ",":
            self.discard(node.operands[0])
            self.initialise(target, layout, node.operands[1])
        elif node.kind in ("UNEXPOSED_EXPR", "PAREN_EXPR", *EXPLICIT_CASTS):
            self._initialise_from_inside(target, layout, node)
        elif self._is_lvalue(node):
            self.copy_object(target, self.address(node), layout)
        else:
            self.unsupported(node)

    def bound(self, node: Node, reference: Layout) -> Address:
        """The object to which a reference is bound."""
        layout = self.layout(reference.element)
        if not self._is_same_object(self.layout(node.type), layout):
            address = self.allocate(layout)
            self.initialise(address, layout, node)
            return address
        return self.assigned(node) if reference.is_for_writing else self.address(node)

    def by_default(self, target: Address, layout: Layout) -> None:
        """Does what a constructor does for a part that it does not mention."""
        if layout.has_constructors and layout.declaration:
            self.construct_by_default(target, layout.declaration)
        elif self._has_defaults(layout):
            for offset, inner, member in self.parts_of(layout):
                self.initialise_part(target, (offset, inner, member))

    @abc.abstractmethod
    def construct_by_default(self, target: Address, declaration: Node) -> None: ...

    def initialise_part(self, whole: Address, part: _Part) -> None:
        """Gives it the default that its field declares, or else that of its type."""
        offset, layout, member = part
        if member is None or member.initialiser is None:
            self.by_default(self.moved(whole, offset), layout)
            return
        outer, self.frame = self.frame, Frame(this=whole)
        self.initialise(self.moved(whole, offset), layout, member.initialiser)
        self.frame = outer

    def parts_of(self, layout: Layout) -> list[_Part]:
        if layout.kind != "array":
            return [(offset, self.layout(x.type), x) for x, offset in layout.fields.items()]
        inner = self.layout(layout.element)
        return [(offset, inner, None) for offset in range(0, layout.size, inner.size or 1)]

    def global_address(self, variable: Node) -> Address:
        """A constant from outside the kernel becomes a local object of the whole program."""
        variable = variable.definition or variable
        if variable not in self._globals:
            kind = variable.type
            is_constant = kind.spelling.startswith("const ") and "*" not in kind.spelling
            if variable.kind != "VAR_DECL" or not is_constant:
                self.refuse(f"it uses '{variable.name}', which is neither local nor a constant")
            if variable.initialiser is None:
                self.refuse(f"the value of '{variable.name}' is not known")
            outer, self.frame = self.frame, Frame()
            with self.apart() as block:
                if (layout := self.layout(kind)).kind == "reference":
                    self._globals[variable] = self.bound(variable.initialiser, layout)
                else:
                    self._globals[variable] = self.allocate(layout, variable.name)
                    self.initialise(self._globals[variable], layout, variable.initialiser)
            self.frame = outer
            self.prologue += block.statements
        return self._globals[variable]

    def _initialise_from_inside(self, target: Address, layout: Layout, node: Node) -> None:
        operand = self.wrapped(node)
        if operand is None:
            self._fill(target, layout, collections.deque())
            return
        is_written_list = operand.kind == "INIT_LIST_EXPR" and node.kind != "UNEXPOSED_EXPR"
        if not is_written_list and self.layout(operand.type) is not layout:
            self.refuse(f"it makes a {node.type.spelling} in a way that is not known")
        self.initialise(target, layout, operand)

    def _fill(self, target: Address, layout: Layout, items: collections.deque[Node]) -> None:
        """Fills an array or a plain struct with as many of the items as it takes."""
        if layout.has_constructors:
            self.refuse(
                "a struct with a constructor stands in a list in braces. Write its type there"
            )
        for part in self.parts_of(layout):
            offset, inner, _ = part
            if not items and layout.kind == "array" and not self._has_defaults(inner):
                self.clear(self.moved(target, offset), layout.slots[offset:])
                return
            if not items:
                self.clear(self.moved(target, offset), inner.slots)
                self.initialise_part(target, part)
            elif inner.kind not in ("array", "struct") or self._is_whole(items[0], inner):
                self.initialise(self.moved(target, offset), inner, items.popleft())
            else:  # The braces round this part have been left out.
                self._fill(self.moved(target, offset), inner, items)

    def _is_whole(self, item: Node, layout: Layout) -> bool:
        if item.kind == "INIT_LIST_EXPR":
            return True
        own = self.layout(item.type)
        if own.kind == "void":
            self.refuse("it names a field in a list in braces")
        return own is layout

    def _has_defaults(self, layout: Layout) -> bool:
        parts = self.parts_of(layout)[: 1 if layout.kind == "array" else None]
        return layout.has_constructors or any(
            (member and member.initialiser) or self._has_defaults(inner)
            for _, inner, member in parts
        )
