"""Finds the names that a function may reach, through the helpers, classes and macros that it uses.

Definitions are matched by name alone, so the answer may hold more than the function really reaches.
"""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Iterator, Sequence

from .declarations import without_attributes
from .source import Source
from .tokens import Token, tokenize

# In the heading of a definition, one of these follows the name that it defines.
_AFTER_A_NAME = ("(", "=", ":", "[", "{", ";")
_NOT_NAMES = {"const", "decltype", "noexcept", "static_assert"}
# An overloaded operator is called without its name, so every function may reach them all.
_OPERATORS = "operator"


@functools.lru_cache(maxsize=256)
def names_reached(source: Source, function: str) -> frozenset[str]:
    """A `parfor` of exactly one iteration, as written, is reported as `parfor(1)`."""
    mentions = _mentions(source)
    reached, pending = set(), {function, _OPERATORS}
    while pending:
        reached |= pending
        pending = {name for user in pending for name in mentions[user]} - reached
    return frozenset(reached)


def _mentions(source: Source) -> dict[str, set[str]]:
    """For each macro and each definition outside a function or class, the names in its text."""
    mentions: dict[str, set[str]] = collections.defaultdict(set)
    for statement in outer_statements(source):
        used = _names_used(statement)
        for name in defined_by(statement):
            mentions[name] |= used
    return mentions


def defined_by(statement: list[Token]) -> set[str]:
    if is_macro(statement):
        return {statement[2].text}
    heading = itertools.takewhile(lambda token: token.text != "{", statement)
    is_operator = any(token.text == "operator" for token in heading)
    return {_OPERATORS} if is_operator else _names_defined(statement)


def is_macro(statement: Sequence[Token]) -> bool:
    return len(statement) > 2 and (statement[0].text, statement[1].text) == ("#", "define")


def outer_statements(source: Source, texts: Sequence[str] = ()) -> Iterator[list[Token]]:
    """Each macro, and the code outside functions and classes, cut after each `;` and each body.

    `texts` are read in place of the source and all its headers.
    """
    statement: list[Token] = []
    braces = 0
    texts = texts or [text.decode(errors="replace") for text in source.texts()]
    for line in itertools.chain.from_iterable(tokenize(text, source.file) for text in texts):
        if is_macro(line):
            yield [*line]
        if line[0].text == "#":
            statement += line[1:] if braces and line[1:2] and line[1].text == "pragma" else []
            continue
        for token in line:
            statement.append(token)
            if token.text == "{" and (braces or not _opens_namespace(statement)):
                braces += 1
            elif token.text == "}" and braces:
                braces -= 1
            if not braces and token.text in ("{", "}", ";"):
                yield statement
                statement = []


def _opens_namespace(heading: list[Token]) -> bool:
    texts = [token.text for token in heading]
    return "namespace" in texts or texts[-3:-1] in (["extern", '"C"'], ["extern", '"C++"'])


def _names_used(tokens: list[Token]) -> set[str]:
    texts = [token.text for token in tokens]
    return {
        "parfor(1)" if texts[k : k + 4] == ["parfor", "(", "1", ","] else text
        for k, text in enumerate(texts)
        if tokens[k].is_name
    }


def _names_defined(statement: list[Token]) -> set[str]:
    names, parentheses, is_function = set(), 0, False
    for token, following in itertools.pairwise(_after_template(without_attributes(statement))):
        if token.text == "{":
            break
        parentheses += (token.text == "(") - (token.text == ")")
        is_function |= token.text == "("
        # What follows a function's parameters, such as `const`, is not its name.
        ends = ("(", "=") if is_function else _AFTER_A_NAME
        if not parentheses and token.is_name and following.text in ends:
            names.add(token.text)
    return names - _NOT_NAMES


def _after_template(tokens: Sequence[Token]) -> Sequence[Token]:
    """The rest of a declaration, if it starts with `template <...>`."""
    if tokens and tokens[0].text == "template":
        depths = itertools.accumulate(t.text.count("<") - t.text.count(">") for t in tokens[1:])
        return tokens[next((k + 2 for k, depth in enumerate(depths) if depth <= 0), 0) :]
    return tokens
