"""A partial C preprocessor, enough to find declarations: #if, #include and object-like macros.

A condition may depend on a macro that only the compiler knows. In that case every branch is
emitted, with each token marked by its Certainty, so that no kernel is skipped on a guess.
"""

from __future__ import annotations

import enum
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from . import conditions
from .conditions import Guess
from .source import Source
from .text import decode, read_bytes
from .tokens import Certainty, File, Token, spell, tokenize

MARKERS = ("MOBULA_KERNEL", "MOBULA_FUNC")
MAX_NESTING = 100
# Limits the tokens that come from macros and repeated includes, which could grow without bound.
MAX_EXTRA_TOKENS = 2_000_000
# Finding a header again, and expanding a word of a condition, take as long as this many tokens.
_TOKENS_PER_INCLUDE, _TOKENS_PER_TERM = 100, 4

# A library such as Eigen would take seconds to read. So <...> headers that declare no kernel share
# a budget of _LIBRARY_BYTES. Once it is spent, only short headers are still read, because they may
# just include others.
_LIBRARY_BYTES, _SHORT_HEADER_BYTES = 256 << 10, 2 << 10

# These map a macro to the back end for which it is true. A switch is always defined, as 0 or 1. A
# compiler's macro is defined only for its own back end.
_SWITCHES = {"USING_CUDA": "cuda", "USING_HIP": "hip"}
_COMPILER_MACROS = {"__CUDACC__": "cuda", "__CUDA_ARCH__": "cuda", "__HIPCC__": "hip"}
_BACKEND_MACRO = re.compile(r"USING_(?:CUDA|HIP)|MOBULA_(?:FOR|ON)_GPU|__(?:CUDA|NVCC|HIP)|CUDART_")


class UnlikelyBranch(enum.Enum):
    """Marks where a branch that is probably not compiled begins and ends in the token stream.

    At END, the reader goes back to its state at BEGIN, as if the branch had not been there.
    """

    BEGIN = enum.auto()
    END = enum.auto()


class _Macro(NamedTuple):
    body: tuple[Token, ...] | None  # None: not defined.
    sure: bool
    takes_arguments: bool = False


# A name with no #define that we have seen. The compiler or a system header may still define it.
_UNKNOWN_MACRO = _Macro(None, sure=False)


@dataclass(eq=False, repr=False)
class _Conditional:
    """An #if whose #endif has not been reached."""

    # The certainty of the enclosing code and of the current branch. None means surely skipped.
    outer: Certainty | None
    current: Certainty | None = None
    # How certain it is that one of the earlier branches was taken.
    taken: Certainty | None = None
    # The macros to put back when an unlikely branch ends.
    undo: list[tuple[str, _Macro]] | None = None


