"""Rewrites C++ so that each variable that is declared without a value starts at zero.

The compilers cannot be asked to do this. nvcc and g++ 11 have no option for it, and with
-ftrivial-auto-var-init=zero, g++ still optimises `bool found; if (x) found = true;` to true.

The rewritten text has the same lines, and the same meaning wherever the original has one.
"""

from __future__ import annotations

import enum
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._source.tokens import lexemes

_CLEAR = " ::mobula_ops::mobula_detail::mobula_clear({0}{1}, sizeof {0});"
_OPENERS = {")": "(", "]": "[", "}": "{"}
_CLASS_KEYS = {"struct", "class", "union", "enum"}
_QUALIFIERS = {"const", "volatile", "register", "mutable", "typename", "__restrict", "__restrict__"}
_ATTRIBUTES = {"alignas", "__attribute__", "__align__", "_Pragma"}
_LABELS = {"case", "default"}
_NUMBER_WORDS = {"signed", "unsigned", "short", "long", "int", "char", "bool", "float", "double"}
# A statement that starts with one of these may look like `Type name;`, but needs no zero.
_NOT_TYPES = {
    *("return", "goto", "else", "do", "throw", "new", "delete", "sizeof", "not", "compl", "case"),
    *("using", "namespace", "typedef", "friend", "template", "extern", "static", "thread_local"),
    *("__shared__", "MOBULA_UNINITIALIZED"),
}
_MACRO = re.compile(r"#[ \t]*define[ \t]+(\w+)[ \t]+([^/\n]*)")
_TYPE = re.compile(r"[\w\s:<>,*]*[\w>*]\s*")

# A place in the text, and what to insert there.
_Insertion = tuple[int, str]


class _Scope(enum.Enum):
    # Statements may follow a declaration here.
    BLOCK = enum.auto()
    # Only an initialiser may, as in the heading of a loop or among the members of a class.
    DECLARATIONS = enum.auto()
    # A global is zero already, and so is a member of a plain struct whose variable is.
    NEEDS_NOTHING = enum.auto()


class _Declarator(NamedTuple):
    """A variable without a value. The positions are those of its name and of its last token."""

    name: int
    last: int
    rank: int


@functools.lru_cache(maxsize=256)
def zeroed(text: str) -> str:
    not_types = _NOT_TYPES | {
        name
        for name, body in _MACRO.findall(text)
        if not (_TYPE.fullmatch(body) and _NOT_TYPES.isdisjoint(body.split()))
    }
    code, *macros = _code_and_macros(text)
    insertions = [*_Statements(code, not_types).insertions(_Scope.NEEDS_NOTHING)]
    for macro in macros:
        insertions += _Statements(macro, not_types).insertions(_Scope.DECLARATIONS)
    pieces: list[str] = []
    start = 0
    for place, addition in sorted(insertions):
        pieces += text[start:place], addition
        start = place
    return "".join([*pieces, text[start:]])


def _code_and_macros(text: str) -> list[list[re.Match[str]]]:
    """The tokens outside directives, followed by the tokens of each macro's body."""
    parts: list[list[re.Match[str]]] = [[]]
    for is_newline, group in itertools.groupby(lexemes(text), lambda token: token[0] == "\n"):
        line = [token for token in group if not token[0].startswith(("//", "/*", "\\"))]
        words = [token[0] for token in line]
        if words[:2] == ["#", "define"] and len(line) > 3:
            has_parameters = words[3] == "(" and line[2].end() == line[3].start() and ")" in words
            parts.append(line[words.index(")") + 1 if has_parameters else 3 :])
        elif not is_newline and words[:1] != ["#"]:
            parts[0] += line
    return parts


