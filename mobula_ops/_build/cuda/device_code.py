"""Cuts a preprocessed CUDA file into its declarations, and finds those that a kernel needs.

Host code needs PyTorch's and CUDA's headers, so it must never reach a compiler. This goes only by
words and brackets. If it keeps too little, the compiler says which name is missing.
"""

from __future__ import annotations

import bisect
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..._errors import SourceError
from ..._source.source import Source
from ..._source.text import string_literal
from ..._source.tokens import lexemes
from .preprocessing import Line

_OPENERS, _CLOSERS = ("(", "[", "{"), (")", "]", "}")
# Each of these is followed by brackets that are not a function's parameters.
_ATTRIBUTES = {
    *("__attribute__", "__launch_bounds__", "__align__", "alignas", "decltype", "__declspec"),
    *("__cluster_dims__", "__maxnreg__"),
}
_FOR_DEVICE = {"__device__", "__global__", "constexpr", "C10_HOST_DEVICE", "C10_DEVICE"}
_DEVICE_VARIABLES = {*_FOR_DEVICE, "const", "__constant__", "__shared__"}
_TYPE_WORDS = {"struct", "class", "union", "enum", "typedef", "using", "namespace"}
# The namespaces that mobula/cuda/ has, and those that only a GPU's build has.
_OURS = {"std", "at", "c10", "torch", "native", "cooperative_groups"}
_OF_GPU = {"nvcuda", "cub", "thrust"}
# Stands for the name of a declaration that any kernel may need, such as an operator.
_ALWAYS = ""


class Declaration(NamedTuple):
    # It has the namespaces round it, and #line directives.
    text: str
    names: tuple[str, ...]
    uses: tuple[str, ...]
    # For a kernel: the same declaration without its body.
    head: Declaration | None = None


def needed(declarations: Sequence[Declaration], names: Iterable[str]) -> list[Declaration]:
    """The declarations of these names, and of all that those use, in their order."""
    by_name: dict[str, list[Declaration]] = {}
    for x in declarations:
        for name in x.names:
            by_name.setdefault(name, []).append(x)
    kept, pending = set(), [_ALWAYS, *names]
    while pending:
        found = by_name.pop(pending.pop(), [])
        kept.update(found)
        pending += (word for x in found for word in x.uses)
    return [x for x in declarations if x in kept]


def device_declarations(source: Source, lines: Sequence[Line]) -> list[Declaration]:
    return [*_Cutter(source, lines).declarations(())]


def set_by_host(lines: Sequence[Line], declarations: Sequence[Declaration]) -> set[str]:
    """The device's variables that host code may set, as by cudaMemcpyToSymbol."""
    if not any(re.search(r"\bcuda\w*(ToSymbol|SymbolAddress)", x.text) for x in lines):
        return set()
    return {y for x in declarations if "__constant__" in x.uses for y in x.names}