@dataclass(eq=False, repr=False)
class Preprocessor:
    source: Source
    backend: str
    # Whether another back end might see other code.
    tests_backend: bool = False
    # The compiler's name for each header that was opened.
    headers: list[str] = field(default_factory=list)
    # The macros that the source and its headers define. Those of the flags are not among them.
    defined: set[str] = field(default_factory=set)
    _library_bytes: int = 0
    _macros: dict[str, _Macro] = field(default_factory=dict)
    _open: list[_Conditional] = field(default_factory=list)
    _files: list[str] = field(default_factory=list)
    _lines: dict[str, list[list[Token]]] = field(default_factory=dict)
    _once: set[str] = field(default_factory=set)
    _extra_tokens: int = 0

    def tokens(self) -> Iterator[Token | UnlikelyBranch]:
        main = self.source.file

        def define(name: str, value: int | None, sure: bool) -> None:
            text = str(value)
            self._macros[name] = _Macro(
                None if value is None else (Token(text, text, main, 1),), sure
            )

        define("USING_OPENMP", int(self.backend == "cpu"), sure=False)
        define("__cplusplus", 201703, sure=False)
        for name, backend in _SWITCHES.items():
            define(name, int(backend == self.backend), sure=True)
        for name, backend in _COMPILER_MACROS.items():
            is_set = backend == self.backend
            define(name, 1 if is_set else None, sure=not is_set or "ARCH" not in name)
        self._note_backend_macros(self.source.flags)
        words, forced = iter(self.source.flags), []
        for word in words:
            if word == "-include":
                forced += tokenize(f'include "{next(words, "")}"', main)
            elif word[:2] in ("-D", "-U"):
                name, equals, value = (word[2:] or next(words, "")).partition("=")
                directive = "define" if word[1] == "D" else "undef"
                for line in tokenize(f"{directive} {name} {value if equals else 1}", main):
                    self._define(line)
        for line in forced:
            yield from self._include(line)
        yield from self._file(os.path.realpath(main.label), tokenize(self.source.text, main))

    def _note_backend_macros(self, words: Iterable[str]) -> None:
        self.tests_backend |= bool(_BACKEND_MACRO.search(" ".join(words)))

    @property
    def _certainty(self) -> Certainty | None:
        return self._open[-1].current if self._open else Certainty.SURE

    def _file(self, path: str, lines: list[list[Token]]) -> Iterator[Token | UnlikelyBranch]:
        self._files.append(path)
        self._note_backend_macros(token.text for line in lines for token in line)
        depth = len(self._open)
        for index, line in enumerate(lines):
            certainty = self._certainty
            directive = line[1].text if line[0].text == "#" and len(line) > 1 else None
            if directive in ("if", "ifdef", "ifndef", "elif", "else", "endif"):
                if not directive.startswith("if") and len(self._open) == depth:
                    raise line[0].error(f"#{directive} has no #if.")
                following = lines[index + 1] if index + 1 < len(lines) else []
                yield from self._branch(line[1:], following)
            elif certainty is None:
                continue
            elif directive in ("define", "undef"):
                self._define(line[1:])
                self.defined.update(token.text for token in line[2:3])
            elif directive == "include":
                yield from self._include(line[1:])
            elif directive == "pragma" and spell(line[2:]) == "once":
                if certainty is not Certainty.UNLIKELY:
                    self._once.add(path)
            elif line[0].text != "#":
                for token in line:
                    if certainty is not Certainty.SURE:
                        token = token._replace(certainty=certainty)
                    if token.text in self._macros:
                        yield from self._expand(token)
                    else:
                        yield token
        if len(self._open) > depth:
            raise lines[-1][0].error("the file ends inside an #if.")
        self._files.pop()

    def _branch(self, line: list[Token], following: list[Token]) -> Iterator[UnlikelyBranch]:
        directive = line[0].text
        if directive.startswith("if"):
            if len(self._open) >= MAX_NESTING:
                raise line[0].error(f"#if is nested more than {MAX_NESTING} deep.")
            self._open.append(_Conditional(self._certainty))
        block = self._open[-1]
        if block.undo is not None:
            for name, macro in reversed(block.undo):
                self._macros[name] = macro._replace(sure=False)
            block.undo = None
            yield UnlikelyBranch.END
        block.current = None
        if directive == "endif":
            self._open.pop()
            return
        if block.outer is None or block.taken is Certainty.SURE:
            return
        holds, sure = self._condition(line, following)
        if sure and not holds:
            return
        if not holds or block.taken is Certainty.LIKELY:
            own = Certainty.UNLIKELY
        else:
            own = Certainty.SURE if sure and block.taken is None else Certainty.LIKELY
        block.taken = Certainty.SURE if sure else max(own, block.taken or own)
        block.current = min(block.outer, own)
        if own is Certainty.UNLIKELY:
            block.undo = []
            yield UnlikelyBranch.BEGIN

    def _condition(self, line: list[Token], following: list[Token]) -> Guess:
        directive, words = line[0].text, [token.text for token in line[1:]]
        if directive == "else":
            return Guess(1, True)
        words = {"ifdef": ["defined"], "ifndef": ["!", "defined"]}.get(directive, []) + words
        bare = [word for word in words if word not in "()"]
        # Recognise an include guard, and assume that no unseen header has defined its macro.
        if bare[:2] == ["!", "defined"] and len(bare) == 3 and bare[2] not in self._macros:
            guard = ["#", "define", bare[2]]
            if [token.text for token in following] in (guard, [*guard, "1"]):
                return Guess(1, True)
        return conditions.evaluate(self._terms(words, line[0], ()))

    def _terms(self, words: list[str], at: Token, within: tuple[str, ...]) -> list[str | Guess]:
        """Replaces the macros in a condition. `within` holds the macros that are being expanded."""
        self._check_limits(_TOKENS_PER_TERM * len(words) if within else 0, len(within), at)
        terms: list[str | Guess] = []
        pending = words[::-1]
        while pending:
            word = pending.pop()
            if word == "defined" and pending:
                if len(pending) > 2 and (pending[-1], pending[-3]) == ("(", ")"):
                    pending[-3:] = [pending[-2]]
                macro = self._macros.get(pending.pop(), _UNKNOWN_MACRO)
                terms.append(Guess(macro.body is not None, macro.sure))
            elif not word.isidentifier() or word in ("true", "false", "and", "or", "not"):
                terms.append(word)
            elif (macro := self._macros.get(word, _UNKNOWN_MACRO)).body is None or word in within:
                terms.append(Guess(0, macro.sure))
            else:
                body = self._terms([token.text for token in macro.body], at, (*within, word))
                terms += body if macro.sure else [Guess(conditions.evaluate(body).value, False)]
        return terms

    def _define(self, line: list[Token]) -> None:
        if len(line) < 2 or line[1].text in MARKERS:
            return
        name, body = line[1].text, tuple(line[2:])
        undo = next((block.undo for block in reversed(self._open) if block.undo is not None), None)
        if undo is not None:
            undo.append((name, self._macros.get(name, _UNKNOWN_MACRO)))
        self._macros[name] = _Macro(
            body if line[0].text == "define" else None,
            sure=self._certainty is Certainty.SURE,
            takes_arguments=bool(body) and body[0].written == "(",
        )

    def _expand(self, use: Token) -> Iterator[Token]:
        """Expands one use of a macro, and chooses the spelling that goes into the wrapper.

        If the definition is certain, the expansion is used, because the wrapper follows the whole
        source and the macro may have been redefined by then. Otherwise the macro's name is kept for
        the compiler to expand.
        """
        tokens = list(self._replacement(use))
        is_sure = all(token.certainty is Certainty.SURE for token in tokens)
        for index, token in enumerate(tokens):
            written = token.written if is_sure else "" if index else use.written
            yield use._replace(text=token.text, written=written)

    def _replacement(self, use: Token) -> Iterator[Token]:
        """The tokens that a name stands for. Macros that take arguments are left as they are."""
        # Each level is a macro that is being expanded, with the rest of its body and whether all
        # the definitions that led there are certain.
        levels = [("", iter([use]), True)]
        within: set[str] = set()
        # How many levels there were when the outermost macro with arguments began, and its name.
        call: tuple[int, Token] | None = None
        while levels:
            name, body, is_sure = levels[-1]
            token = next(body, None)
            if token is None:
                levels.pop()
                within.discard(name)
                call = None if call and call[0] == len(levels) else call
                continue
            macro = self._macros.get(token.text, _UNKNOWN_MACRO)
            is_expanded = macro.body is not None and token.text not in within
            if call and token.text in MARKERS:
                raise use.error(
                    f"{call[1].text}(...) declares a kernel inside a macro, where it cannot be "
                    "read. Write the declaration out, or make it a template."
                )
            if not call and (macro.takes_arguments or not is_expanded):
                call = (len(levels), token) if is_expanded else None
                yield token if is_sure else token._replace(certainty=Certainty.LIKELY)
            if is_expanded and macro.body:
                self._check_limits(len(macro.body), len(within), use)
                levels.append((token.text, iter(macro.body), is_sure and macro.sure))
                within.add(token.text)

    def _include(self, line: list[Token]) -> Iterator[Token | UnlikelyBranch]:
        at, operand = line[0], line[1:]
        if len(operand) == 1 and operand[0].is_name:
            target = spell(self._replacement(operand[0]))
        else:
            target = spell(operand)
        header = self.source.find_header(target, at.file) if target[:1] in ('"', "<") else None
        if header is None or (path := os.path.realpath(header.label)) in self._files:
            return
        if path in self._once:
            return
        if path in self._lines:
            self._check_limits(_TOKENS_PER_INCLUDE + sum(map(len, self._lines[path])), 0, at)
        else:
            self._lines[path] = self._header_lines(header, is_library=target.startswith("<"))
        self._check_limits(0, len(self._files), at)
        yield from self._file(path, self._lines[path])

    def _check_limits(self, tokens: int, depth: int, at: Token) -> None:
        """Adds `tokens` to the running total, and raises if the total or `depth` is too large."""
        self._extra_tokens += tokens
        if depth > MAX_NESTING:
            raise at.error(f"macros or includes are nested more than {MAX_NESTING} deep.")
        if self._extra_tokens > MAX_EXTRA_TOKENS:
            raise at.error(f"macros and includes expand to more than {MAX_EXTRA_TOKENS:,} tokens.")

    def _header_lines(self, header: File, *, is_library: bool) -> list[list[Token]]:
        self.headers.append(header.name)
        data = read_bytes(header.label)
        if is_library and not any(marker.encode() in data for marker in MARKERS):
            self._library_bytes += len(data)
            if self._library_bytes > _LIBRARY_BYTES and len(data) > _SHORT_HEADER_BYTES:
                return []
        # The compiler reads a header's own bytes, and knows no other encoding.
        return tokenize(decode(data, header.label, "utf-8-sig"), header)
