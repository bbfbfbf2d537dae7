"""Reads the text of a shape signature. Each method of the parser reads one of these rules:

signature   [input, ...] -> output, ... [where name = sum, ...]
input       name [axis, ...]
output      input [= start] | name
start       a number, inf or nan, with or without a sign
axis        *name | sum
sum         products, joined by + or -
product     factors, joined by *, // or %
factor      number | name | -factor | (sum) | min(sum, sum, ...) | max(sum, sum, ...)
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import NamedTuple, NoReturn, TypeVar

from ..._errors import ArgumentValueError
from ..._kernels.shapes import ArrayShape, Definition, Length

_Item = TypeVar("_Item")

_TOKEN = re.compile(r"\w+|->|//|\*\*|\.\.\.|\S")
_START = re.compile(r"[-+]?\s*(?:inf|nan|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?![\w.])", re.ASCII)
_ADVICE = {
    "/": " Use // to divide.",
    "**": " There are no powers. Multiply instead.",
    "...": " For any number of axes, write a starred name, such as *n.",
}
# Reading and evaluating a length are recursive, so its size needs a limit.
_MOST_TOKENS_IN_A_LENGTH = 150


class ShapeSignature(NamedTuple):
    text: str
    inputs: tuple[ArrayShape, ...]
    outputs: tuple[ArrayShape, ...]
    definitions: tuple[Definition, ...]
    # The name and the starting value of each output that has one.
    starts: tuple[tuple[str, int | float], ...] = ()

    def mistake(self, offset: int, reason: str) -> ArgumentValueError:
        return mistake(self.text, offset, reason)


def mistake(text: str, offset: int, reason: str) -> ArgumentValueError:
    """An error that shows the signature's line, with a caret under the offset."""
    start = text.rfind("\n", 0, offset) + 1
    # Each character must take one column.
    line = re.sub(r"\s", " ", text[start:].partition("\n")[0].rstrip())
    line = "".join(c if c.isprintable() else "?" for c in line)
    caret = " " * (offset - start) + "^"
    return ArgumentValueError(f"from_kernel(): {reason}\n    {line}\n    {caret}")


_MOST_DIGITS = 19


class _Token(NamedTuple):
    # This is empty at the end of the signature.
    text: str
    start: int


def parse(text: str) -> ShapeSignature:
    return _Parser(text).signature()


def parse_length(text: str) -> Length:
    return _Parser(text).whole_length()


