"""The syntax tree, as libclang shows it. No other module imports libclang."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from clang import cindex

from ...templates import INCLUDE_DIR
from ..request import OUR_HEADERS, Place, Refusal, TranslationUnit

# libclang's type object.
Type = Any

_MAIN, _HEADER = "mobula_preprocessed.cpp", "mobula_precompiled.h"
# The precompiled header holds the text of each file, so that it stays whole if one of them changes.
_AS_HEADER = ("-x", "c++-header", "-Xclang", "-fmodules-embed-all-files")
# Plain versions of our own headers, in which a loop is only a loop.
_STAND_INS = {"mobula/parallel.h": "parallel.h", "mobula/group/lanes.h": "lanes.h"}
_WRAPPERS = ("UNEXPOSED_EXPR", "PAREN_EXPR")
_EVALUATED_INTEGER, _EVALUATED_FLOAT = 1, 2
_TYPE_ARGUMENT, _INTEGER_ARGUMENT = 1, 4
# In the order of libclang's enumerations, which start from 1.
_BINARY = (
    ".* ->* * / % + - << >> <=> < > <= >= == != & ^ | && || = *= /= %= += -= <<= >>= &= ^= |= ,"
)
_UNARY = "x++ x-- ++ -- & * + - ~ ! __real __imag __extension__ co_await"


class _String(ctypes.Structure):
    """libclang's CXString."""

    _fields_ = (("data", ctypes.c_void_p), ("flags", ctypes.c_uint))


@functools.cache
def _function(name: str, argument: Any, result: Any) -> Any:
    """One of libclang's C functions, for what some release of its Python package does not offer.

    The C interface is stable, whereas the package's own declarations change between releases.
    """
    function = cindex.conf.lib[name]
    function.argtypes, function.restype = [argument] if argument else [], result
    return function


def _need_stack(frames: int = 20) -> None:
    """Raises RecursionError now. In a callback from libclang, that would only cut a list short."""
    if frames:
        _need_stack(frames - 1)


