"""Finds a source's state: its global and static variables, and which of them its code may change.

Names are matched as words, and a use counts as a write unless it is plainly a read. So a variable
may be reported that never changes, but its author can then declare it const.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..source import Source
from ..text import encode
from .statements import Statement, after, statements_in, statements_of

_STORAGE = {"static", "thread_local", "__thread"}
_NOT_VARIABLES = {"using", "typedef", "static_assert", "namespace", "operator", "friend"}
_CLASS_KEYS = {"struct", "class", "union", "enum"}
_KEYWORDS = {
    "alignas",
    "__attribute__",
    "decltype",
    "final",
    "const",
    "int",
    "float",
    "double",
    "bool",
}
_NUMBER = re.compile(r"(?:un)?signed|int|long|short|char|bool|float|double|half|\w+_t|[A-Z]")
_WRITE_AFTER = re.compile(r"(?:[-+*/%&|^] |<< )?= |> >= |\+ \+ |- - ")
_WRITE_BEFORE = re.compile(r"(?:\+ \+|- -|(?:[^\w)\]]|return) &)(?: \()*$")
_QUERIES = {"size", "empty", "length", "count", "load"}
# These take a number by value, or are not functions at all.
_READS_ITS_ARGUMENTS = re.compile(
    r"if|while|switch|sizeof|printf|parfor\w*|CHECK\w*|assert|m(?:in|ax)|clamp|f?abs|fm\w+|pow|sqrt"
    rf"|exp\w*|log\w*|a?(?:sin|cos|tan)h?|erf|floor|ceil|round|{_NUMBER.pattern}|\W*|return"
)
_NUMBER_TYPE = r"(?:(?:unsigned|int|long|short|char|bool|float|double|u?int\d+_t|size_t) )+"
# Every variable's definition ends in a semicolon. These are the other statements that usually do.
_NO_VARIABLE = re.compile(
    r"(?:template <[^;{}]*> )?(?:"
    r"(?:using|typedef|static_assert|namespace) .*"
    rf"|(?:static |inline )*(?:constexpr [^*&=]*|const {_NUMBER_TYPE})\w+ [=[].*"
    r"|(?:struct|class|union|enum|enum class)(?: \w+)? (?::[^{]*)?\{.*\} ;"
    r")",
    re.S,
)


class Variable(NamedTuple):
    name: str
    # The function, class or macro that it is declared in. A global has none.
    owners: frozenset[str]
    # The functions, classes and macros that may change it.
    writers: frozenset[str]


class _Statement(NamedTuple):
    """A macro, or a statement outside functions and classes, and the names that it defines."""

    words: list[str]
    names: frozenset[str]
    is_function: bool


class _Declaration(NamedTuple):
    name: str
    position: int
    # How many subscripts lead to a number that can be changed, or None for an object of a class.
    rank: int | None


def may_have_globals(source: Source) -> bool:
    """Whatever is in doubt counts as a global variable, even if nothing seems to change it."""
    previous = ""
    for statement in statements_of(source):
        text = " ".join(statement.words)
        if statement.words[0] == "#":
            if statement.is_macro and ";" in text:  # It may define one, wherever it is used.
                return True
            continue
        # A body in braces has been cut off from the semicolon that follows it.
        whole = f"{previous} ;" if text == ";" else text
        if whole.endswith(";") and not _NO_VARIABLE.fullmatch(whole):
            return True
        previous = text
    return False


def changing_variables(source: Source) -> tuple[Variable, ...]:
    return _changing_variables(*map(encode, (source.text, *source.own_headers().values())))


@functools.lru_cache(maxsize=256)
def _changing_variables(*texts: bytes) -> tuple[Variable, ...]:
    statements = [*_whole(piece for text in texts for piece in statements_in(text))]
    code = " ".join(word for statement in statements for word in statement.words)
    # The call of a macro that holds no function may define a variable of any name that it is given.
    macros = (x for x in statements if x.words[0] == "{")
    short_macros = {n for x in macros if {"{", "template"}.isdisjoint(x.words[1:]) for n in x.names}
    found = set()
    for home in statements:
        for variable, is_global in _variables_in(home, short_macros):
            is_local = not is_global and home.is_function
            writers = {
                name
                for other in ([home] if is_local else statements)
                if _may_write(other.words, variable, other is home, code)
                for name in other.names
            }
            owners = frozenset(() if is_global else home.names)
            if writers:
                found.add(Variable(variable.name, owners, frozenset(writers)))
    return tuple(sorted(found))


def _whole(pieces: Iterable[Statement]) -> Iterator[_Statement]:
    """Joins a class's body or a variable's initialiser to the rest of its statement."""
    words: list[str] = []
    names: frozenset[str] = frozenset()
    for piece in pieces:
        if piece.is_macro:
            yield _Statement(["{", *piece.words[3:], ";"], piece.names, is_function=False)
        elif piece.words[0] != "#":
            names = names if words else piece.names
            words += piece.words
            heading = [*itertools.takewhile("{".__ne__, words)]
            has_body = words[-1] == "}" and len(heading) < len(words)
            if not has_body or "(" in heading:
                yield _Statement([*words, ";"], names, is_function="(" in heading)
                words = []


def _variables_in(
    statement: _Statement, short_macros: set[str]
) -> Iterator[tuple[_Declaration, bool]]:
    """Each variable that outlives a call, and whether it is a global."""
    words = statement.words
    if words[0] in short_macros and words[1] == "(":
        names = (k for k in range(2, len(words)) if _is_name(words[k]))
        yield from ((_Declaration(words[k], k, 0), True) for k in names)
    elif words[0] != "{":
        yield from ((variable, True) for variable in _declarations(words, 0))
    body = words.index("{") if "{" in words else len(words)
    for start in range(body, len(words)):
        if words[start] in _STORAGE:
            yield from ((variable, False) for variable in _declarations(words, start))


def _declarations(words: Sequence[str], start: int) -> Iterator[_Declaration]:
    """The variables of the declaration at `start`, unless they are constants."""
    head: list[str] = []
    k, is_initialiser, stars = start, False, 0
    while k + 1 < len(words) and words[k] != ";" and words[k] not in _NOT_VARIABLES:
        word, following = words[k : k + 2]
        is_type = not _CLASS_KEYS.isdisjoint([word, *head[-1:]]) or (
            ":" in head and "{" not in head
        )
        is_name = _is_name(word) and not is_type and words[k + 1 : k + 3] != ["(", "*"]
        if is_name and not is_initialiser and following in ("=", ",", ";", "[", "{", "("):
            if _is_function(words, k + 1):
                return
            end, rank = k + 1, 0
            while words[end : end + 1] == ["["]:
                end, rank = after(words, end), rank + 1
            if not _is_constant(head) and words[end : end + 2] != ["=", "["]:
                is_number = "<" not in head and any(map(_NUMBER.fullmatch, head))
                pointers = 0 if "const" in head[: head.index("*") if stars else 0] else stars
                yield _Declaration(word, k, rank + pointers if is_number else None)
            is_initialiser = True
        elif word == ",":
            is_initialiser = False
        elif word == "(" and following == "*" and not is_initialiser:  # A pointer to a function.
            yield _Declaration(words[k + 2], k + 2, 0)
            is_initialiser = True
        elif not is_initialiser:
            head.append(word)
            stars += word == "*"
        k = k + 1 if word == "<" and is_initialiser else after(words, k)


def _is_name(word: str) -> bool:
    return word.isidentifier() and word not in _KEYWORDS


def _is_constant(head: Sequence[str]) -> bool:
    """With a pointer, both it and what it points to must be."""
    return head.count("const") + head.count("constexpr") > head.count("*")


def _is_function(words: Sequence[str], opening: int) -> bool:
    """Whether parentheses hold parameters, and not the arguments of a variable's constructor."""
    if words[opening] != "(":
        return False
    end = after(words, opening)
    inside = " ".join(words[opening + 1 : end - 1])
    has_types = re.match(rf"$|void|const |(?:{_NUMBER.pattern})(?: |$)|[\w :]+ [\w*&<]", inside)
    is_value = inside[:1].isdigit()
    return words[end : end + 1] not in ([";"], [","]) or bool(has_types and not is_value)


