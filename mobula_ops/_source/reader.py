"""Walks a source's namespaces and collects its marked functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from .._errors import SourceError
from .declarations import python_name, read_declaration, without_attributes
from .own_names import OwnNames
from .preprocess import MARKERS, MAX_NESTING, Preprocessor, UnlikelyBranch
from .shadows import Shadows
from .signature import Signature, Type
from .source import MAIN_NAME, Source
from .tokens import Certainty, Token
from .types import Names, read_type

# In tokens. A longer statement cannot be a declaration that matters, and rescanning it in each
# branch of an #if would take quadratic time.
_LONGEST_DECLARATION = 4096


class Function(NamedTuple):
    """A function definition that has no marker. `statement` holds the tokens before its body."""

    statement: list[Token]
    namespaces: tuple[str, ...]
    alias: Callable[[Sequence[str]], Type | None]


@dataclass(eq=False, repr=False)
class Contents:
    """Everything that the reader finds in a source and its headers."""

    signatures: dict[str, Signature] = field(default_factory=dict)
    # The error for each function that cannot be parsed but must not stop the source from loading,
    # because it is in a header or in a branch that is probably not compiled.
    unreadable: dict[str, str] = field(default_factory=dict)
    # The toolkit's names that the source declares itself.
    own_names: set[str] = field(default_factory=set)
    headers: list[str] = field(default_factory=list)
    # Whether another back end might see other declarations.
    tests_backend: bool = False
    last_function: Function | None = None


def read(source: Source, backend: str = "cpu") -> Contents:
    reader, preprocessor = _Reader(), Preprocessor(source, backend)
    for token in preprocessor.tokens():
        if isinstance(token, UnlikelyBranch):
            reader.unlikely_branch(token)
        else:
            reader.feed(token)
    return replace(
        reader.finish(),
        own_names=reader.own_names.found(preprocessor.defined),
        headers=preprocessor.headers,
        tests_backend=preprocessor.tests_backend,
    )


@dataclass(eq=False, repr=False)
class _Position:
    """The reader's state at one point in the source."""

    # For each open namespace or `extern "C"` block, the namespace names that it adds. An unnamed
    # namespace adds "".
    scopes: tuple[tuple[str, ...], ...] = ()
    statement: list[Token] = field(default_factory=list)
    parentheses: int = 0
    # The depth of braces inside a body, which is not parsed.
    braces: int = 0
    # The previous token, while inside an unscoped enum. Its enumerators belong to the namespace.
    in_enum: str | None = None

    @property
    def namespaces(self) -> tuple[str, ...]:
        return sum(self.scopes, ())