class _Cutter:
    def __init__(self, source: Source, lines: Sequence[Line]) -> None:
        self._source = source
        self._lines, self._text = lines, "\n".join(x.text for x in lines)
        self._starts = [*itertools.accumulate((len(x.text) + 1 for x in lines), initial=0)]
        without_pragmas = re.sub(r"(?m)^\s*#.*", lambda x: " " * len(x[0]), self._text)
        self._tokens = [x for x in lexemes(without_pragmas) if x[0] != "\n"]
        self._words = [x[0] for x in self._tokens]
        self._position = 0
        self._namespaces = set(_OURS)

    def declarations(self, scopes: tuple[str, ...]) -> Iterator[Declaration]:
        """Those up to the brace that ends the innermost of these namespaces."""
        words = self._words
        while (start := self._position) < len(words):
            if words[start] == "}":
                self._position += 1
                if scopes:
                    return
                continue
            outline, end = self._outline(start)
            head = [words[k] for k in outline]
            opens_scope = "namespace" in head[:2] or head[1:] == ['"C"', "{"]
            if opens_scope and head[-1] == "{":
                self._position, scope = outline[-1] + 1, " ".join(head) * ("namespace" in head)
                self._namespaces.update(head)
                yield Declaration(_inside("", (*scopes, scope)), (_ALWAYS,), ())
                yield from self.declarations((*scopes, scope))
            else:
                self._position = end
                yield from self._declaration(start, end, outline, scopes)

    def _outline(self, start: int) -> tuple[list[int], int]:
        """The positions of a declaration's words outside all brackets, and the position after it.

        Of a pair of brackets, only the first is listed. Templates' lists and attributes are not.
        """
        words, outline, k = self._words, list[int](), start
        while k < len(words):
            word, head = words[k], [words[x] for x in outline[-64:]]
            if word in _ATTRIBUTES or words[k : k + 2] == ["[", "["]:
                k = self._after_brackets(k + (word != "["))
            elif word == "<" and "=" not in head and "operator" not in head[-2:]:
                k = self._after_angles(k)
            else:
                outline.append(k)
                k = self._after_brackets(k) if word in _OPENERS else k + 1
                is_body = "=" not in head or "operator" in head
                is_scope = "namespace" in head or head[-1:] == ['"C"']
                if word == ";" or (word == "{" and is_body and ("(" in head or is_scope)):
                    break
        return outline, k

    def _after_brackets(self, k: int) -> int:
        depth = 0
        for position in range(k, len(self._words)):
            word = self._words[position]
            depth += (word in _OPENERS) - (word in _CLOSERS)
            if depth <= 0:
                return position + 1
        if not depth:
            return len(self._words)
        file, number, _ = self._lines[bisect.bisect(self._starts, self._tokens[k].start()) - 1]
        place = f"{self._source.relabel(file)}:{number}"
        raise SourceError(f"{place}: this `{self._words[k]}` is never closed.")

    def _after_angles(self, k: int) -> int:
        depth, words = 0, self._words
        while k < len(words) and words[k] not in (";", "{"):
            depth += (words[k] == "<") - (words[k] in (">", ">="))
            k = self._after_brackets(k) if words[k] in ("(", "[") else k + 1
            if depth <= 0:
                break
        return k

    def _declaration(
        self, start: int, end: int, outline: Sequence[int], scopes: tuple[str, ...]
    ) -> Iterator[Declaration]:
        words = self._words
        head = [words[k] for k in outline]
        text, uses = self._between(start, end), self._uses(start, end)
        before_value = head[: head.index("=")] if "=" in head and "operator" not in head else head
        is_instantiation = words[start] == "template" and words[start + 1 : start + 2] != ["<"]
        if head[:2] == ["using", "namespace"]:
            if _OF_GPU.intersection(head):
                text = f"#ifndef MOBULA_IS_BEING_READ\n{text}\n#endif"
            is_known = self._namespaces.issuperset(x for x in head[2:] if x.isidentifier())
            names = [_ALWAYS] * bool(is_known or _OF_GPU.intersection(head))
        elif words[start] == "static_assert" or is_instantiation:
            names = []
        elif "(" in before_value and head[0] != "typedef":
            names = _function_names(head) if _FOR_DEVICE.intersection(head) else []
            if "__global__" in head and names:
                last = outline[-1]
                bare = _inside(self._between(start, last) + ";", scopes)
                own = Declaration(bare, (*names,), self._uses(start, last))
                yield Declaration(_inside(text, scopes), (*names,), uses, own)
                return
        elif (_TYPE_WORDS | _DEVICE_VARIABLES).intersection(before_value):
            ends = ("=", "[", ";", ",", "{", ":", "final")
            names = [a for a, b in itertools.pairwise(head) if b in ends and a.isidentifier()]
            names += uses if "enum" in head or (head[0] == "typedef" and "(" in head) else ()
            self._namespaces.update(head[1:2] * (head[0] == "namespace"))
        else:
            names = []
        if names:
            yield Declaration(_inside(text, scopes), (*names,), uses)

    def _uses(self, start: int, end: int) -> tuple[str, ...]:
        pairs = itertools.pairwise(["", *self._words[start:end]])
        return (*sorted({b for a, b in pairs if b.isidentifier() and a not in (".", "->")}),)

    def _between(self, start: int, end: int) -> str:
        """The text of these tokens, with its lines' numbers, and with PTX put in a macro."""
        first, last = self._tokens[start].start(), self._tokens[end - 1].end()
        pieces, done = list[str](), first
        for k in (k for k in range(start, end) if self._words[k] in ("asm", "__asm__", "__asm")):
            opening = next((x for x in range(k, end) if self._words[x] == "("), end - 1)
            begins, ends = (
                self._tokens[k].start(),
                self._tokens[self._after_brackets(opening) - 1].end(),
            )
            pieces += self._text[done:begins], f"MOBULA_PTX({self._text[begins:ends]})"
            done = ends
        lines = "".join([*pieces, self._text[done:last]]).split("\n")
        numbered, expected = [], None
        for place, line in zip(
            self._lines[bisect.bisect(self._starts, first) - 1 :], lines, strict=False
        ):
            if place[:2] != expected:
                numbered.append(f"#line {place.number} {string_literal(place.file)}")
            numbered.append(line)
            expected = place.file, place.number + 1
        return "\n".join(numbered)


def _function_names(head: Sequence[str]) -> list[str]:
    """Its own name, or its class's if it is a method that is defined outside that."""
    if "operator" in head:
        position = head.index("operator")
        return [head[position - 2] if head[position - 1] == "::" else _ALWAYS]
    position = head.index("(") - 1
    return [head[position], head[position - 2]] if head[position - 1] == "::" else [head[position]]


def _inside(text: str, scopes: Sequence[str]) -> str:
    named = [*filter(None, scopes)]
    return "\n".join([*named, text, "}" * len(named)])
