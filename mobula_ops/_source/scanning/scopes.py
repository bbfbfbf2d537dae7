"""Tells a use of an outer name from a parameter or a local variable that is spelt the same.

Without types, some declarations look like expressions, as `a * b` does. In doubt, a name counts as
a use.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from .statements import after, is_name

_OPENERS, _CLOSERS = ("(", "[", "{"), (")", "]", "}")
_CONTROL = ("if", "while", "switch", "for", "constexpr")
# A name that follows one of these is not being declared.
_NOT_TYPES = {
    *("return", "else", "do", "case", "throw", "sizeof", "new", "delete", "goto", "template"),
    *("struct", "class", "union", "enum", "namespace", "using", "and", "or", "not", "xor"),
    *("operator", "public", "protected", "private", "virtual", "friend"),
}
_SPECIFIERS = ("static", "constexpr", "inline", "volatile")
_AFTER_A_DECLARATOR = {"=", ",", ";", ":", ")", "]", ">", *_OPENERS}
_AFTER_PARAMETERS = {"{", "const", "->", "noexcept", "mutable", "__attribute__"}
_POINTERS = {"*", "&", "&&", "..."}
# These match the words before a name, in which each pair of brackets is empty.
_TYPE = r"(?:(?:\w+|::|<>|decltype \(\)) )+"
_MARKS = r"(?:(?:[*&]|&&|\.\.\.) (?:const |__restrict(?:__)? )*)*"
_FIRST_DECLARATOR = re.compile(_TYPE + _MARKS)
_LATER_DECLARATOR = re.compile(rf"{_TYPE}{_MARKS}\w+ (?:[=,(\[{{][^<]*)?, {_MARKS}")


def uses_outer(words: Sequence[str], name: str) -> bool:
    """Whether a statement uses this name, other than for a member or for something of its own."""
    words, hidden_until = ["", *words, ""], 0
    for k in (k for k, word in enumerate(words) if word == name):
        if words[k - 1] == "::":
            return True
        if k >= hidden_until and words[k - 1] not in (".", "->"):
            if not _is_declared(words, k):
                return True
            hidden_until = _end_of_scope(words, k)
    return False


def _is_declared(words: Sequence[str], k: int) -> bool:
    before, following = words[k - 1 - (words[k - 1] == "const")], words[k + 1]
    if following not in _AFTER_A_DECLARATOR or words[k - 2] == "define":
        return False
    if is_name(before) and before not in _SPECIFIERS:
        # A call may follow a macro that expands to a pragma or to an `if`.
        is_function = following == "(" and (before == "void" or before[2:].isupper())
        is_outer = is_function or "extern" in words[max(0, k - 4) : k]
        return before not in _NOT_TYPES and not is_outer
    opener = _opener(words, k)
    if words[opener] == "[":
        is_capture = words[opener - 1] == "return" or not is_name(words[opener - 1])
        return _opens_bindings(words, opener) or (is_capture and following == "=")
    if before not in (*_POINTERS, ">", ",", ")") or (before in _POINTERS and following == "("):
        return False
    head = _head(words, opener, k)
    if _opens_parameters(words, opener):
        head = head.rpartition(", ")[2]
    elif words[opener] == "(":
        if words[opener - 1] not in _CONTROL or following not in ("=", ":", "{"):
            return False
    elif not any(words[j] == ";" for j in _onwards(words, k)):  # It is in a list in braces.
        return False
    is_declarator = _FIRST_DECLARATOR.fullmatch(head) or _LATER_DECLARATOR.fullmatch(head)
    return bool(is_declarator) and head.split()[0] not in _NOT_TYPES - {"struct"}


def _end_of_scope(words: Sequence[str], k: int) -> int:
    """Where the name that is declared at `k` stops hiding an outer one."""
    opener = _opener(words, k)
    if _opens_bindings(words, opener):
        return _end_of_scope(words, opener)
    if words[opener] not in ("(", "["):
        return after(words, opener) if opener else len(words)
    # A parameter, a capture or a loop's variable lasts to the end of the body that follows.
    end = opener
    for start in _onwards(words, opener):
        end = after(words, start) if words[start] in _OPENERS else start + 1
        if words[start] in ("{", ";") and words[end] != "else":
            break
    return end


def _opens_bindings(words: Sequence[str], opener: int) -> bool:
    """For `auto& [a, b] = ...`."""
    return words[opener] == "[" and "auto" in words[max(0, opener - 2) : opener]


def _opens_parameters(words: Sequence[str], opener: int) -> bool:
    if words[opener] != "(" or words[opener - 1] in _CONTROL:
        return False
    # A constructor initialises its members just before its body.
    is_initialiser = is_name(words[opener - 1]) and words[opener - 2] in (":", ",")
    return words[after(words, opener)] in _AFTER_PARAMETERS and not is_initialiser


def _opener(words: Sequence[str], k: int) -> int:
    """The position of the innermost bracket that is open at `k`, or 0 if none is."""
    depth = 0
    while (k := k - 1) and (depth or words[k] not in _OPENERS):
        depth += (words[k] in _CLOSERS) - (words[k] in _OPENERS)
    return k


def _onwards(words: Sequence[str], k: int) -> Iterator[int]:
    """The positions from `k` to the end of the brackets around it, skipping any inner ones."""
    while k < len(words) - 1 and words[k] not in _CLOSERS:
        yield k
        k = after(words, k) if words[k] in _OPENERS else k + 1


def _head(words: Sequence[str], opener: int, k: int) -> str:
    """The words of a statement that come before `k`, each followed by a space."""
    head: list[str] = []
    for j in _onwards(words, opener + 1):
        if j == k:
            break
        if words[j] == ";" or (words[j] == "{" and words[after(words, j)] != ","):
            head = []
        elif not words[j].startswith("omp "):
            head.append({"(": "()", "[": "[]", "{": "{}"}.get(words[j], words[j]))
    text, count = "".join(f"{word} " for word in head), 1
    while count:
        text, count = re.subn(r"< (?:(?:\w+|::|<>|[,*]) )*> ", "<> ", text)
    return text