def _may_write(words: Sequence[str], variable: _Declaration, is_home: bool, code: str) -> bool:
    places = (k for k, word in enumerate(words) if word == variable.name)
    uses = (k for k in places if not (is_home and k == variable.position))
    return any(not _is_read(words, k, variable.rank, code) for k in uses)


def _is_read(words: Sequence[str], start: int, rank: int | None, code: str) -> bool:
    end, steps = start + 1, 0
    while words[end : end + 1] in (["["], ["."], ["->"]):
        end, steps = after(words, end) if words[end] == "[" else end + 2, steps + 1
    while start > 1 and words[start - 1] in ("::", ".", "->"):
        start -= 1 + words[start - 2].isidentifier()
    before, rest = " ".join(words[max(0, start - 4) : start]), " ".join(words[end : end + 4]) + " "
    last, following = words[start - 1] if start else "", rest.partition(" ")[0]
    if last.isidentifier() and last not in ("return", "else", "do"):
        return True  # This declares it again, or declares a local variable of the same name.
    if _WRITE_BEFORE.search(before) or _WRITE_AFTER.match(rest.removeprefix(") " * (last == "("))):
        return False
    if following == "(":
        return words[end - 1] in _QUERIES or rank is not None
    is_handle = not steps if rank is None else steps + (last == "*") < rank
    is_whole = last in ("(", ",", "=", ":", "?", "{", "return") and following in ("", *"),;:}")
    return not (is_handle or is_whole) or _is_copied(words, start, is_handle or rank is None, code)


def _is_copied(words: Sequence[str], start: int, may_point: bool, code: str) -> bool:
    """Whether a value goes to a place through which it cannot be changed."""
    symbols = {"&", "*", "[", "auto"} if may_point else {"&"}
    k, depth = start - 1, 0
    while k > 0 and (depth or words[k] not in ("(", "{", "}", ";")):
        depth += (words[k] == ")") - (words[k] == "(")
        k -= 1
    left = words[k + 1 : start]
    if "return" in left:
        # This looks for a result that is a reference or a pointer, in any function of the text.
        marks = "[&*]" if may_point else "&"
        return not re.search(rf"decltype|{marks} (?:\w+ \( [^;{{]*)?\{{", " ".join(words))
    if "=" in left or (":" in left and words[k - 1] == "for"):
        declared = left[: left.index("=" if "=" in left else ":")]
        is_element = declared[-1:] == ["]"] and "auto" not in declared
        return is_element or "const" in declared or symbols.isdisjoint(declared)
    if words[k] != "(":
        return not may_point
    callee = words[k - 1]
    pattern = rf"(?<!\S){re.escape(callee)} (?:= \[[^\]]*\] )?\( ([^;{{}}]*?) \) (?:const )?\{{"
    if lists := callee not in ("if", "while", "switch", "for") and re.findall(pattern, code):
        parameters = (text.split() for found in lists for text in found.split(" , "))
        return all("const" in text or symbols.isdisjoint(text) for text in parameters)
    return bool(_READS_ITS_ARGUMENTS.fullmatch(callee))
