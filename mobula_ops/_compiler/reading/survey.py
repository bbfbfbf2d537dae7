"""Follows an opaque kernel through its syntax tree, to see what its loops read and write.

Unlike the reader, this refuses nothing. It follows each call of the author's own functions, and
keeps for each pointer all the objects that it may point to. Of a library's function it knows only
the declaration. hazards.py draws the conclusions.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ..._source.signature import Form
from ..request import OUR_HEADERS, OWN_OPTIONS, ForwardSubject, Refusal, Survey, TranslationUnit
from .hazards import Hazards
from .kernel import find_kernel, on_own_thread
from .objects import Callee, Object, Scope, callees, pointees, targets_of
from .syntax import FUNCTIONS, WRAPPERS
from .tree import Node, Tree, Type, parse

Objects = set[Object]

_MOST_CALLS, _MOST_UNKNOWN_FUNCTIONS = 20_000, 8
_PARALLEL_LOOPS = ("for_each_index", "for_each_in_groups")
_ASKING = ("get_thread_num", "get_num_threads", "omp_get_thread_num", "omp_get_num_threads")
_SERIAL_LOOPS = ("FOR_STMT", "WHILE_STMT", "DO_STMT", "CXX_FOR_RANGE_STMT")
_REFERENCES = ("LVALUEREFERENCE", "RVALUEREFERENCE")
_CONTAINERS = {
    *("vector", "array", "valarray", "deque", "list", "basic_string", "bitset", "queue", "stack"),
    *("priority_queue", "map", "multimap", "set", "multiset", "unordered_map", "unordered_set"),
}
# These exist to be shared among threads.
_SYNCHRONISERS = {"mutex", "recursive_mutex", "shared_mutex", "atomic", "atomic_flag"}
# Functions that change nothing, although they may take something that is not const.
_ACCESSORS = {
    *("operator[]", "operator*", "operator->", "at", "data", "front", "back", "get", "find"),
    *("begin", "end", "rbegin", "rend", "next", "prev", "distance", "size", "reserve", "resize"),
    *("move", "forward", "ref", "addressof", "operator+", "operator-", "operator==", "operator!="),
    *("__builtin_prefetch", "del_array", "free", "UNUSED"),
}
_READERS = {"accumulate", "inner_product", "max_element", "min_element", "count", "count_if"}
_READERS |= {"lower_bound", "upper_bound", "find_if", "any_of", "all_of", "none_of", "equal"}
# Functions that do not read what they write. For a method that is its object, and for any other
# function the argument at this position.
_SETTERS = {"operator=", "assign", "clear", "fill"}
_DESTINATIONS = {"fill": 0, "fill_n": 0, "iota": 0, "memset": 0, "memcpy": 0, "memmove": 0}
_DESTINATIONS |= {"copy": 2, "copy_n": 2, "reverse_copy": 2, "partial_sum": 2, "transform": -2}


@dataclass
class _Frame:
    scope: Scope
    returned: Objects = field(default_factory=set)
    # Whether a parallel loop may have run before a `return`.
    returns_after_loop: bool = False


def parse_leniently(unit: TranslationUnit, refusal: Refusal) -> Tree | None:
    """For a source that `parse` has refused, but whose loops may still be plain to see.

    A built-in function of another compiler is taken to give the type of its first argument.
    """
    for _ in range(_MOST_UNKNOWN_FUNCTIONS):
        text = unit.text.replace(OWN_OPTIONS, b"")
        if unknown := re.search(r"undeclared identifier '(__\w+)'", refusal.reason):
            declaration = f"template <class A, class... B> A {unknown[1]}(A, B...);\n".encode()
            if declaration not in text:
                text = text.replace(OUR_HEADERS, OUR_HEADERS + declaration, 1)
        if text == unit.text:
            break
        try:
            return parse(unit := unit._replace(text=text))
        except Refusal as next_refusal:
            refusal = next_refusal
    return None


def survey_kernel(tree: Tree, subject: ForwardSubject, position: int) -> Survey:
    return on_own_thread(lambda _: _survey(find_kernel(tree, position)[1], subject))


def _survey(kernel: Node, subject: ForwardSubject) -> Survey:
    surveyor, arguments = _Surveyor(Hazards(subject.place)), []
    for name, kind, *_ in subject.parameters:
        arguments.append({argument := Object(name)})
        if kind.form not in (Form.NUMBER, Form.RANDOM):
            is_const = kind.const and kind.is_array
            array = Object(name, is_shared=True, is_const=is_const, is_element=True)
            argument.targets.add(array)
            # A struct may hold pointers to any arrays.
            array.targets.update([] if kind.is_array else [array])
    surveyor.inline(Callee(kernel), set(), arguments)
    return surveyor.hazards.survey([x.name for x in subject.parameters if x.type.is_array])


class _Surveyor:
    """Each expression gives the objects that it may stand for, and a plain number gives none."""

    def __init__(self, hazards: Hazards) -> None:
        self.hazards = hazards
        self._frame = _Frame(Scope({}, set()))
        self._globals: dict[Node, Objects] = {}
        self._active: list[Node] = []
        self._calls = 0

    def _visit(self, node: Node) -> Objects:
        if node.kind in (*WRAPPERS, "CXX_REINTERPRET_CAST_EXPR") and node.operands:
            return self._converted(node)
        if node.kind in _SERIAL_LOOPS:
            return self._serial_loop(node)
        if visit := getattr(self, f"_{node.kind.lower()}", None):
            return visit(node)  # type: ignore[no-any-return]
        if node.kind.endswith("_DECL") or node.kind == "CXX_UNARY_EXPR":  # A class, or `sizeof`.
            return set()
        return self._holding(targets_of(x for child in node.children for x in self._value(child)))

    def _value(self, node: Node) -> Objects:
        """For an expression whose value is used, and not only its address."""
        self.hazards.read(found := self._visit(node))
        return found

    def _new(self, name: str = "", is_element: bool = False) -> Object:
        return Object(name, self.hazards.loop, is_element=is_element)

    def _holding(self, targets: Iterable[Object | Callee]) -> Objects:
        """A temporary that points to these."""
        temporary = self._new()
        temporary.targets.update(targets)
        return {temporary} if temporary.targets else set()

    def _bound(self, name: str, kind: Type, given: Objects) -> Objects:
        """What a variable or a parameter of this type stands for."""
        if kind.kind.name in _REFERENCES and given:
            return given
        self.hazards.read(given)
        _copy(variable := {self._new(name)}, given)
        for part in (x for x in pointees(variable) if not (x.name or x.is_shared)):
            part.name = name
        return variable

    def _pointed_to(self, pointers: Objects) -> Objects:
        """A pointer that comes from nowhere, as from an integer, may point into any array."""
        return pointees(pointers) or {Object(is_shared=True, is_element=True)}

    # Statements.

    def _compound_stmt(self, node: Node) -> Objects:
        for child in node.children:
            if child.is_authors:
                self.hazards.place = child.place
            self._visit(child)
        return set()

    def _var_decl(self, node: Node) -> Objects:
        if node.is_local:
            given = self._visit(node.initialiser) if node.initialiser else set()
            self._frame.scope.variables[node] = self._bound(node.name, node.type, given)
        return set()

    def _unexposed_decl(self, node: Node) -> Objects:
        """Each name of a structured binding stands for the whole."""
        whole = {x for operand in node.operands for x in self._visit(operand)}
        is_reference = "&" in [word for word, _ in node.tokens()][:3]
        for name in (x for x in node.children if x.kind == "UNEXPOSED_DECL"):
            bound = whole if is_reference else self._bound(name.name, name.type, whole)
            self._frame.scope.variables[name] = bound
        return set()

    def _return_stmt(self, node: Node) -> Objects:
        self._frame.returned.update(*map(self._visit, node.children))
        self._frame.returns_after_loop |= self.hazards.follows_loop
        self.hazards.follows_loop = False
        return set()

    def _if_stmt(self, node: Node) -> Objects:
        *heading, last = node.children
        # After an initialiser and with no `else`, this is the condition, which does no harm.
        first = heading.pop() if len(heading) > 1 else None
        for child in heading:
            self._value(child)
        self._either([[first] if first else [], [last]])
        return set()

    def _conditional_operator(self, node: Node) -> Objects:
        self._value(node.operands[0])
        return self._either([[x] for x in node.operands[1:]])

    def _switch_stmt(self, node: Node) -> Objects:
        *heading, body = node.children
        for child in heading:
            self._value(child)
        cases: list[list[Node]] = [[]]
        for child in body.children if body.kind == "COMPOUND_STMT" else [body]:
            cases[-1].append(child)
            cases += [[]] if child.kind == "BREAK_STMT" else []
        return self._either(cases)

    def _either(self, paths: Iterable[Sequence[Node]]) -> Objects:
        before, after = self.hazards.follows_loop, False
        found: Objects = set()
        for path in paths:
            self.hazards.follows_loop = before
            found.update(*map(self._visit, path))
            after |= self.hazards.follows_loop
        self.hazards.follows_loop = after
        return found

    def _serial_loop(self, node: Node) -> Objects:
        children = node.children
        if node.kind == "CXX_FOR_RANGE_STMT":
            variable, *_, whole, body = children
            elements = _contents(self._visit(whole), whole.type)
            bound = self._bound(variable.name, variable.type, elements)
            names = [x for x in variable.children if x.kind == "UNEXPOSED_DECL"]
            self._frame.scope.variables.update(dict.fromkeys([variable, *names], bound))
            children = [body]
        # A parallel loop inside it follows itself.
        for _ in range(2):
            count = self.hazards.loop_count
            for child in children:
                self._value(child)
            if count == self.hazards.loop_count:
                break
        return set()

    # Expressions.

    def _converted(self, node: Node) -> Objects:
        found = {x for operand in node.operands for x in self._visit(operand)}
        if _is_array(node.operands[-1].type) and node.type.kind.name == "POINTER":
            return self._holding(x.elements for x in found)
        return found

    def _decl_ref_expr(self, node: Node) -> Objects:
        declaration, variables = node.referenced, self._frame.scope.variables
        if declaration in variables:
            return variables[declaration]
        if declaration.kind in FUNCTIONS:
            return self._holding([Callee(declaration)])
        if declaration.kind != "VAR_DECL":
            return set()
        if declaration.is_local:  # A lambda's capture with an initialiser of its own.
            given = self._visit(declaration.initialiser) if declaration.initialiser else set()
            _copy(variables.setdefault(declaration, {Object(declaration.name)}), given)
            return variables[declaration]
        if declaration not in self._globals:
            self._globals[declaration] = {_global(declaration)}
        return self._globals[declaration]

    def _cxx_this_expr(self, node: Node) -> Objects:
        return self._holding(self._frame.scope.this)

    def _lambda_expr(self, node: Node) -> Objects:
        return self._holding([Callee(node, self._frame.scope)])

    def _cxx_new_expr(self, node: Node) -> Objects:
        new = {self._new(is_element=True)}
        _copy(new, set().union(*map(self._value, node.operands)))
        return self._holding(new)

    def _member_ref_expr(self, node: Node) -> Objects:
        owners, member = self._owners(node), node.referenced
        if member is None or member.kind != "FIELD_DECL":
            return owners
        fields = {x.part(member.name) for x in owners}
        return pointees(fields) if member.type.kind.name in _REFERENCES else fields

    def _owners(self, member: Node) -> Objects:
        """What stands before the `.` or the `->`."""
        if not member.operands:
            return self._frame.scope.this
        found = self._visit(member.operands[0])
        return self._pointed_to(found) if member.operands[0].type.kind.name == "POINTER" else found

    def _array_subscript_expr(self, node: Node) -> Objects:
        base, index = sorted(node.operands, key=lambda x: x.type.kind.name != "POINTER")
        found, _ = self._visit(base), self._value(index)
        # It may also be a lane of a vector.
        is_pointer = base.type.kind.name == "POINTER" or _is_array(base.type)
        return self._pointed_to(found) if is_pointer else found

    def _unary_operator(self, node: Node) -> Objects:
        (operand,) = node.operands
        if node.operator == "&":
            found = self._visit(operand)
            return found if operand.type.kind.name == "FUNCTIONPROTO" else self._holding(found)
        found = self._value(operand)
        if node.operator == "*":
            return found if callees(found) and not pointees(found) else self._pointed_to(found)
        if node.operator.lstrip("x") not in ("++", "--"):
            return set()
        self.hazards.write(found)
        return found

    def _binary_operator(self, node: Node) -> Objects:
        left, right = node.operands
        if node.operator == "=":
            source = self._value(right)
            _copy(target := self._visit(left), source)
            self.hazards.write(target)
            return target
        first, second = self._value(left), self._value(right)
        if node.operator == ",":
            return second
        if node.type.kind.name != "POINTER":
            return set()
        return self._holding(pointees(first if left.type.kind.name == "POINTER" else second))

    def _compound_assignment_operator(self, node: Node) -> Objects:
        self._value(node.operands[1])
        self.hazards.write(target := self._value(node.operands[0]))
        return target

    # Calls.

    def _call_expr(self, node: Node) -> Objects:
        function, arguments = node.referenced, node.arguments
        if function is None and len(arguments) == len(node.operands):  # A copy that is elided.
            return {x for argument in arguments for x in self._visit(argument)}
        this: Objects = set()
        if function is not None and function.kind == "CONSTRUCTOR":
            this = {self._new()}
        elif function is None or function.kind not in (*FUNCTIONS, "CONVERSION_FUNCTION"):
            pointer = self._value(node.operands[0])
            return self._call_each(callees(pointer), [*map(self._visit, arguments)])
        elif function.kind != "FUNCTION_DECL" and not function.has("static_method"):
            if len(arguments) > len(function.arguments):  # An operator, whose object comes first.
                this, arguments = self._visit(arguments[0]), arguments[1:]
            elif node.operands:
                this = self._owners(node.operands[0].bare)
        result = self._call(function, this, [*map(self._visit, arguments)])
        return this if function.kind == "CONSTRUCTOR" else result

    def _call(self, function: Node, this: Objects, given: list[Objects]) -> Objects:
        if function.name == "operator()":
            # A lambda's type says which of those that the object may hold is meant.
            for held in callees(this):
                if held.node.type == function.parent.type:
                    return self.inline(Callee(function, held.scope), this, given)
        if function.is_authors and _body(function) and not function.has("default_method"):
            return self.inline(Callee(function), this, given)
        self.hazards.asks_for_thread |= function.name in _ASKING
        if function.is_authors or function.path[:1] != ("mobula_ops",):
            return self._library_call(function, this, given)
        if function.name in _PARALLEL_LOOPS:
            with self.hazards.parallel_loop():
                return self.inline(Callee(function), this, given)
        if function.name == "Reduce":
            self.hazards.read(pointees(given[1]))
            if not all(x.is_shared for x in pointees(given[2])):
                self.hazards.run_in_order("it gives Reduce a local array as its scratch")
            with self.hazards.parallel_loop():
                self.hazards.write(pointees(given[2]))
            return set()
        is_loop = function.name.startswith(("parfor", "for_each_")) or "Group" in function.path
        if (is_loop or "Members" in function.path) and _body(function):
            return self.inline(Callee(function), this, given)
        return self._library_call(function, this, given)

    def _call_each(self, functions: Iterable[Callee], given: list[Objects]) -> Objects:
        found: Objects = set()
        for callee in functions:
            is_lambda = callee.node.kind == "LAMBDA_EXPR"
            found |= (
                self.inline(callee, set(), given)
                if is_lambda
                else self._call(callee.node, set(), given)
            )
        return found

    def inline(self, callee: Callee, this: Objects, given: Sequence[Objects]) -> Objects:
        is_lambda = callee.node.kind == "LAMBDA_EXPR"
        definition = callee.node if is_lambda else callee.node.definition
        self._calls += 1
        if self._calls > _MOST_CALLS:
            self.hazards.run_in_order("it makes too many calls to follow them all")
        if self._calls > _MOST_CALLS or self._active.count(definition) > 1:
            return set()
        variables: collections.ChainMap[Node, Objects] = collections.ChainMap({})
        if callee.scope:
            variables, this = collections.ChainMap({}, callee.scope.variables), callee.scope.this
        parameters = definition.arguments or [
            x for x in definition.children if x.kind == "PARM_DECL"
        ]
        for parameter, objects in zip(parameters, given, strict=False):
            variables[parameter] = self._bound(parameter.name, parameter.type, objects)
        outer, place, frame = self._frame, self.hazards.place, _Frame(Scope(variables, this))
        self._frame = frame
        self._active.append(definition)
        if definition.kind == "CONSTRUCTOR":
            self._initialise_members(definition, this)
        self._visit(_body(definition)[0])
        self._active.pop()
        self._frame, self.hazards.place = outer, place
        self.hazards.follows_loop |= frame.returns_after_loop
        return frame.returned

    def _initialise_members(self, constructor: Node, this: Objects) -> None:
        """In the constructor's list, a value follows the name of its field, or else of a base."""
        before = constructor
        for child in constructor.children:
            if child in constructor.operands and before.kind == "MEMBER_REF":
                given, fields = self._visit(child), {x.part(before.name) for x in this}
                is_reference = before.referenced.type.kind.name in _REFERENCES
                _copy(fields, self._holding(given) if is_reference else given)
            elif child in constructor.operands:
                _copy(this, self._value(child))
            before = child

    def _library_call(self, function: Node, this: Objects, given: list[Objects]) -> Objects:
        """It may read whatever it can reach, write what is not const, and call any lambda."""
        name, owner = function.name.removeprefix("__builtin_"), function.parent.type
        kinds = [x.get_canonical() for x in function.type.argument_types()]
        reached = [_reached(x, kind) for x, kind in zip(given, kinds, strict=False)]
        inside = _contents(this, owner) if this else set()
        everything = inside.union(*reached)
        is_view = bool(this) and _class_name(owner) == "View"
        moves_range = name == "move" and len(given) > 1
        if is_view or (function.name in _ACCESSORS and not moves_range):
            self.hazards.read(x for objects in given for x in objects if not x.parts)
        else:
            self._use(function, this, given, kinds)
        returned: Objects = set()
        if name == "operator()" or function.kind == "FUNCTION_DECL":
            passed = given if this else [everything or self._holding(everything)] * 4
            returned = self._call_each(callees(this.union(*given)), passed)
        if function.kind == "CONSTRUCTOR" or name in _SETTERS or _class_name(owner) in _CONTAINERS:
            for x in this:
                x.targets |= targets_of(set().union(*given))
        result = function.result_type
        if result.kind.name in _REFERENCES:
            is_own = this and result.get_pointee().get_declaration() == owner.get_declaration()
            return this if is_own else inside if this else set().union(*given)
        if result.kind.name not in ("POINTER", "RECORD"):
            return set()
        pointed = inside if this else pointees(set().union(*given)) or everything
        return returned | self._holding(pointed or {self._new(is_element=True)})

    def _use(self, function: Node, this: Objects, given: list[Objects], kinds: list[Type]) -> None:
        """Notes the reads and writes of a library's function."""
        name = function.name.removeprefix("__builtin_")
        read, written = set().union(*given), set()
        destination = None if this else _DESTINATIONS.get(name)
        for k, (objects, kind) in enumerate(zip(given, kinds, strict=False)):
            reached = _reached(objects, kind)
            if destination is not None and k == destination % len(given):
                written |= reached
            elif destination is None or k != destination % len(given) + 1:
                read |= reached
            is_input = destination is not None or name in _READERS or bool(this)
            if _may_write(kind) and not (is_input and kind.kind.name != "LVALUEREFERENCE"):
                written |= reached
        if this and function.kind != "CONSTRUCTOR":
            is_container = _class_name(function.parent.type) in _CONTAINERS
            own = {x.elements for x in this} if is_container else this
            read |= set() if name in _SETTERS else own
            written |= set() if function.has("const_method") else own
        if name == "swap":
            for x in (swapped := this.union(*given)):
                x.targets |= targets_of(swapped)
        self.hazards.read(read)
        self.hazards.write(written)


