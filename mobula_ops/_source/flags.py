"""Reads response files, and finds the other files that a compiler's flags name."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

from .._errors import ArgumentValueError

# An option that is joined to the path of a file that the compiler or the linker reads.
_FILE_OPTION = re.compile(
    r"^--?(?:(?:pre-)?include|imacros|T|specs|config|plugin|fplugin|options-file|optf"
    r"|(?:version-)?script|dynamic-list|f(?:auto-profile|profile-[\w-]*use|sanitize-\w+list))=?"
)
_PASSED_ON = re.compile(r"-W[lpa],|-X\w+=")
_STATIC_ONLY = {"-static", "-Bstatic"}


def expanded(words: Iterable[str], within: tuple[str, ...] = ()) -> Iterator[str]:
    """The words, with each @file replaced by the flags in it. A compiler reports a missing one."""
    for word in words:
        path = os.path.abspath(word[1:])
        if not (word.startswith("@") and os.path.isfile(path)):
            yield _absolute(word) if within else word
        elif path in within:
            raise ArgumentValueError(f"The file of flags {path} includes itself.")
        else:
            yield from expanded(_words_in(path), (*within, path))


def _response_files(words: Iterable[str]) -> Iterator[str]:
    for word in words:
        if word.startswith("@") and os.path.isfile(path := os.path.abspath(word[1:])):
            yield path
            yield from _response_files(_words_in(path))


def named_files(flags: Sequence[str], library_folders: Sequence[str] = ()) -> list[str]:
    """The files whose contents go into a build with these flags. A shared library's do not.

    `library_folders` are where the linker looks after the folders that -L names.
    """
    pieces = (_PASSED_ON.sub(",", x).split(",") if _PASSED_ON.match(x) else [x] for x in flags)
    given = [word for piece in pieces for word in piece if word]
    words = [*expanded(given), *_response_files(given)]
    # What follows -Map is a file that the linker writes.
    inputs = (word for before, word in zip(["", *words], words, strict=False) if before != "-Map")
    paths = [_FILE_OPTION.sub("", word) for word in inputs]
    folders = [*_values("-L", words), *library_folders]
    suffixes = (".so", ".a") if _STATIC_ONLY.isdisjoint(words) else (".a",)
    for name in _values("-l", words):
        files = [name[1:]] if name.startswith(":") else [f"lib{name}{x}" for x in suffixes]
        candidates = (os.path.join(folder, file) for folder in folders for file in files)
        paths.append(next(filter(os.path.isfile, candidates), ""))
    found = (path for path in paths if os.path.isabs(path) and os.path.isfile(path))
    return [path for path in found if not re.search(r"\.so(\.\d+)*$", path)]


def _absolute(word: str) -> str:
    """The compiler runs in another folder than the user's."""
    if word.startswith("-L") and word[2:]:
        return f"-L{os.path.abspath(word[2:])}"
    return os.path.abspath(word) if not word.startswith("-") and os.path.isfile(word) else word


def _values(option: str, words: Sequence[str]) -> list[str]:
    """The values of an option that may be joined to its value or followed by it."""
    pairs = zip(words, [*words[1:], ""], strict=False)
    return [word.removeprefix(option) or after for word, after in pairs if word.startswith(option)]


def _words_in(path: str) -> list[str]:
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            text = file.read()
        if "\0" in text:
            raise ValueError("It holds a NUL byte. Save it as UTF-8 text")
        return shlex.split(text)
    except (OSError, ValueError) as error:
        raise ArgumentValueError(f"The file of flags {path} cannot be read: {error}.") from None
