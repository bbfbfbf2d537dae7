"""Qualifies the names in default arguments that a later declaration would shadow.

The wrapper evaluates defaults after the whole source. There, a name declared later in an inner
namespace would hide the declaration that C++ chose at the function itself, and a later overload
could win over it.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from .._errors import SourceError
from .signature import Signature

# Matches an unqualified name. Group 1 instead matches literals and built-in types, to skip them.
_UNQUALIFIED_NAME = (
    r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)'|\b(?:\d\w*|bool|int|long|float|double)\b)"""
    r"|(?<![\w:.])(?<!->)\w+"
)
# A parameter's name and its default, which two declarations of one function need not share.
_PARAMETER_NAME = re.compile(
    r"(?<=[\w*&>]) (?!(?:int|long|char|double)\b)\w+(?= [,=]|$)| = [^,]*(?= ,|$)"
)


class Shadows:
    """Records the order in which names and marked functions are declared."""

    def __init__(self) -> None:
        # For each (name, namespace), the sequence number of its first declaration.
        self._first: dict[tuple[str, tuple[str, ...]], int] = {}
        # For each marked function, how many declarations came before it.
        self._functions: dict[str, int] = {}
        # For each (name, namespace) and each list of parameters, the marked functions before it.
        self._overloads: dict[tuple[str, tuple[str, ...]], dict[str, int]] = {}

    def note(self, name: str, namespaces: tuple[str, ...]) -> None:
        self._first.setdefault((name, namespaces), len(self._first))

    def note_statement(self, texts: Sequence[str], namespaces: tuple[str, ...]) -> None:
        """Records the variables or the function that a statement declares, in the simple cases."""
        if "(" in texts[1:] and ")" in texts and "=" not in texts[: texts.index("(")]:
            opening = texts.index("(")
            types = _PARAMETER_NAME.sub("", " ".join(texts[opening + 1 : texts.index(")")]))
            overloads = self._overloads.setdefault((texts[opening - 1], namespaces), {})
            overloads.setdefault(types, len(self._functions))
        if not texts or texts[0] in ("template", "typedef", "using") or "decltype" in texts:
            return
        depth, is_initialiser = 0, False
        for before, name, after in zip(texts, texts[1:], [*texts[2:], ";"], strict=False):
            depth += (before in ("(", "[")) - (before in (")", "]"))
            if depth:
                continue
            is_initialiser = before == "=" or (is_initialiser and before != ",")
            is_declarator = before.isidentifier() or before in (",", "*", "&", ">")
            if is_declarator and not is_initialiser and after in ("=", "(", "[", ";"):
                self.note(name, namespaces)

    def note_function(self, name: str) -> None:
        self._functions.setdefault(name, len(self._first))

    def refuse_later_overloads(self, signature: Signature) -> None:
        defaults = " ".join(parameter.default or "" for parameter in signature.parameters)
        called = re.findall(r"(\w+)\s*\(", defaults)
        if not called:
            return
        position = [*self._functions].index(signature.name)
        for (name, _), overloads in self._overloads.items():
            if name in called and min(overloads.values()) <= position < max(overloads.values()):
                raise SourceError(
                    f"{signature.place}: a default of {signature.name} calls {name}, which gets "
                    f"another overload later. Declare all of them before {signature.name}."
                )

    def qualify(self, signature: Signature) -> Signature:
        """Returns the signature with each shadowed name in its defaults fully qualified."""
        scopes, own = signature.namespaces, {t.name for t in signature.templates}

        def qualified(match: re.Match[str]) -> str:
            name = match[0]
            places = (self._first.get((name, scopes[:k])) for k in range(len(scopes) + 1))
            found = {k: number for k, number in enumerate(places) if number is not None}
            earlier = [k for k, number in found.items() if number < self._functions[signature.name]]
            depth = max(earlier, default=0)
            if match[1] or name in own or depth == max(found, default=0):
                return name
            return "".join(f"::{part}" for part in (*scopes[:depth], name) if part)

        def rewrite(default: str | None) -> str | None:
            return default and re.sub(_UNQUALIFIED_NAME, qualified, default)

        return replace(
            signature,
            parameters=tuple(p._replace(default=rewrite(p.default)) for p in signature.parameters),
            templates=tuple(t._replace(default=rewrite(t.default)) for t in signature.templates),
        )
