"""Lays each C++ type out as a row of slots, each of which holds one number."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from ..._dtypes import BOOL, DTYPES, FLOAT32, FLOAT64, INT64, DType
from ..ir import CALLABLE, REGION
from .tree import Node, Type, identity_of

_SIGNED = ("CHAR_S", "SCHAR", "SHORT", "INT", "LONG", "LONGLONG", "WCHAR")
_UNSIGNED = ("CHAR_U", "UCHAR", "USHORT", "UINT", "ULONG", "ULONGLONG", "CHAR16", "CHAR32")
_FIXED = {"BOOL": BOOL, "FLOAT": FLOAT32, "DOUBLE": FLOAT64}
_REFERENCES = ("LVALUEREFERENCE", "RVALUEREFERENCE")
_MOST_SLOTS = 1 << 16


class Part(NamedTuple):
    """An element of an array, or a field of a struct."""

    offset: int
    layout: Layout
    field: Node | None = None


@dataclass(eq=False)
class Layout:
    # "number", "pointer", "reference", "array", "struct", "void", or "long array" for one whose
    # length only the call knows. A lambda, a function and a pointer to a function are numbers.
    kind: str
    slots: tuple[DType, ...]
    # What a pointer or a reference points to, or the element of an array or a std::vector.
    element: Type = None
    # Whether it is a `T&` through which the object can be changed.
    is_for_writing: bool = False
    # For a struct: its declaration, and each of its fields.
    declaration: Node | None = None
    fields: dict[Node, Part] = field(default_factory=dict)
    # The items of a std::tuple.
    items: list[Part] = field(default_factory=list)
    has_constructors: bool = False
    # Whether copying it would call a function of the author's.
    has_own_copying: bool = False
    # For a 16-bit float whose slot is a float32: the dtype that it has in an argument's array.
    narrow: DType | None = None

    @property
    def is_widened(self) -> bool:
        return self.narrow is not None

    @property
    def stored(self) -> DType:
        """A number's dtype in an argument's array."""
        return self.narrow or self.slots[0]

    @property
    def size(self) -> int:
        return len(self.slots)

    @property
    def is_scalar(self) -> bool:
        return self.kind in ("number", "pointer")

    @property
    def is_view(self) -> bool:
        return self.is_struct_named("mobula_ops", "View")

    @property
    def is_complex(self) -> bool:
        return self.is_struct_named("std", "complex")

    @property
    def is_vector(self) -> bool:
        return self.is_struct_named("std", "vector")

    @property
    def is_tuple(self) -> bool:
        return self.is_struct_named("std", "tuple")

    @property
    def name(self) -> str:
        """A struct's name, without its template arguments."""
        return self.declaration.name if self.declaration else ""

    @property
    def rank(self) -> int:
        """A View's rank. With 0 it still has one slot for a length, as C++ has no empty arrays."""
        is_scalar = self.declaration and self.declaration.type.spelling.endswith(", 0>")
        return 0 if is_scalar else self.size - 2

    @property
    def slot_names(self) -> tuple[str, ...]:
        """For a struct or a pointer, the name of what each slot holds."""
        if self.kind == "pointer":
            return "array", "offset"
        if self.is_vector:
            return "array", "offset", "length"
        names: list[str] = []
        for member, (_, inner, _) in self.fields.items():
            name = member.name.strip("_")
            names += [f"{name}_{x}" for x in inner.slot_names] or [name] * inner.size
        return tuple(names)

    def is_struct_named(self, namespace: str, name: str) -> bool:
        declaration = self.declaration
        if declaration is None:
            return False
        # A standard library may keep its classes in a further namespace, such as std::__1.
        return (*declaration.path[:1], declaration.name) == (namespace, name)


def is_formulas_number(declaration: Node) -> bool:
    """Whether it is the class of mobula/elementwise/real.h, which a formula's T stands for."""
    return (*declaration.path, declaration.name) == ("mobula_formula", "Real")