def split_lengths(text: str) -> list[str]:
    """The parts of "n, min(c, 32)". No comma in parentheses divides them."""
    parts: list[str] = []
    for piece in text.split(","):
        is_open = parts and parts[-1].count("(") > parts[-1].count(")")
        parts.append(f"{parts.pop()},{piece}" if is_open else piece)
    return parts


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = [_Token(match[0], match.start()) for match in _TOKEN.finditer(text)]
        self._tokens.append(_Token("", len(text.rstrip())))
        self._position = self._start_of_length = 0
        self._starts: list[tuple[str, int | float]] = []

    def signature(self) -> ShapeSignature:
        inputs = () if self._next.text == "->" else self._list(self._input)
        self._expect("->", "a comma or '->'")
        outputs = self._list(self._output)
        definitions = self._list(self._definition) if self._take("where") else ()
        if self._next.text:
            self._fail("a comma or the end" if definitions else "a comma, 'where' or the end")
        return ShapeSignature(self._text, inputs, outputs, definitions, (*self._starts,))

    def whole_length(self) -> Length:
        length = self._length()
        if self._next.text:
            self._fail("an operator or the end")
        return length

    def _input(self) -> ArrayShape:
        array = self._array()
        if array.axes is None:
            self._fail(f"the axes of '{array.name}', in square brackets")
        return array

    def _output(self) -> ArrayShape:
        array = self._array()
        if array.axes is not None and self._take("="):
            if not (match := _START.match(self._text, self._next.start)):
                self._fail(f"the number that '{array.name}' starts with")
            while self._next.text and self._next.start < match.end():
                self._position += 1
            text = "".join(match[0].split())
            is_whole = text.lstrip("+-").isdecimal() and len(text) <= _MOST_DIGITS + 1
            self._starts.append((array.name, int(text) if is_whole else float(text)))
        return array

    def _array(self) -> ArrayShape:
        name, start = self._name("an array's name")
        if not self._take("["):
            return ArrayShape(name, start, None)
        axes = () if self._next.text == "]" else self._list(self._axis)
        self._expect("]", "a comma or ']'")
        stars = [k for k, (_, is_starred) in enumerate(axes) if is_starred]
        if len(stars) > 1:
            second = axes[stars[1]][0]
            raise mistake(self._text, second.start, "an array can have only one starred name.")
        return ArrayShape(name, start, tuple(x for x, _ in axes), stars[0] if stars else None)

    def _axis(self) -> tuple[Length, bool]:
        if self._take("*"):
            return Length(*self._name("a name after the star")), True
        return self._length(), False

    def _definition(self) -> Definition:
        name, start = self._name("a length's name")
        self._expect("=", "'='")
        return Definition(name, start, self._length())

    def _length(self) -> Length:
        self._start_of_length = self._position
        return self._sum()

    def _sum(self) -> Length:
        return self._chain(self._product, "+", "-")

    def _product(self) -> Length:
        return self._chain(self._factor, "*", "//", "%")

    def _chain(self, operand: Callable[[], Length], *symbols: str) -> Length:
        start, left = self._next.start, operand()
        while symbol := self._take(*symbols):
            left = self._operation(start, symbol, left, operand())
        return left

    def _factor(self) -> Length:
        text, start = self._next
        if self._position - self._start_of_length > _MOST_TOKENS_IN_A_LENGTH:
            raise mistake(
                self._text, start, "this length is too long. Name its parts with `where`."
            )
        if self._take("-"):
            return self._operation(start, "negative", self._factor())
        if self._take("("):
            inside = self._sum()
            self._expect(")", "')'")
            return inside
        if text.isdecimal():
            if len(text) > _MOST_DIGITS:
                raise mistake(self._text, start, "this number is too large for a length.")
            return Length(self._take(text), start)
        self._name("a length")
        if not self._take("("):
            return Length(text, start)
        if text not in ("min", "max"):
            raise mistake(self._text, start, "the only functions are min and max.")
        first = self._sum()
        self._expect(",", f"a comma, since {text} takes two or more lengths")
        others = self._list(self._sum)
        self._expect(")", "a comma or ')'")
        return functools.reduce(functools.partial(self._operation, start, text), others, first)

    def _operation(self, start: int, operation: str, *operands: Length) -> Length:
        """An operation whose text runs from `start` to the last token that was read."""
        text = " ".join(self._text[start : self._next.start].split())
        return Length(text, start, operation, operands)

    def _list(self, item: Callable[[], _Item]) -> tuple[_Item, ...]:
        items = [item()]
        while self._take(","):
            items.append(item())
        return tuple(items)

    def _name(self, what: str) -> _Token:
        token = self._next
        if not token.text.isidentifier():
            self._fail(what)
        self._position += 1
        return token

    @property
    def _next(self) -> _Token:
        return self._tokens[self._position]

    def _take(self, *choices: str) -> str:
        """Reads the next token if it is one of these, and returns it. Otherwise it returns ""."""
        text = self._next.text
        if text not in choices:
            return ""
        self._position += 1
        return text

    def _expect(self, text: str, what: str) -> None:
        if not self._take(text):
            self._fail(what)

    def _fail(self, what: str) -> NoReturn:
        text, start = self._next
        found = f"it has {text!r}" if text else "it ends"
        reason = f"the signature needs {what} here, but {found}.{_ADVICE.get(text, '')}"
        raise mistake(self._text, start, reason)
