"""Reads calls, by inlining the function, the lambda or the constructor."""

from __future__ import annotations

import abc
import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

from ..ir import CALLABLE, Value
from ..request import OPENMP_DIRECTIVE, Refusal
from .expressions import zero_of
from .objects import Address, Frame
from .statements import Statements
from .tree import Node

_FUNCTIONS = ("FUNCTION_DECL", "CXX_METHOD", "CONVERSION_FUNCTION", "CONSTRUCTOR")
_MOST_CALLS = 20_000
_DEEPEST_CALL = 40


class Calls(Statements):
    def __init__(self, root: Node) -> None:
        super().__init__(root)
        self._active: list[Node] = []
        self._calls = 0
        # Whether the source has any OpenMP directive, for which each function must be searched.
        self._has_directives = False

    @abc.abstractmethod
    def known_call(
        self, function: Node, node: Node, this: Address | None, arguments: Sequence[Node]
    ) -> tuple[Any, bool] | None:
        """Like `call`, for a function that is not inlined. Gives None for any other."""

    def call(self, node: Node, target: Address | None = None) -> tuple[Any, bool]:
        function, arguments = node.referenced, node.arguments
        callee = node.operands[0] if node.operands else node
        if function is None and len(arguments) == 1 == len(node.operands):
            # libclang does not name the constructor of a copy that may be left out.
            return self._copy(node, arguments[0], target)
        if function and function.kind == "CONSTRUCTOR":
            return self._construct(node, function, target)
        this, start = None, len(self.statements)
        if _is_indirect(function, callee):
            function = self.callable_of(self.value(callee))[0]
        elif function.kind != "FUNCTION_DECL" and not function.has("static_method"):
            if len(arguments) > len(function.arguments):  # An operator, whose object comes first.
                this, arguments = self.address(arguments[0]), arguments[1:]
            else:
                this = self.object_of(callee.bare)
        self.visit(node)
        middle = len(self.statements)
        is_assignment = function.name == "operator=" and function.has("default_method")
        if not (function.is_authors or is_assignment):
            known = self.known_call(function, node, this, arguments)
            if known:
                return known
        passed = self.pass_arguments(function, arguments)
        self.unordered.append([self.statements[start:middle], self.statements[middle:]])
        if this and is_assignment:
            self.copy_object(this, passed[0], self.layout(function.parent.type))
            return this, True
        return self.inline(function, this, passed, target)

    def pass_arguments(self, function: Node, arguments: Sequence[Node]) -> list[Address]:
        """The object for each parameter."""
        if len(arguments) != len(function.arguments):
            self.refuse(f"it calls {function.name}, which takes any number of arguments")
        named = (function.definition or function).arguments

        def passed(k: int, argument: Node) -> Address:
            # Unlike the parameter's own type, the function's has a pointer in place of an array.
            layout = self.layout(function.type.argument_types()[k].get_canonical())
            if argument.span == (0, 0) and not argument.operands:
                argument = function.arguments[k].initialiser or self.unsupported(argument)
            if layout.kind == "reference":
                return self.bound(argument, layout)
            address = self.allocate(layout, named[k].name if function.is_authors else "")
            self.initialise(address, layout, argument)
            return address

        return self.in_any_order([functools.partial(passed, *x) for x in enumerate(arguments)])

    def inline(
        self,
        function: Node,
        this: Address | None,
        arguments: Sequence[Address],
        target: Address | None = None,
    ) -> tuple[Any, bool]:
        definition = function.definition
        body = [x for x in definition.children if x.kind == "COMPOUND_STMT"] if definition else []
        if not body:
            self.refuse(f"it calls {function.name}, whose derivative is not known")
        if function.name == "__invoke":  # Its body is empty, and the compiler fills it in.
            self.refuse("it turns a lambda into a pointer to a function")
        if place := self._has_directives and definition.place_of_comment(OPENMP_DIRECTIVE):
            raise Refusal(place, "it shares out work with OpenMP, and not with parfor")
        if definition in self._active:
            self.refuse(f"{function.name} calls itself")
        self._calls += 1
        if self._calls > _MOST_CALLS or len(self._active) > _DEEPEST_CALL:
            self.refuse("it makes too many calls to inline them all")
        frame = self._frame_for(function, this)
        frame.variables |= zip(definition.arguments, arguments, strict=True)
        layout = self.layout(function.result_type)
        if layout.kind != "void":
            result = target if target and layout.kind == "struct" else self.allocate(layout)
            frame.result = result, layout

        outer, outer_place, self.frame = self.frame, self.place, frame
        self._active.append(definition)
        with self.scope("return"):
            if this and function.kind == "CONSTRUCTOR":
                self._initialise_members(definition, this)
            self.statement(body[0])
        self._active.pop()
        self.frame, self.place = outer, outer_place
        if frame.result is None:
            return None, False
        if layout.kind == "struct":
            return frame.result[0], True
        return self.load(*frame.result), layout.kind == "reference"

    def _frame_for(self, function: Node, this: Address | None) -> Frame:
        """A function starts with no variables, and a lambda with those that it has captured."""
        if this and function.name == "operator()":
            owner = self.layout(function.parent.type)
            if owner.kind == "number" and owner.slots == (CALLABLE,):
                captured = self.callable_of(self.load_slot(this, CALLABLE))[1]
                if captured:
                    return Frame(dict(captured.variables), captured.this)
        return Frame(this=this)

    def closure(self, node: Node) -> Value:
        captures, specifiers = _introduction(node)
        if "mutable" in specifiers or ["*", "this"] in captures:
            self.refuse("a lambda keeps state of its own")
        outer = self.frame
        self.frame = frame = dataclasses.replace(outer, variables=dict(outer.variables))
        listed = [x.referenced for x in node.children if x.kind == "VARIABLE_REF"]
        by_reference = {words[1] for words in captures if words[:1] == ["&"] and words[1:]}
        captured = listed
        if captures[0] == ["="]:
            used = (x.referenced for x in node.walk() if x.kind == "DECL_REF_EXPR")
            captured = [*dict.fromkeys(used)]
        copied = [x for x in captured if x in outer.variables and x.name not in by_reference]
        for variable in listed:
            if variable not in outer.variables:  # As in [half = n / 2].
                self.declare(variable)
        for variable in copied:
            layout = self.layout(variable.type)
            layout = self.layout(layout.element) if layout.kind == "reference" else layout
            frame.variables[variable] = self.allocate(layout, variable.name)
            self.copy_object(frame.variables[variable], outer.variables[variable], layout)
        self.frame = outer
        return self.number_of(node, frame)

    def construct_by_default(self, target: Address, declaration: Node) -> None:
        constructors = [x for x in declaration.pattern.children if x.kind == "CONSTRUCTOR"]
        found = [x for x in constructors if x.has("default_constructor")]
        if found and found[0].has("default_method"):
            for part in self.parts_of(self.layout(declaration.type)):
                self.initialise_part(target, part)
        elif found and declaration.pattern is declaration and not found[0].arguments:
            self.inline(found[0], target, [])
        else:
            self.refuse(f"a {declaration.name} is left to its default constructor. Initialise it")

    def _copy(self, node: Node, source: Node, target: Address | None) -> tuple[Any, bool]:
        layout = self.layout(node.type)
        if layout.is_scalar:
            return self.converted(source, layout), False
        target = target or self.allocate(layout)
        if layout.is_view:  # It may become a view of const elements.
            self.copy_object(target, self.address(source), layout)
        else:
            self.initialise(target, layout, source)
        return target, True

    def _construct(self, node: Node, function: Node, target: Address | None) -> tuple[Any, bool]:
        layout, arguments = self.layout(node.type), node.arguments
        is_plain = function.has("default_method")
        if len(arguments) == 1 and (is_plain or layout.is_scalar or layout.is_view):
            return self._copy(node, arguments[0], target)
        if layout.is_scalar:
            return zero_of(layout), False
        target, own = target or self.allocate(layout), self.layout(function.parent.type)
        defaults = (x.initialiser or self._has_defaults(self.layout(x.type)) for x in own.fields)
        if is_plain and not any(defaults):
            self.clear(target, layout.slots)
            return target, True
        # For an array, the expression stands for the construction of each element.
        for offset in range(0, layout.size or 1, own.size or 1):
            address = self.moved(target, offset)
            if is_plain:
                self.clear(address, own.slots)
                for part in self.parts_of(own):
                    self.initialise_part(address, part)
            else:
                self.inline(function, address, self.pass_arguments(function, arguments))
        return target, True

    def _initialise_members(self, constructor: Node, this: Address) -> None:
        layout, children = self.layout(constructor.parent.type), constructor.children
        written = {
            a.referenced: b for a, b in itertools.pairwise(children) if a.kind == "MEMBER_REF"
        }
        spelled = [x for x in constructor.operands if x.span[0] > constructor.span[0]]
        others = [x for x in spelled if x not in written.values()]
        if others and self.layout(others[-1].type) is layout:  # It passes the work to another.
            self.initialise(this, layout, others[-1])
            return
        for offset, inner, member in self.parts_of(layout):
            if member in written:
                self.initialise(self.moved(this, offset), inner, written[member])
            else:
                self.initialise_part(this, (offset, inner, member))


def _is_indirect(function: Node | None, callee: Node) -> bool:
    """Whether a call goes through a pointer to a function, which another call may return."""
    if function is None or function.kind not in _FUNCTIONS:
        return True
    return callee.bare.kind == "CALL_EXPR" and not function.name.startswith("operator")


def _introduction(node: Node) -> tuple[list[list[str]], list[str]]:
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
