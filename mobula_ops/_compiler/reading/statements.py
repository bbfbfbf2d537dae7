"""Reads statements."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator

from ..._dtypes import BOOL, INT64
from ..ir import Loop, Scope, Value, constant
from .expressions import is_failure
from .initialisers import Initialisers
from .layouts import Layout
from .objects import Address
from .tree import Node

_JUMPS = {"BREAK_STMT": "break", "CONTINUE_STMT": "continue", "RETURN_STMT": "return"}
_LABELS = ("CASE_STMT", "DEFAULT_STMT")


class Statements(Initialisers):
    def statement(self, node: Node) -> None:
        self.visit(node)
        kind = node.kind
        if kind in ("COMPOUND_STMT", "NULL_STMT", "UNEXPOSED_STMT"):
            # The last of these is a statement with an attribute, or after a pragma.
            for child in node.children if kind != "UNEXPOSED_STMT" else node.children[-1:]:
                self.statement(child)
        elif kind in ("DECL_STMT", "VAR_DECL"):
            for child in node.children if kind == "DECL_STMT" else [node]:
                self.declare(child)
        elif kind in _JUMPS:
            self._jump(node, _JUMPS[kind])
        elif reader := getattr(self, f"_{kind.lower()}", None):  # Such as `_if_stmt`.
            reader(node)
        elif kind.endswith("_STMT"):
            self.unsupported(node)
        else:
            self.discard(node)

    def declare(self, node: Node) -> None:
        self.visit(node)
        bindings = [x for x in node.children if x.kind == "UNEXPOSED_DECL"]
        if (node.kind != "VAR_DECL" and not bindings) or not node.is_local:
            return
        layout, value = self.layout(node.type), node.initialiser
        if layout.kind == "reference":
            address, layout = self.bound(value, layout), self.layout(layout.element)
            self.frame.variables[node] = address
        else:
            address = self.allocate(layout, "" if bindings else node.name)
            self.frame.variables[node] = address
            if value:
                self.initialise(address, layout, value)
        if bindings:
            self._bind_parts(bindings, address, layout)

    def _bind_parts(self, names: list[Node], address: Address, layout: Layout) -> None:
        """For `auto [a, b] = ...`."""
        parts = self.parts_of(layout)
        if len(parts) == 1 and parts[0][1].kind == "array" and len(names) != 1:  # A std::array.
            parts = self.parts_of(parts[0][1])
        if len(parts) != len(names) or any(inner.kind == "reference" for _, inner, _ in parts):
            self.refuse("it unpacks something other than an array or a plain struct")
        for name, (offset, _, _) in zip(names, parts, strict=True):
            self.frame.variables[name] = self.moved(address, offset)

    @contextlib.contextmanager
    def scope(self, jump: str) -> Iterator[None]:
        """Makes this kind of jump lead to the end of what is written inside."""
        outer, label = self.frame.labels, object()
        self.frame.labels = outer | {jump: label}
        with self.block() as body:
            yield
        self.frame.labels = outer
        self.statements.append(Scope(label, body))

    def _jump(self, node: Node, jump: str) -> None:
        if node.operands and self.frame.result:
            self.initialise(*self.frame.result, node.operands[0])
        elif node.operands:
            self.discard(node.operands[0])
        self.emit("jump", target=self.frame.labels[jump])

    def _header(self, node: Node) -> tuple[list[list[Node]], list[Node]]:
        """The children in each part of a statement's parentheses, and those after them.

        libclang leaves out an empty part, so only the semicolons tell which is which.
        """
        ends, depth = [], 0
        for k, (word, offset) in enumerate(node.tokens()):
            if k == 0 and word not in ("if", "for", "while", "switch"):
                self.refuse("it calls a function of the system's that is written with macros")
            depth += (word in ("(", "{")) - (word in (")", "}"))
            if (word, depth) in ((";", 1), (")", 0)):
                ends.append(offset)
            if (word, depth) == (")", 0):
                break
        parts: list[list[Node]] = [[] for _ in range(len(ends) + 1)]
        # A variable that is declared in a condition may appear both by itself and in a statement.
        in_statements = {x for child in node.children for x in child.children}
        for child in (x for x in node.children if x not in in_statements):
            parts[sum(end < child.span[0] for end in ends)].append(child)
        return parts[:-1], parts[-1]

    def _test(self, nodes: list[Node], read: Callable[[Node], Value]) -> Value:
        """Reads a condition, after any statements before it."""
        for node in nodes[:-1]:
            self.statement(node)
        return read(nodes[-1]) if nodes else constant(True, BOOL)

    def _if_stmt(self, node: Node) -> None:
        header, sides = self._header(node)
        condition = self._test([x for part in header for x in part], self.condition)
        then, otherwise = (functools.partial(self._all, sides[k : k + 1]) for k in (0, 1))
        self.either(condition, then, otherwise)

    def _all(self, nodes: list[Node]) -> None:
        for node in nodes:
            self.statement(node)

    def _while_stmt(self, node: Node) -> None:
        (test,), body = self._header(node)
        if is_failure(body[0]):  # This is how CHECK is written.
            with self.only_if(self._test(test, self.condition)):
                self.emit("fail")
        else:
            self._written_loop(test, body, [])

    def _for_stmt(self, node: Node) -> None:
        (start, test, step), body = self._header(node)
        self._all(start)
        self._written_loop(test, body, step)

    def _written_loop(self, test: list[Node], body: list[Node], step: list[Node]) -> None:
        self._loop(
            lambda: self._test(test, self.condition),
            lambda: self._all(body),
            lambda: self._all(step),
        )

    def _loop(
        self, test: Callable[[], Value], run: Callable[[], None], step: Callable[[], None]
    ) -> None:
        place = self.place
        with self.scope("break"):
            with self.block() as body:
                again = test()
                with self.only_if(again):
                    with self.scope("continue"):
                        run()
                    step()
            self.statements.append(Loop(body, place, again=again))

    def _do_stmt(self, node: Node) -> None:
        place = self.place
        with self.scope("break"):
            with self.block() as body:
                with self.scope("continue"):
                    self.statement(node.children[0])
                again = self.condition(node.children[1])
            self.statements.append(Loop(body, place, again=again))

    def _cxx_for_range_stmt(self, node: Node) -> None:
        variable, items, body = node.children
        # A list in braces is an array inside a std::initializer_list.
        items = items.bare if self.layout(items.bare.type).kind == "array" else items
        layout = self.layout(items.type)
        if layout.is_struct_named("std", "array"):
            layout = self.parts_of(layout)[0][1]
        if layout.kind != "array" or variable.kind != "VAR_DECL":
            self.refuse("a range-based for loop runs over something other than an array")
        first = self.address(items)
        inner, own = self.layout(layout.element), self.layout(variable.type)
        position = self.variable(INT64)

        def run() -> None:
            address = self.element(first, self.read(position), inner)
            target = self.layout(own.element) if own.kind == "reference" else own
            if target is not inner or own is target:
                source, address = address, self.allocate(target, variable.name)
                if target.kind == "number":
                    self.store(address, self.cast(self.load(source, inner), target.slots[0]))
                elif self._is_same_object(target, inner):
                    self.copy_object(address, source, inner)
                else:
                    self.unsupported(node)
            self.frame.variables[variable] = address
            self.statement(body)

        count, one = constant(layout.size // inner.size, INT64), constant(1, INT64)
        self._loop(
            lambda: self.compute("<", self.read(position), count),
            run,
            lambda: self.write(position, self.compute("+", self.read(position), one)),
        )

    def _declare_in_switch(self, node: Node) -> None:
        """For `switch (T a = ...; k)`, as in CHECK_EQ. libclang shows `a` only where it is used."""
        words = node.tokens()
        start = [next(words) for _ in range(3)][-1][1]
        end = next(offset for word, offset in words if word == ";")
        used = {x.referenced for x in node.walk() if x.kind == "DECL_REF_EXPR"}
        own = [x for x in used if x.is_authors and start <= x.span[0] < end]
        if len(own) != 1 or own[0].span != (start, end):
            self.refuse("a switch starts with a statement")
        self.declare(own[0])

    def _switch_stmt(self, node: Node) -> None:
        header, (body,) = self._header(node)
        if len(header) == 2 and not header[0]:
            self._declare_in_switch(node)
        subject = self._test([x for part in header for x in part], self.value)
        # Each section is its labels, with None for `default`, and the statements after them.
        sections: list[tuple[list[Value | None], list[Node]]] = []
        for child in body.children if body.kind == "COMPOUND_STMT" else [body]:
            if child.kind in _LABELS or not sections:
                sections.append(([], []))
            while child.kind in _LABELS:
                *values, child = child.children
                if len(values) > 1:
                    self.refuse("a case has a range of values")
                value = values and self.cast(self.value(values[0]), subject.dtype)
                sections[-1][0].append(self.compute("==", subject, value) if value else None)
            sections[-1][1].append(child)
        is_default = self.compute("!", self.any_of(x for tests, _ in sections for x in tests if x))
        has_begun = constant(False, BOOL)
        with self.scope("break"):
            for tests, statements in sections:
                has_begun = self.any_of([has_begun, *(x or is_default for x in tests)])
                self.either(has_begun, functools.partial(self._all, statements), lambda: None)