class _Reader:
    def __init__(self) -> None:
        self._at = _Position()
        self._saved_positions: list[tuple[_Position, int]] = []
        self._aliases: dict[str, dict[tuple[str, ...], Type]] = {}
        self._contents = Contents()
        self._shadows = Shadows()
        self.own_names = OwnNames()

    def unlikely_branch(self, event: UnlikelyBranch) -> None:
        if event is UnlikelyBranch.BEGIN:
            self._saved_positions.append((replace(self._at), len(self._at.statement)))
            if len(self._at.statement) > _LONGEST_DECLARATION:
                self._at.statement = []
        else:
            self._at, length = self._saved_positions.pop()
            del self._at.statement[length:]

    def feed(self, token: Token) -> None:
        at, text = self._at, token.text
        self.own_names.note_word(text)
        if at.braces:
            at.braces += (text == "{") - (text == "}")
            if text in MARKERS:
                raise token.error(
                    f"{text} stands inside a class or a function, where Python cannot call it. "
                    "If that was not meant, a `}` is missing above."
                )
            if at.in_enum:
                if at.in_enum in ("{", ","):
                    self._shadows.note(text, at.namespaces)
                    self.own_names.note(text, at.namespaces)
                at.in_enum = text
        elif at.parentheses or text not in ("{", "}", ";"):
            at.parentheses = max(0, at.parentheses + (text == "(") - (text == ")"))
            at.statement.append(token)
        else:
            statement, at.statement = at.statement, []
            self._end_statement(statement, token)

    def finish(self) -> Contents:
        for token in self._at.statement:
            if token.text in MARKERS:
                raise token.error("the source ends before this declaration does. Is a `)` missing?")
        signatures = self._contents.signatures
        for signature in signatures.values():
            self._shadows.refuse_later_overloads(signature)
        signatures |= {k: self._shadows.qualify(s) for k, s in signatures.items() if s.namespaces}
        return self._contents

    def _end_statement(self, statement: list[Token], end: Token) -> None:
        at, texts = self._at, [token.text for token in statement]
        markers = [token for token in statement if token.text in MARKERS]
        opens = end.text == "{"
        is_enum = "enum" in texts and {"class", "struct", "("}.isdisjoint(texts)
        at.in_enum = end.text if is_enum else None
        if not markers and "namespace" not in texts:
            self._shadows.note_statement(texts, at.namespaces)
        self.own_names.note_statement(texts, at.namespaces)
        if len(markers) > 1:
            raise markers[0].error("this declaration does not end before the next one starts.")
        if markers:
            self._declare(statement, markers[0], has_body=opens)
        elif opens and (
            "namespace" in texts or texts[-2:] in (["extern", '"C"'], ["extern", '"C++"'])
        ):
            after = statement[texts.index("namespace") + 1 :] if "namespace" in texts else []
            names = tuple(
                t.text for t in without_attributes(after) if t.is_name and t.text != "inline"
            )
            at.scopes += (names or ("",) * ("namespace" in texts),)
            if len(at.scopes) > MAX_NESTING or len(at.namespaces) > MAX_NESTING:
                raise end.error(f"namespaces are nested more than {MAX_NESTING} deep.")
            return
        elif starts := [k for k, text in enumerate(texts) if text in ("typedef", "using")]:
            # The keyword need not come first, because a macro call with no semicolon may precede
            # it. Alias templates are ignored.
            if "template" not in texts:
                self._note_alias(statement[starts[0] :], texts[starts[0] :])
        elif opens and "(" in texts:
            self._note_function(statement, texts)
        if opens:
            at.braces = 1
        elif end.text == "}":
            at.scopes = at.scopes[:-1]

    def _declare(self, statement: list[Token], marker: Token, has_body: bool) -> None:
        signatures = self._contents.signatures
        try:
            found = read_declaration(statement, self._at.namespaces, self._find_alias, has_body)
            if found is not None:
                earlier = signatures.get(found.name)
                signatures[found.name] = _merge(earlier, found, marker) if earlier else found
                self._shadows.note_function(found.name)
        except SourceError as error:
            name = python_name(statement)
            can_defer = marker.file.name != MAIN_NAME or marker.certainty is Certainty.UNLIKELY
            if name is None or not can_defer:
                raise
            self._contents.unreadable[name] = str(error)

    def _note_alias(self, statement: list[Token], texts: list[str]) -> None:
        is_using = texts[0] == "using"
        end = texts.index(",") if "," in texts and "<" not in texts else len(texts)
        tokens = statement[3:] if is_using else statement[1:end]
        if not tokens or (is_using and texts[2] != "="):
            return
        try:
            found, name = read_type(tokens, Names({}, self._find_alias))
        except SourceError:
            return  # If a marked function uses this alias, that function is refused.
        if name := texts[1] if is_using else name:
            known = self._aliases.setdefault(name, {})
            # Prefer the likely branch. If that guess is wrong, the wrapper's type check fails.
            if statement[0].certainty is not Certainty.UNLIKELY or not known:
                known[self._at.namespaces] = found

    def _find_alias(self, path: Sequence[str], namespaces: tuple[str, ...] = ()) -> Type | None:
        known, here = self._aliases.get(path[-1], {}), namespaces or self._at.namespaces
        for length in range(len(here), -1, -1):
            if found := known.get((*here[:length], *path[:-1])):
                return found
        # A using-directive may have brought the alias in from another namespace.
        return next(reversed(known.values()), None) if len(path) == 1 else None

    def _note_function(self, statement: list[Token], texts: list[str]) -> None:
        first = statement[0]
        is_variable = "=" in texts[: texts.index("(")] and texts[0] != "template"
        if first.file.name == MAIN_NAME and first.certainty and not is_variable:
            namespaces = self._at.namespaces
            alias = functools.partial(self._find_alias, namespaces=namespaces)
            self._contents.last_function = Function(statement, namespaces, alias)


def _merge(earlier: Signature, later: Signature, at: Token) -> Signature:
    """Merges two declarations that have the same Python name, or raises if they conflict."""
    same_function = _identity(earlier) == _identity(later)
    if same_function and not (earlier.has_body and later.has_body):
        main, other = (earlier, later) if earlier.has_body else (later, earlier)
        return _with_defaults(main, other, at)
    likelier, other = sorted((earlier, later), key=lambda found: found.certainty, reverse=True)
    if earlier == later:
        return likelier
    # Choosing the likelier branch of an #if is safe only if the parameter types differ, because the
    # wrapper's type check then catches a wrong guess.
    is_checked = [p.type.cpp for p in earlier.parameters] != [p.type.cpp for p in later.parameters]
    if is_checked and (likelier.certainty, other.certainty) == (
        Certainty.LIKELY,
        Certainty.UNLIKELY,
    ):
        return likelier
    raise at.error(
        f"{later.name} is declared differently at {earlier.place}. Python has one name for both, "
        "so rename one of them."
    )


def _identity(signature: Signature) -> object:
    """A key that is equal for declarations of one C++ function. It ignores parameter names."""
    order = {template.name: index for index, template in enumerate(signature.templates)}
    types = [parameter.type for parameter in signature.parameters]
    return (
        signature.namespaces,
        signature.cpp_name,
        len(order),
        [
            (t.form, t.const, t.dtype, t.accumulates, t.is_complex, order.get(str(t.rank), t.rank))
            + ((order[t.template],) if t.template else ())
            for t in types
        ],
    )


def _with_defaults(main: Signature, other: Signature, at: Token) -> Signature:
    """Adds the defaults of `other` to `main`. C++ lets a forward declaration hold the defaults."""
    pairs = list(zip(main.parameters, other.parameters, strict=True))
    template_pairs = list(zip(main.templates, other.templates, strict=True))
    defaults = [(ours.default, theirs.default) for ours, theirs in pairs]
    defaults += [(ours.default, theirs.default) for ours, theirs in template_pairs]
    if any(ours and theirs and ours != theirs for ours, theirs in defaults):
        raise at.error(f"{main.name} has other defaults in an earlier declaration.")
    return replace(
        main,
        parameters=tuple(
            a if a.default else b._replace(name=a.name, type=a.type) for a, b in pairs
        ),
        templates=tuple(a if a.default else b._replace(name=a.name) for a, b in template_pairs),
    )
