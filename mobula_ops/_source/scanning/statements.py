"""Splits a source into its macros and its statements outside functions and classes."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..source import Source
from ..text import encode
from ..tokens import lexemes

# An overloaded operator is called without its name, so all of them go by this one.
OPERATORS = "operator"

_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
# In the heading of a definition, one of these follows the name that it defines.
_AFTER_A_NAME = ("(", "=", ":", "[", "{", ";")
_NOT_NAMES = {"const", "decltype", "noexcept", "static_assert"}


class Statement(NamedTuple):
    """A directive, or the code up to a semicolon or to the end of a body."""

    words: list[str]
    # The names that it defines.
    names: frozenset[str] = frozenset()

    @property
    def is_macro(self) -> bool:
        return self.words[0] == "#" and bool(self.names)


def statements_of(source: Source) -> list[Statement]:
    """Those of the source, of its headers, and of the macros that its flags define."""
    defined = (flag[2:].replace("=", " ", 1) for flag in source.flags if flag.startswith("-D"))
    macros = encode("".join(f"#define {macro}\n" for macro in defined))
    return [statement for text in (*source.texts(), macros) for statement in statements_in(text)]


@functools.lru_cache(maxsize=256)
def statements_in(text: bytes) -> tuple[Statement, ...]:
    if b"\0" in text:
        return ()  # It is a compiled library.
    found, statement, braces = [], [], 0
    for line in _lines(text.decode(errors="replace")):
        if line[0] == "#":
            is_macro = line[1:2] == ["define"] and len(line) > 2
            found.append(Statement(_marking_serial_loops(line), frozenset(line[2:3] * is_macro)))
            statement += line[2:] if braces and line[-1].startswith("omp ") and not is_macro else []
            continue
        for word in line:
            statement.append(word)
            if word == "{" and (braces or not _opens_namespace(statement)):
                braces += 1
            elif word == "}" and braces:
                braces -= 1
            if not braces and word in ("{", "}", ";"):
                found.append(Statement(_marking_serial_loops(statement), _names_defined(statement)))
                statement = []
    return tuple(found)


def _lines(text: str) -> Iterator[list[str]]:
    """The words of each line that has any, with continued lines joined."""
    for is_end, group in itertools.groupby(lexemes(text), lambda token: token[0] == "\n"):
        tokens = [x for x in group if not (is_end or x[0].startswith(("//", "/*", "\\")))]
        words = [_directive_in(x[0]) if x[0][0] == '"' else x[0] for x in tokens]
        if words:
            yield _preprocessor_line(words, tokens) if words[0] == "#" else words


def _directive_in(string: str) -> str:
    """For _Pragma("omp barrier"). Any other string is emptied."""
    directive = re.match(r'"\s*omp\s+(\w*)', string)
    return f"omp {directive[1]}" if directive else '""'


def _preprocessor_line(words: list[str], tokens: Sequence[re.Match[str]]) -> list[str]:
    if words[1:3] == ["pragma", "omp"]:
        return ["#", "pragma", " ".join(words[2:4])]
    if words[1:2] == ["define"] and words[3:4] == ["("] and tokens[2].end() == tokens[3].start():
        # A macro's parameters stand for whatever it is given, so their own names mean nothing.
        parameters = {*filter(is_name, words[4 : after(words, 3)])}
        return [*words[:3], *("_" if word in parameters else word for word in words[3:])]
    return words


def _marking_serial_loops(words: list[str]) -> list[str]:
    """A parfor of exactly one iteration, as written, divides no work, and so gets another name."""
    for k in (k for k, word in enumerate(words) if word == "parfor"):
        words[k] = "parfor_once" if words[k + 1 : k + 4] == ["(", "1", ","] else "parfor"
    return words


def is_name(word: str) -> bool:
    return word.replace("$", "_").isidentifier()


def after(words: Sequence[str], start: int) -> int:
    """The position after one word, or after the brackets that it opens."""
    opener, depth = words[start], 0
    for k in range(start, len(words)) if opener in _CLOSERS else ():
        depth += (words[k] == opener) - (words[k] == _CLOSERS[opener])
        if not depth:
            return k + 1
    return start + 1


def _opens_namespace(heading: list[str]) -> bool:
    return "namespace" in heading or heading[-3:-1] == ["extern", '""']


def _names_defined(words: list[str]) -> frozenset[str]:
    """A member that is defined outside its class also counts as a definition of that class."""
    heading, names, is_function = ["", "", *_heading(words)], set(), False
    if "operator" in heading:
        return frozenset([OPERATORS])
    for k, (word, following) in enumerate(itertools.pairwise(heading)):
        is_function |= word == "("
        # What follows a function's parameters, such as `const`, is not its name.
        if is_name(word) and following in (("(", "=") if is_function else _AFTER_A_NAME):
            names |= {word, heading[k - 2]} if heading[k - 1] == "::" else {word}
    return frozenset(filter(is_name, names - _NOT_NAMES))


def _heading(words: list[str]) -> Iterator[str]:
    """The words up to a body, without attributes, template arguments or what brackets hold."""
    k = 0
    while k < len(words):
        word = words[k]
        if word not in ("<", "~", "template", "__attribute__") and words[k : k + 2] != ["[", "["]:
            yield word
        if word == "{":
            return
        k = after(words, k + (word == "__attribute__"))
