"""Reads a type, and the name that follows it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from .._dtypes import CPP_TYPES
from .signature import Form, TemplateParameter, Type
from .tokens import Token, integer_literal, spell

VOID = Type(Form.VOID, "void")

_MOBULAOP_TYPES = {
    "byte": Type(Form.NUMBER, "byte", CPP_TYPES["char"][1]),
    "ulonglong": Type(Form.NUMBER, *CPP_TYPES["unsigned long long"]),
    "void_p": VOID._replace(form=Form.ADDRESS),
    "wchar": Type(Form.NUMBER, "wchar_t", CPP_TYPES["int"][1]),
}
_BUILTIN_WORDS = {"signed", "unsigned", "char", "short", "int", "long", "float", "double", "bool"}
_IGNORED_WORDS = {
    "typename",
    "struct",
    "class",
    "register",
    "__restrict",
    "__restrict__",
    "restrict",
}
_OUR_NAMESPACES = {"std", "mobula", "mobula_ops"}
_SUPPORTED = "a number, a pointer to numbers, a View, void* or a pointer to a registered struct"


class Names(NamedTuple):
    """The template parameters and typedefs that a name in a declaration may refer to."""

    templates: Mapping[str, TemplateParameter]
    # Finds a typedef by its qualified name.
    alias: Callable[[Sequence[str]], Type | None]


def read_type(tokens: Sequence[Token], names: Names) -> tuple[Type, str | None]:
    """Parses a type with an optional name, such as `T const* __restrict__ x`, and returns both."""
    reader = _TypeReader(tokens, names)
    found = reader.type()
    name = reader.take() if reader.peek().isidentifier() else None
    if reader.accept("["):
        while reader.peek() and reader.take() != "]":
            pass
        found = reader.pointer_to(found)
    if reader.peek():
        raise reader.unsupported()
    return found, name


class _TypeReader:
    def __init__(self, tokens: Sequence[Token], names: Names) -> None:
        self._tokens = tokens
        self._pending = [
            token.text for token in reversed(tokens) if token.text not in _IGNORED_WORDS
        ]
        self._names = names
        self._depth = 0

    def peek(self) -> str:
        return self._pending[-1] if self._pending else ""

    def take(self) -> str:
        if not self._pending:
            raise self.unsupported()
        return self._pending.pop()

    def accept(self, text: str) -> bool:
        return self.peek() == text and bool(self.take())

    def unsupported(self) -> Exception:
        return self._tokens[0].error(
            f"cannot read `{spell(self._tokens)[:200]}`. A parameter is {_SUPPORTED}."
        )

    def type(self) -> Type:
        qualifiers, builtin, base = set(), [], None
        while word := self.peek():
            if word in ("const", "volatile"):
                qualifiers.add(self.take())
            elif word in _BUILTIN_WORDS and base is None:
                builtin.append(self.take())
            elif (word.isidentifier() or word == "::") and base is None and not builtin:
                base = self._named()
            else:
                break
        found = base or self._builtin(builtin)
        is_const = "const" in qualifiers
        if found.form in (Form.NUMBER, Form.VOID, Form.UNKNOWN):
            is_const |= found.const
            found = found._replace(const=is_const, volatile="volatile" in qualifiers)
        while self.accept("*"):
            found, is_const = self.pointer_to(found), False
            while self.peek() in ("const", "volatile"):
                is_const |= self.take() == "const"
        if self.accept("&"):
            if not is_const and found.form is not Form.VIEW:
                raise self._tokens[0].error(
                    f"`{spell(self._tokens)}` is a reference that Python cannot write back to. "
                    "Make it const, or take a pointer."
                )
            found = found._replace(reference="const&" if is_const else "&")
        return found

    def pointer_to(self, target: Type) -> Type:
        forms = {Form.NUMBER: Form.POINTER, Form.VOID: Form.ADDRESS, Form.UNKNOWN: Form.STRUCT}
        if target.form not in forms or target.reference:
            raise self.unsupported()
        return target._replace(form=forms[target.form])

    def _builtin(self, words: list[str]) -> Type:
        signs = [word for word in words if word in ("signed", "unsigned")]
        core = [word for word in words if word not in ("signed", "unsigned", "int")] or ["int"]
        if signs == ["signed"] and core != ["char"]:
            signs = []
        spelling = " ".join(signs + core)
        if not words or spelling not in CPP_TYPES:
            raise self.unsupported()
        return Type(Form.NUMBER, *CPP_TYPES[spelling])

    def _named(self) -> Type:
        is_global = self.accept("::")
        path = [self.take()]
        while self.accept("::"):
            path.append(self.take())
        name, is_ours = path[-1], _OUR_NAMESPACES.issuperset(path[:-1])
        template = self._names.templates.get(name) if len(path) == 1 else None
        if self.accept("<"):
            if not is_ours or name not in ("View", "acc_t", "complex") or self._depth > 2:
                raise self.unsupported()
            return self._instance(name)
        if template is not None and template.value_type is None:
            return Type(Form.NUMBER, name, template=name)
        if name == "void":
            return VOID
        if (alias := self._names.alias(path)) is not None:
            # A struct is registered under the name that the parameter uses.
            return alias._replace(element="::".join(path)) if alias.form is Form.UNKNOWN else alias
        if is_ours and name in CPP_TYPES:
            return Type(Form.NUMBER, *CPP_TYPES[name])
        if name in _MOBULAOP_TYPES and path[:-1] in ([], ["mobula"]):
            return _MOBULAOP_TYPES[name]
        if name == "auto" or path[0] in self._names.templates:
            raise self.unsupported()
        return Type(Form.UNKNOWN, ("::" if is_global else "") + "::".join(path))

    def _instance(self, name: str) -> Type:
        """Parses what follows `View<`, `acc_t<` or `complex<`, up to the closing `>`."""
        self._depth += 1
        element = self.type()
        self._depth -= 1
        if element.form is not Form.NUMBER or element.reference:
            raise self.unsupported()
        if name == "View":
            word = self.take() if self.accept(",") else ""
            rank = word if word in self._names.templates else integer_literal(word)
            if rank is None or self.peek() != ">":
                raise self._tokens[0].error(
                    f"cannot read the rank in `{spell(self._tokens)[:200]}`. Write View<T, N> "
                    "with a literal or a template parameter for N."
                )
            found = element._replace(form=Form.VIEW, rank=rank)
        elif name == "complex":
            dtype = element.dtype and element.dtype.as_complex
            if element.is_complex or not (dtype or element.template):
                raise self.unsupported()
            spelling = f"::std::complex<{element.element}>"
            found = element._replace(element=spelling, dtype=dtype, is_complex=not dtype)
        elif element.is_complex:
            found = element
        else:
            found = Type(
                Form.NUMBER,
                f"::mobula_ops::acc_t<{element.element}>",
                element.dtype and element.dtype.accumulator,
                element.template,
                accumulates=element.template is not None,
            )
        if not self.accept(">"):
            raise self.unsupported()
        return found