def _copy(targets: Objects, sources: Objects) -> None:
    for target in targets:
        for source in sources:
            target.copy_from(source)


def _body(function: Node) -> list[Node]:
    definition = function if function.kind == "LAMBDA_EXPR" else function.definition
    return [x for x in definition.children if x.kind == "COMPOUND_STMT"] if definition else []


def _global(variable: Node) -> Object:
    is_own = variable.is_thread_local
    found = Object(variable.name, is_shared=not is_own)
    found.is_element = _class_name(variable.type) in _SYNCHRONISERS
    found.targets.add(Object(variable.name, is_shared=not is_own, is_element=True))
    return found


def _class_name(kind: Type) -> str:
    return str(kind.get_declaration().spelling) if kind.kind.name == "RECORD" else ""


def _is_array(kind: Type) -> bool:
    return bool(kind.kind.name.endswith("ARRAY"))


def _contents(objects: Objects, kind: Type) -> Objects:
    """The elements of an array or a container, or else what an iterator or a View points to."""
    if _is_array(kind) or _class_name(kind) in _CONTAINERS:
        return {x.elements for x in objects}
    return pointees(objects) or objects


def _reached(argument: Objects, kind: Type) -> Objects:
    """What a function gets at through a parameter of this type."""
    if kind.kind.name not in _REFERENCES:
        return pointees(argument) if kind.kind.name in ("POINTER", "RECORD") else set()
    kind = kind.get_pointee()
    return _contents(argument, kind) if _class_name(kind) in _CONTAINERS else argument


def _may_write(kind: Type) -> bool:
    if kind.kind.name in ("POINTER", "LVALUEREFERENCE"):
        return not kind.get_pointee().is_const_qualified()
    return "iterator<" in kind.spelling and "iterator<const " not in kind.spelling