class Node:
    """A declaration, a statement or an expression. Each property is asked of libclang once."""

    def __init__(self, cursor: Any, known: dict[int, list[Node]]) -> None:
        self._cursor, self._known = cursor, known
        try:
            self.kind: str = cursor.kind.name
        except ValueError:  # The package has no name for it.
            self.kind = "UNKNOWN_EXPR"
        if self.kind == "DECL_REF_EXPR" and cursor.referenced is None:  # A template's argument.
            self.kind = "INTEGER_LITERAL"

    def _node(self, cursor: Any) -> Any:
        """A declaration always gets the same node, so that it can be a key."""
        if cursor is None:
            return None
        if not _is_of_class(cursor, "Declaration"):
            return Node(cursor, self._known)
        same_hash = self._known.setdefault(cursor.hash, [])
        node = next((node for node in same_hash if node._cursor == cursor), None)
        if node is None:
            same_hash.append(node := Node(cursor, self._known))
        return node

    def _related(self, function: str) -> Any:
        """The node that one of libclang's C functions gives for this one, or None."""
        cursor = _function(function, cindex.Cursor, cindex.Cursor)(self._cursor)
        if _function("clang_Cursor_isNull", cindex.Cursor, ctypes.c_int)(cursor):
            return None
        # The package needs this of every cursor, and has no public way to set it.
        cursor._tu = self._cursor.translation_unit
        return self._node(cursor)

    @functools.cached_property
    def children(self) -> list[Node]:
        _need_stack()
        return [*map(self._node, self._cursor.get_children())]

    @functools.cached_property
    def operands(self) -> list[Node]:
        """The children that are expressions."""
        # libclang numbers a bit cast among the statements.
        return [
            x
            for x in self.children
            if x.kind == "BUILTIN_BIT_CAST_EXPR" or _is_of_class(x._cursor, "Expression")
        ]

    @functools.cached_property
    def arguments(self) -> list[Node]:
        """A call's arguments, or a function's parameters."""
        return [*map(self._node, self._cursor.get_arguments())]

    @functools.cached_property
    def type(self) -> Type:
        return self._cursor.type.get_canonical()

    @property
    def spelled_type(self) -> str:
        """Its type as the author has written it."""
        return str(self._cursor.type.spelling)

    @functools.cached_property
    def result_type(self) -> Type:
        return self._cursor.result_type.get_canonical()

    @functools.cached_property
    def name(self) -> str:
        return str(self._cursor.spelling)

    @functools.cached_property
    def referenced(self) -> Any:
        return self._node(self._cursor.referenced)

    @functools.cached_property
    def definition(self) -> Any:
        return self._node(self._cursor.get_definition())

    @functools.cached_property
    def parent(self) -> Any:
        return self._node(self._cursor.semantic_parent)

    @functools.cached_property
    def path(self) -> tuple[str, ...]:
        """The names of the namespaces and classes around a declaration."""
        if self.parent is None or self.parent.kind == "TRANSLATION_UNIT":
            return ()
        is_transparent = self.parent.kind in ("LINKAGE_SPEC", "UNEXPOSED_DECL")
        return (*self.parent.path, *([] if is_transparent else [self.parent.name]))

    @functools.cached_property
    def pattern(self) -> Node:
        """The class template whose members a class has, or the class itself."""
        template = self._related("clang_getSpecializedCursorTemplate")
        if template is None or any(x.kind == "FIELD_DECL" for x in self.children):
            return self
        return (template.definition or template).pattern  # type: ignore[no-any-return]

    @functools.cached_property
    def template_arguments(self) -> list[Type | int | None]:
        """Those of a function. Any that is neither a type nor an integer is None."""
        cursor, found = self._cursor, list[Any]()
        for k in range(cursor.get_num_template_arguments()):
            kind = cindex.conf.lib["clang_Cursor_getTemplateArgumentKind"](cursor, k)
            if kind == _TYPE_ARGUMENT:
                found.append(cursor.get_template_argument_type(k).get_canonical())
            else:
                found.append(
                    cursor.get_template_argument_value(k) if kind == _INTEGER_ARGUMENT else None
                )
        return found

    @functools.cached_property
    def is_authors(self) -> bool:
        file = self._cursor.location.file
        # A built-in function counts as declared where it is first used.
        return file is not None and file.name == _MAIN and not self._is_built_in

    @property
    def _is_built_in(self) -> bool:
        return self.kind == "FUNCTION_DECL" and self.name.startswith("__builtin_")

    @functools.cached_property
    def place(self) -> Place:
        return _place(self._cursor.location)

    @functools.cached_property
    def span(self) -> tuple[int, int]:
        """Its offsets in its file. They are 0 for what nobody wrote, such as a default argument."""
        extent = self._cursor.extent
        return extent.start.offset, extent.end.offset

    @property
    def starts_with_its_variable(self) -> bool:
        """Whether an initialiser's text begins with the name of what it initialises."""
        unit, start = self._cursor.translation_unit, self._cursor.extent.start
        first = cindex.Cursor.from_location(unit, start)
        return first.kind.name in ("VAR_DECL", "FIELD_DECL", "MEMBER_REF")

    @functools.cached_property
    def operator(self) -> str:
        kind, symbols = ("Unary", _UNARY) if self.kind == "UNARY_OPERATOR" else ("Binary", _BINARY)
        number = _function(f"clang_getCursor{kind}OperatorKind", cindex.Cursor, ctypes.c_int)
        return symbols.split()[number(self._cursor) - 1]  # type: ignore[no-any-return]

    @functools.cached_property
    def number(self) -> int | float | None:
        """The value of a constant expression. This ignores whatever else the expression does."""
        result = _function("clang_Cursor_Evaluate", cindex.Cursor, ctypes.c_void_p)(self._cursor)
        if not result:
            return None

        def ask(what: str, kind: Any) -> Any:
            return _function(f"clang_EvalResult_{what}", ctypes.c_void_p, kind)(result)

        kind, number = ask("getKind", ctypes.c_int), None
        if kind == _EVALUATED_FLOAT:
            number = ask("getAsDouble", ctypes.c_double)
        elif kind == _EVALUATED_INTEGER:
            number = ask("getAsLongLong", ctypes.c_longlong)
        ask("dispose", None)
        return number

    @functools.cached_property
    def bare(self) -> Node:
        """The expression inside any parentheses and implicit conversions."""
        is_wrapper = self.kind in _WRAPPERS and len(self.operands) == 1
        return self.operands[0].bare if is_wrapper else self

    def has(self, quality: str) -> bool:
        """Asks one of the cursor's questions, such as "static_method" or "bitfield"."""
        return bool(getattr(self._cursor, f"is_{quality}")())

    @functools.cached_property
    def is_local(self) -> bool:
        """Whether a variable lives only as long as its block does."""
        is_global = _function("clang_Cursor_hasVarDeclGlobalStorage", cindex.Cursor, ctypes.c_int)
        return bool(is_global(self._cursor) != 1)

    @functools.cached_property
    def marks(self) -> list[str]:
        """The words in a declaration's `annotate` attributes."""
        return [x.name for x in self.children if x.kind == "ANNOTATE_ATTR"]

    @property
    def is_thread_local(self) -> bool:
        return bool(_function("clang_getCursorTLSKind", cindex.Cursor, ctypes.c_int)(self._cursor))

    @functools.cached_property
    def initialiser(self) -> Any:
        """What a variable, a parameter or a field starts as, if its declaration says."""
        if self.kind == "FIELD_DECL":
            name = self._cursor.location.offset  # Earlier fields may share its declaration.
            words = [word for word, offset in self.tokens() if offset > name]
            has_default = self.operands and ("=" in words or words[-1:] == ["}"])
            return self.operands[-1] if has_default else None
        return self._related("clang_Cursor_getVarDeclInitializer")

    def tokens(self, end: int | None = None) -> Iterator[tuple[str, int]]:
        """The text and the offset of each token, apart from comments and #line directives.

        libclang finds them all at once, so `end` can give an offset at which it may stop.
        """
        unit, extent, skipped = self._cursor.translation_unit, self._cursor.extent, None
        if end and self.is_authors:
            last = cindex.SourceLocation.from_offset(unit, extent.start.file, end)
            extent = cindex.SourceRange.from_locations(extent.start, last)
        for token in unit.get_tokens(extent=extent):
            location = token.location
            skipped = location.line if token.spelling == "#" else skipped
            if location.line != skipped and token.kind.name != "COMMENT":
                yield token.spelling, location.offset

    def place_of_comment(self, text: str) -> Place | None:
        found = (token for token in self._cursor.get_tokens() if token.spelling == text)
        return next((_place(token.location) for token in found), None)

    def declaration_of(self, kind: Type) -> Node:
        return self._node(kind.get_declaration())  # type: ignore[no-any-return]

    def fields_of(self, kind: Type) -> list[Node]:
        _need_stack()
        return [*map(self._node, kind.get_fields())]

    def walk(self) -> Iterator[Node]:
        pending = [self]
        while pending:
            yield (node := pending.pop())
            pending += reversed(node.children)