def is_number(node: Node, kind: Type) -> bool:
    """Whether a type is one of the dtypes. Any node of the tree will do."""
    return kind.kind.name in (*_FIXED, *_SIGNED, *_UNSIGNED) or bool(narrow_dtype_of(node, kind))


def narrow_dtype_of(node: Node, kind: Type) -> DType | None:
    """The dtype of a type of mobula/narrow_floats.h. Any node of the tree will do."""
    declaration = node.declaration_of(kind) if kind.kind.name == "RECORD" else None
    if not (declaration and (*declaration.path[:1], declaration.name) == ("mobula_ops", "Narrow")):
        return None
    # The class of each format has the dtype's name.
    return DTYPES[kind.get_template_argument_type(0).get_canonical().get_declaration().spelling]


class Layouts:
    def __init__(
        self, root: Node, refuse: Callable[[str], NoReturn], template_types: Iterable[Type]
    ) -> None:
        """A 16-bit float that is among the kernel's template arguments is only for storage."""
        self._root, self._refuse = root, refuse
        self._widened = {narrow_dtype_of(root, kind) for kind in template_types}
        self._known: dict[tuple[int, ...], Layout] = {}

    def __call__(self, kind: Type) -> Layout:
        """Two types that differ only in const have the same layout object."""
        key = identity_of(kind)
        if key not in self._known:
            self._known[key] = self._lay_out(kind)
        return self._known[key]

    def without_reference(self, kind: Type) -> Layout:
        layout = self(kind)
        return self(layout.element) if layout.kind == "reference" else layout

    def parts_of(self, layout: Layout) -> list[Part]:
        if layout.kind != "array":
            return [*layout.fields.values(), *layout.items]
        inner = self(layout.element)
        return [Part(offset, inner) for offset in range(0, layout.size, inner.size or 1)]

    def are_alike(self, first: Layout, second: Layout) -> bool:
        """Whether the types differ only in const, at any depth, or in the length of an array."""
        if first.kind == second.kind and first.element is not None and second.element is not None:
            return self.are_alike(self(first.element), self(second.element))
        # An empty struct, such as an iterator's tag, may stand for its base class.
        are_empty = first.kind == second.kind == "struct" and not (first.slots or second.slots)
        return first is second or are_empty

    def has_defaults(self, layout: Layout) -> bool:
        """Whether some part of an object gets a value even if its declaration gives none."""
        if layout.kind == "array":
            return self.has_defaults(self(layout.element))
        return layout.has_constructors or any(
            (part.field and part.field.initialiser) or self.has_defaults(part.layout)
            for part in self.parts_of(layout)
        )

    def _lay_out(self, kind: Type) -> Layout:
        name = kind.kind.name
        if name in _FIXED:
            return Layout("number", (_FIXED[name],))
        if name in (*_SIGNED, *_UNSIGNED):
            stem = "int" if name in _SIGNED else "uint"
            return Layout("number", (DTYPES[f"{stem}{8 * kind.get_size()}"],))
        if name == "ENUM":
            return self(kind.get_declaration().enum_type.get_canonical())
        if name in ("POINTER", *_REFERENCES):
            element = kind.get_pointee().get_canonical()
            if name == "POINTER" and element.kind.name == "FUNCTIONPROTO":
                return self(element)
            self._refuse_long_array(element)
            writes = name == "LVALUEREFERENCE" and not element.is_const_qualified()
            form = "pointer" if name == "POINTER" else "reference"
            return Layout(form, (REGION, INT64), element, writes)
        if name in ("CONSTANTARRAY", "VARIABLEARRAY", "INCOMPLETEARRAY"):
            self._refuse_long_array(element := kind.element_type.get_canonical())
            if name != "CONSTANTARRAY":
                return Layout("long array", (), element)
            inner = self(element)
            if inner.size * kind.element_count > _MOST_SLOTS:
                self._refuse(f"a local array holds more than {_MOST_SLOTS} numbers")
            slots = inner.slots * kind.element_count
            return Layout("array", slots, element, has_own_copying=inner.has_own_copying)
        if name == "RECORD":
            return self._struct(kind, self._root.declaration_of(kind))
        if name == "INVALID":
            self._refuse("libclang gives no type for an expression, as for __builtin_bit_cast")
        simple = {
            "VOID": Layout("void", ()),
            "NULLPTR": Layout("pointer", (REGION, INT64)),
            "FUNCTIONPROTO": Layout("number", (CALLABLE,)),
        }
        return simple.get(name) or self._refuse(f"it uses the type {kind.spelling}")

    def _refuse_long_array(self, element: Type) -> None:
        if element.kind.name == "VARIABLEARRAY":
            self._refuse("only the first axis of an array may have a length that the call gives")

    def _struct(self, kind: Type, declaration: Node) -> Layout:
        if narrow := narrow_dtype_of(self._root, kind):
            if narrow in self._widened:
                return Layout("number", (FLOAT32,), narrow=narrow)
            return Layout("number", (narrow,))
        if is_formulas_number(declaration):
            return Layout("number", self(kind.get_template_argument_type(0).get_canonical()).slots)
        if declaration.name.startswith("(lambda at"):
            return Layout("number", (CALLABLE,))
        if declaration.kind == "UNION_DECL":
            self._refuse("it uses a union")
        layout = Layout("struct", (), declaration=declaration)
        if layout.is_vector or layout.is_tuple:
            return self._container(layout, kind)
        for member in declaration.pattern.children:
            self._note_member(layout, member, kind)
        for member in self._root.fields_of(kind):
            if member.has("bitfield"):
                self._refuse(f"{kind.spelling} has a bit-field")
            inner = self(member.type)
            layout.fields[member] = Part(layout.size, inner, member)
            layout.slots += inner.slots
            layout.has_own_copying |= inner.has_own_copying
        return layout

    def _container(self, layout: Layout, kind: Type) -> Layout:
        """containers.py and tuples.py stand in for the library's code."""
        count = kind.get_num_template_arguments()
        types = [kind.get_template_argument_type(k).get_canonical() for k in range(count)]
        if layout.is_vector:
            layout.element, layout.slots = types[0], (REGION, INT64, INT64)
            layout.has_constructors = layout.has_own_copying = True
            return layout
        for item in map(self, types):
            layout.items.append(Part(layout.size, item))
            layout.slots += item.slots
            layout.has_own_copying |= item.has_own_copying
        return layout

    def _note_member(self, layout: Layout, member: Node, kind: Type) -> None:
        is_standard, name = not member.is_authors, kind.spelling
        is_empty = is_standard and kind.get_size() == 1  # As std::less and an iterator's tag are.
        may_have_base = is_empty or layout.is_struct_named("std", "pair")
        if member.kind == "CXX_BASE_SPECIFIER" and not may_have_base:
            self._refuse(f"{name} is a container" if is_standard else f"{name} has a base class")
        if member.kind == "DESTRUCTOR" and not member.has("default_method"):
            self._refuse(f"{name} is a container" if is_standard else f"{name} has a destructor")
        if member.kind == "CXX_METHOD" and member.has("virtual_method"):
            self._refuse(f"{name} has a virtual function")
        is_function = member.kind in ("CONSTRUCTOR", "CXX_METHOD")
        is_written = is_function and not member.has("default_method")
        is_template = (
            member.kind == "FUNCTION_TEMPLATE"
            and not member.name.startswith("operator")
            and member.name.partition("<")[0] == member.parent.name
        )
        layout.has_constructors |= is_template or (is_written and member.kind == "CONSTRUCTOR")
        copies = ("copy_constructor", "move_constructor", "copy_assignment_operator_method")
        layout.has_own_copying |= is_written and not is_standard and any(map(member.has, copies))
