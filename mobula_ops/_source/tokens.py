"""Splits C++ text into lines of tokens, in time linear in its length."""

from __future__ import annotations

import enum
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .._errors import SourceError


class File(NamedTuple):
    """A source file. `name` is its path in the build folder, and `label` is the user's path."""

    name: str
    label: str


class Certainty(enum.IntEnum):
    """Whether the compiler will see a token, as far as can be told without running it."""

    UNLIKELY = 0
    LIKELY = 1
    SURE = 2


class Token(NamedTuple):
    text: str
    # The spelling to hand back to the compiler, with a leading space if the file had one. When a
    # macro's definition is uncertain, the first token of its expansion holds the macro's name here
    # and the other tokens hold nothing.
    written: str
    file: File
    line: int
    certainty: Certainty = Certainty.SURE

    @property
    def is_name(self) -> bool:
        return _NAME.fullmatch(self.text) is not None

    @property
    def is_spaced(self) -> bool:
        return self.written.startswith(" ")

    def error(self, reason: str) -> SourceError:
        return SourceError(f"{self.file.label}:{self.line}: {reason}")


# A name consists of letters, digits, `_`, `$` and any non-ASCII characters. The class lists the
# other characters and is negated, because that form compiles much faster.
_NAME = re.compile(r"(?!\d)[^\0-#%-/:-@[-^`{-\x7f]+")
_SPLICE = re.compile(r"\\[ \t]*\n")
# A quote that is never closed runs to the end of its line, as in the prose of an `#if 0` block.
_TOKEN = re.compile(
    r"""
      (?P<newline> \n )
    | (?P<space> [ \t\f\v]+ | //[^\n]* )
    | (?P<comment> /\* )
    | (?:u8|[uUL])? R" (?P<raw> [^\s()\\]{0,16} ) \(
    | "(?:[^"\\\n]|\\.)*"? | '(?:[^'\\\n]|\\.)*'?
    | \.?\d (?:[eEpP][+-]|'?\w|\.)*
    | [^\0-#%-/:-@[-^`{-\x7f]+
    | :: | \.\.\. | -> | && | \|\| | << | [=!<>]= | .
    """,
    re.VERBOSE,
)
# The same for a text as it was written, with its comments and its continued lines. It is
# compiled when it is first used, since a warm start seldom needs it.
_LEXEME = r"""
      //(?:.*\\[ \t\r]*\n)*.* | /\*(?s:.*?)(?:\*/|\Z) | \\[ \t\r]*\n
    | (?:u8|[uUL])? R"([^\s()\\]{0,16})\( (?s:.*?) (?:\)\1"|\Z)
    | "(?:[^"\\\n]|\\\r?(?s:.))*"? | '(?:[^'\\\n]|\\.)*'?
    | \d(?:'?\w|\.)* | [\w$]+ | :: | -> | << | && | \|\| | \#\# | \.\.\. | [=!<>]=
    | [^\s\ufeff] | \n
    """


def lexemes(text: str) -> Iterator[re.Match[str]]:
    """Each token, comment, line end and line continuation, with its place in the text."""
    return re.finditer(_LEXEME, text, re.VERBOSE)


def tokenize(text: str, file: File) -> list[list[Token]]:
    """Returns the non-empty logical lines. `>>` is two tokens, since it may close templates."""
    pieces = _SPLICE.split(text)
    text = "".join(pieces)
    splices = [*itertools.accumulate(map(len, pieces[:-1])), len(text) + 1][::-1]
    lines: list[list[Token]] = [[]]
    position, line, space = 0, 1, " "
    while match := _TOKEN.match(text, position):
        start, position, kind = position, match.end(), match.lastgroup
        while splices[-1] <= start:
            splices.pop()
            line += 1
        if kind in ("comment", "raw"):
            closer = "*/" if kind == "comment" else f'){match["raw"]}"'
            end = text.find(closer, position)
            if end < 0:
                what = "comment" if kind == "comment" else "raw string"
                raise Token("", "", file, line).error(f"this {what} is never closed.")
            position = end + len(closer)
        word = text[start:position]
        if kind is None or kind == "raw":
            lines[-1].append(Token(word, space + word, file, line))
            space = ""
        else:
            space = " "
        if kind == "newline" and lines[-1]:
            lines.append([])
        if kind is not None:
            line += word.count("\n")
    return lines if lines[-1] else lines[:-1]


def spell(tokens: Iterable[Token]) -> str:
    return "".join(token.written for token in tokens).strip()


def integer_literal(text: str) -> int | None:
    digits = text.replace("'", "").lower().rstrip("ulz")
    try:
        return int(digits, 8 if digits.startswith("0") and digits.isdigit() else 0)
    except ValueError:
        return None
