"""Rewrites `&x(i, j)`, so that a View can tell it from an access.

A View checks each index, but the address of an element may be taken one past the end of an axis.
C++ gives a View no way to see the `&`. The rewritten text means the same if `x` is not a View.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator, Sequence

from .._source.tokens import lexemes

_WRAPPER = "::mobula_ops::mobula_detail::mobula_for_address("
_VIEW = re.compile(r"\bView\s*<[^;(){}]*?>[\s&]*(?:const\b[\s&]*)?(\w+)")
_VARIABLE = re.compile(r"(?:[>&]|\b(?!return\b)\w+\s)\s*(\w+)\s*(?=[,);]|=[^=])")
_FUNCTION = re.compile(r"[>&*\w]\s*\b(\w+)\s*\([^(){};]*\)[\s\w]*\{")


@functools.lru_cache(maxsize=256)
def with_marked_addresses(text: str) -> str:
    if not re.search(r"&[\s(]*[\w.>-]+\s*[(\[]", text):
        return text
    tokens = [x for x in lexemes(text) if not x[0].startswith(("//", "/*", "\\", "\n"))]
    words = [token[0] for token in tokens]
    code = " ".join(words)
    views = {*_VIEW.findall(code)}
    # A function cannot be passed on, since it may be a template or have overloads.
    variables = {*_VARIABLE.findall(code)} - {*_FUNCTION.findall(code)}
    for first, last in reversed([*_callees(words)]):
        if words[last] in views or (first == last and words[last] in variables):
            start, end = tokens[first].start(), tokens[last].end()
            text = f"{text[:start]}{_WRAPPER}{text[start:end]}){text[end:]}"
    return text


_ATOMICS = ("atomic_add", "atomic_max", "atomic_min")


def _callees(words: Sequence[str]) -> Iterator[tuple[int, int]]:
    """The positions of the first and the last word of each `a.x` in `&a.x(...)`."""
    # For each bracket that is open, the word before it.
    callers = [""]
    for k, (before, word) in enumerate(itertools.pairwise(["", *words])):
        if word == "(":
            callers.append(before)
        elif word == ")" and len(callers) > 1:
            callers.pop()
        # An atomic makes an access with the address.
        elif word == "&" and _is_unary(words, k) and callers[-1] not in _ATOMICS:
            first = last = k + 1 + (words[k + 1 : k + 2] == ["("])
            while words[last + 1 : last + 2] in (["."], ["->"]):
                last += 2
            if words[last + 1 : last + 2] == ["("] and words[first].isidentifier():
                yield first, last


def _is_unary(words: Sequence[str], k: int) -> bool:
    before = words[k - 1]
    if before == ")":  # That may end a cast to a pointer.
        return words[k - 2] == "*"
    return before == "return" or not (before in ("]", ">", "*") or re.match(r"\w", before))