class Tree(NamedTuple):
    root: Node
    text: bytes


def parse(unit: TranslationUnit) -> Tree:
    """Raises Refusal if libclang finds an error that may touch the kernel."""
    if unit.quick_options:
        with contextlib.suppress(Refusal):
            return _checked(_parsed(unit, [*unit.options, *unit.quick_options]), unit.text)
    return _checked(_parsed(unit, [*unit.options]), unit.text)


def _parsed(unit: TranslationUnit, options: list[str]) -> Any:
    """Our headers take far longer to parse than a kernel does, so they are precompiled."""
    without_warnings = [x for x in options if not x.startswith(("-w", "-W"))]

    def precompile(path: Path) -> None:
        header = _translated(OUR_HEADERS, [*without_warnings, *_AS_HEADER])
        if not any(error.severity >= error.Error for error in header.diagnostics):
            with contextlib.suppress(cindex.TranslationUnitSaveError):
                header.save(path)

    version = _text(_function("clang_getClangVersion", None, _String)())
    if header := unit.cached((version, without_warnings), precompile):
        # Another process may have just evicted it.
        with contextlib.suppress(cindex.TranslationUnitLoadError):
            return _translated(unit.text, [*options, "-include-pch", str(header)])
    return _translated(unit.text, options)


def _translated(text: bytes, options: list[str]) -> Any:
    files = [(_HEADER if text == OUR_HEADERS else _MAIN, text)]
    for name, stand_in in _STAND_INS.items():
        contents = (INCLUDE_DIR.parent / "plain" / stand_in).read_bytes()
        files.append((str(INCLUDE_DIR / name), contents))
    return cindex.Index.create(excludeDecls=True).parse(files[0][0], options, files)


def _checked(tree: Any, text: bytes) -> Tree:
    for error in tree.diagnostics:
        if error.severity >= error.Error:
            # A system's headers may hold extensions of its own compiler, which are seldom used.
            locations = [error.location, *(note.location for note in error.children)]
            ours = [x for x in locations if x.file and x.file.name == _MAIN]
            if ours or error.severity == error.Fatal or not error.location.is_in_system_header:
                reason = f"libclang cannot read the source: {error.spelling}"
                if "conditional expression is ambiguous" in reason and "Narrow<" in reason:
                    reason = (
                        "only one side of a `?:` is a 16-bit float, which C++ finds ambiguous. "
                        "Convert the other, as in `c ? a : T(1 - a)`"
                    )
                # The lines before the author's own only include our headers.
                places = [x for x in map(_place, ours) if x.file != _MAIN]
                raise Refusal(places[0] if places else _place(error.location), reason)
    return Tree(Node(tree.cursor, {}), text)


def identity_of(kind: Type) -> tuple[int, ...]:
    """A key that is the same for two canonical types if they differ only in const or volatile."""
    if kind.kind == cindex.TypeKind.INVALID:  # libclang would follow its null pointer.
        return ()
    return tuple(_function("clang_getUnqualifiedType", cindex.Type, cindex.Type)(kind).data)


def _is_of_class(cursor: Any, name: str) -> bool:
    """Whether a cursor is a "Declaration" or an "Expression", even of a kind with no name."""
    kind = _function("clang_getCursorKind", cindex.Cursor, ctypes.c_int)(cursor)
    return bool(_function(f"clang_is{name}", ctypes.c_int, ctypes.c_uint)(kind))


def _place(location: Any) -> Place:
    """The place that the source's #line directives give."""
    name, line = _String(), ctypes.c_uint()
    find = cindex.conf.lib["clang_getPresumedLocation"]
    find(location, ctypes.byref(name), ctypes.byref(line), None)
    return Place(_text(name), line.value)


def _text(string: _String) -> str:
    """This frees the string."""
    text = os.fsdecode(_function("clang_getCString", _String, ctypes.c_char_p)(string) or b"")
    _function("clang_disposeString", _String, None)(string)
    return text