class _Statements:
    """Finds the declarations among some tokens."""

    def __init__(self, tokens: Sequence[re.Match[str]], not_types: set[str]) -> None:
        self._tokens, self._not_types = tokens, not_types
        # The empty words at the end spare each step a test for it.
        self._words = [token[0] for token in tokens] + ["", "", ""]
        self._closers: dict[int, int] = {}
        # For each token, the position of the innermost bracket round it, or -1.
        self._owners: list[int] = []
        opened = [-1]
        for k, word in enumerate(self._words):
            self._owners.append(opened[-1])
            if word in ("(", "[", "{"):
                opened.append(k)
            elif _OPENERS.get(word) == self._words[opened[-1]]:
                self._closers[opened.pop()] = k

    def insertions(self, outermost: _Scope) -> Iterator[_Insertion]:
        words = self._words
        starts, last_labels = self._starts()
        scopes = {-1: outermost}
        for start in starts:
            owner = self._owners[start]
            if owner not in scopes:
                scopes[owner] = self._scope(owner)
            if scopes[owner] is _Scope.NEEDS_NOTHING:
                continue
            after_type = self._after_type(start)
            if after_type is None or words[end := self._end_of_statement(start)] != ";":
                continue
            for name, last, rank in self._unset_declarators(after_type, end):
                # An array's length may be a variable, and a jump to a later label may not pass over
                # an initialiser. A statement after the declaration suits both, unless the rest of
                # the declaration already uses the variable.
                may_wait = (
                    scopes[owner] is _Scope.BLOCK and words[name] not in words[last + 1 : end]
                )
                if may_wait and (rank or last_labels.get(owner, -1) > start):
                    yield self._tokens[end].end(), _CLEAR.format(words[name], "[0]" * rank)
                elif scopes[owner] is _Scope.BLOCK or not self._may_lack_default(start, name):
                    yield self._tokens[last].end(), "{}"

    def _starts(self) -> tuple[list[int], dict[int, int]]:
        """Where statements start, and for each block, where its last label is."""
        words, starts, last_labels = self._words, [0], {}
        for k, word in enumerate(words[:-3]):
            first = starts[-1]
            is_label = word == ":" and (words[first] in _LABELS or first == k - 1)
            if is_label:
                last_labels[self._owners[k]] = k
            is_in_block = words[self._owners[k + 1]] in ("{", "")
            opens_heading = word == "(" and words[k - 1] in ("for", "if", "switch")
            if opens_heading or (is_in_block and (is_label or word in ("{", "}", ";"))):
                starts.append(k + 1)
        return starts, last_labels

    def _scope(self, opener: int) -> _Scope:
        words = self._words
        if words[opener] != "{":
            return _Scope.DECLARATIONS
        heading: list[str] = []
        k = opener - 1
        while k >= 0 and k != self._owners[opener] and words[k] not in (";", "}"):
            k = self._owners[k] if words[k] in (")", "]") else k
            if words[k] == "(" and words[k - 1] in (*_ATTRIBUTES, "decltype"):
                k -= 1
            elif words[k] != "[":
                heading.append(words[k])
            k -= 1
        # The heading is in reverse order. A function's parameters follow any of these words in it.
        heading = heading[: heading.index("(")] if "(" in heading else heading
        if "namespace" in heading or heading[1:2] == ["extern"]:
            return _Scope.NEEDS_NOTHING
        key = next((k for k, word in enumerate(heading) if word in _CLASS_KEYS), None)
        if key is None:
            return _Scope.BLOCK
        has_constructors = heading[key] != "union" and self._constructs(opener, heading[key - 1])
        return _Scope.DECLARATIONS if has_constructors else _Scope.NEEDS_NOTHING

    def _constructs(self, opener: int, name: str) -> bool:
        """Whether a class's own constructors replace the default one, which `{}` would zero."""
        inside = range(opener + 1, self._closers.get(opener, opener))
        members = " ".join(self._words[k] for k in inside if self._owners[k] == opener)
        constructor = rf"(?<![~=] )\b{re.escape(name)} \("
        return bool(re.search(constructor, members)) and f"{name} ( = default" not in members

    def _may_lack_default(self, start: int, name: int) -> bool:
        """Whether this is a member of a class type, which a constructor's list initialises."""
        kind = self._words[start:name]
        is_plain = not self._plain_types.isdisjoint(kind) and "<" not in kind
        return self._words[name] in self._initialised and not is_plain and "*" not in kind

    @functools.cached_property
    def _plain_types(self) -> set[str]:
        pairs = itertools.pairwise(self._words)
        return _NUMBER_WORDS | {b for a, b in pairs if a == "typename" or b.endswith("_t")}

    @functools.cached_property
    def _initialised(self) -> set[str]:
        triples = zip(self._words, self._words[1:], self._words[2:], strict=False)
        return {name for a, name, b in triples if a in (":", ",") and b in ("(", "{")}

    def _after_type(self, k: int) -> int | None:
        """The position after the type that starts at `k`, or None if no type does."""
        words = self._words
        k = self._after_qualifiers(k)
        if words[k] in _NUMBER_WORDS:
            while words[k] in _NUMBER_WORDS:
                k = self._after_qualifiers(k + 1)
            return k
        if words[k] in _CLASS_KEYS:
            k = self._after_qualifiers(k + 1 + (words[k + 1] in _CLASS_KEYS))
            body = k + words[k].isidentifier()
            if words[body] == "{":
                return self._after(body)
        k += words[k] == "::"
        while words[k].isidentifier() and words[k] not in self._not_types:
            k = self._after(k + 1) if words[k] == "decltype" else self._after_arguments(k + 1)
            if words[k] != "::":
                return k
            k += 1 + (words[k + 1] == "template")
        return None

    def _unset_declarators(self, k: int, end: int) -> Iterator[_Declarator]:
        words = self._words
        while k < end:
            k = self._after_qualifiers(k, "*")
            name, rank = k + (words[k] == "&"), 0
            if not words[name].isidentifier():
                return
            k = name + 1
            while words[k] == "[" and words[k + 1] not in ("[", "]"):
                k, rank = self._after(k), rank + 1
            k = self._after_qualifiers(k)
            if words[k] in (",", ";") and words[name - 1] != "&":
                yield _Declarator(name, k - 1, rank)
            k = self._after(k) if words[k] in ("(", "{", "[") else k
            if words[k] not in ("=", ",", ";"):
                return
            while k < end and words[k] != ",":
                k = max(self._after_arguments(k), self._after(k))
            k += 1

    def _after_qualifiers(self, k: int, *others: str) -> int:
        words = self._words
        while True:
            if words[k] in _ATTRIBUTES:
                k = self._after(k + 1)
            elif words[k] in _QUALIFIERS or words[k] in others or words[k : k + 2] == ["[", "["]:
                k = self._after(k)
            else:
                return k

    def _after_arguments(self, start: int) -> int:
        """The position after the template arguments at `start`, or `start` if there are none."""
        k, depth = start, 0
        while self._words[start] == "<" and self._words[k] not in (";", "", "?", *_OPENERS):
            depth += (self._words[k] == "<") - (self._words[k] == ">")
            k = self._after(k)
            if not depth:
                return k
        return start

    def _end_of_statement(self, k: int) -> int:
        while self._words[k] not in (";", "", *_OPENERS):
            k = self._after(k)
        return k

    def _after(self, k: int) -> int:
        """The position after one token, or after all that it opens."""
        return min(self._closers.get(k, k) + 1, len(self._tokens))
