"""A source with its compiler options, and the headers that it includes.

The compiler never sees the path of a user's source or include folder. It runs in a build folder,
where the source is a file called MAIN_NAME and each include folder is a symbolic link. So neither
binaries nor cache keys depend on the location of a checkout.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from .._errors import ArgumentTypeError, ArgumentValueError
from .flags import expanded, named_files
from .text import encode
from .tokens import File

MAIN_NAME = "mobula_source.cpp"
# A link whose name ends in this leads to rewritten copies of a folder's headers.
COPY_SUFFIX = "_copy"
StrPath = str | os.PathLike[str]

# Environment variables that add include folders, each with its equivalent flag. We turn them into
# flags, so that their headers are found and become part of the cache key.
INCLUDE_VARIABLES = {"CPATH": "-I", "CPLUS_INCLUDE_PATH": "-isystem"}
# The flags that add an include folder, in the order in which the compiler searches them.
_FOLDER_FLAGS = ("-iquote", "-I", "-isystem", "-idirafter")
_UNSAFE_MATH = {
    "-Ofast",
    "-ffast-math",
    "-funsafe-math-optimizations",
    "-fassociative-math",
    "-ffinite-math-only",
    "-ffp-model=fast",
}
# If a source's headers are larger than this in all, those in <...> are taken for a library.
_OWN_HEADER_BYTES = 256 << 10
# A flag that starts with one of these is for that back end's compiler alone.
_BACKEND = re.compile("(?:cpu|cuda|hip):")
_INCLUDE = re.compile(rb'(?:#\s*include|__has_include\s*\()\s*("[^"\n]{1,4096}"|<[^<>\n]{1,4096}>)')
_COMPILER_NAME = re.compile(
    rf"(?:\./)?(?:{re.escape(MAIN_NAME)}|mobula_folder(\d+)(?:{COPY_SUFFIX})?/)"
)


class Source(NamedTuple):
    text: str
    path: str | None
    flags: tuple[str, ...]
    # (flag, absolute folder), in search order.
    folders: tuple[tuple[str, str], ...]

    @property
    def file(self) -> File:
        return File(MAIN_NAME, self.path or "<string>")

    @property
    def links(self) -> list[tuple[str, str, str]]:
        """(flag, the link's name, folder) for each include folder."""
        return [(flag, f"mobula_folder{k}", path) for k, (flag, path) in enumerate(self.folders)]

    def for_backend(self, backend: str) -> Source:
        """The source with the flags that this back end's compiler gets, and no @file among them."""
        return self._replace(flags=tuple(expanded(self._flags_for(backend))))

    def flag_files(self, backend: str) -> dict[str, str]:
        """The digest of each file that those flags come from, or that they add to the build."""
        return self.digests(named_files(self._flags_for(backend)))

    def _flags_for(self, backend: str) -> list[str]:
        words = (word.removeprefix(f"{backend}:") for word in self.flags)
        return [word for word in words if not _BACKEND.match(word)]

    def relabel(self, text: str) -> str:
        """Replaces the build folder's file names with the user's paths, in a message or a name."""

        def label(match: re.Match[str]) -> str:
            if match[1] is None:
                return self.file.label
            known = int(match[1]) < len(self.folders)
            return os.path.join(self.folders[int(match[1])][1], "") if known else match[0]

        return _COMPILER_NAME.sub(label, text)

    def find_header(self, target: str, includer: File) -> File | None:
        """The user's file that `#include target` reads; `target` has its quotes or brackets."""
        quoted = target.startswith('"')
        starts = [link for flag, link, _ in self.links if quoted or flag != "-iquote"]
        if quoted and includer.name != MAIN_NAME:
            starts.insert(0, os.path.dirname(includer.name))
        for start in starts or [""] * os.path.isabs(target[1:-1]):
            name = os.path.join(start, target[1:-1])
            if os.path.isfile(label := self.relabel(name)):
                return File(name, label)
        return None

    def headers(self) -> dict[str, str]:
        """The digest of each file that the build may read, keyed by the compiler's name for it.

        #if is ignored, so the result may hold headers that are never read. It misses only an
        #include whose name comes from a macro. The compiler reports those after a build.
        """
        return {name: _digest(data) for name, data in self._included().items()}

    def own_headers(self) -> dict[str, str]:
        """The text of each of those files that is the author's own code, and not a library's."""
        found = self._included()
        if sum(map(len, found.values())) > _OWN_HEADER_BYTES:
            found = self._included(only_quoted=True)
        texts = {name: data.decode(errors="surrogateescape") for name, data in found.items()}
        return {name: text for name, text in texts.items() if "\0" not in text}

    def _included(self, *, only_quoted: bool = False) -> dict[str, bytes]:
        named = [File(word, word) for word in self.flags if os.path.isabs(word)]
        pending = [(self.file, encode(self.text)), *((f, _contents(f.label)) for f in named)]
        found = {file.name: data for file, data in pending[1:]}
        seen = set()
        while pending:
            includer, data = pending.pop()
            for target in dict.fromkeys(_INCLUDE.findall(data)):
                if only_quoted and target.startswith(b"<"):
                    continue
                header = self.find_header(os.fsdecode(target), includer)
                if header is not None and (place := _header_identity(header.label)) not in seen:
                    seen.add(place)
                    pending.append((header, _contents(header.label)))
                    found[header.name] = pending[-1][1]
        return found

    def texts(self) -> list[bytes]:
        """The text of the source, followed by the text of each of its headers."""
        return [encode(self.text), *self._included().values()]

    def digests(self, names: Iterable[str]) -> dict[str, str]:
        return {name: digest_of_file(self.relabel(name)) for name in names}


def make_source(
    text: str, path: str | None, flags: Iterable[StrPath], include_dirs: Iterable[StrPath]
) -> Source:
    """Makes paths absolute now, because the build runs later and in another folder."""
    folders = [("-iquote", os.path.dirname(path))] if path else []
    folders += [("-I", os.path.abspath(folder)) for folder in _words(include_dirs, "include_dirs")]
    others, named_folders = _sorted_flags(_words(flags, "flags"))
    folders += named_folders
    for variable, flag in INCLUDE_VARIABLES.items():
        paths = filter(None, os.environ.get(variable, "").split(os.pathsep))
        folders += [(flag, os.path.abspath(folder)) for folder in paths]
    folders.sort(key=lambda pair: _FOLDER_FLAGS.index(pair[0]))
    return Source(text, path, tuple(others), tuple(folders))


def _sorted_flags(flags: Iterable[str]) -> tuple[list[str], list[tuple[str, str]]]:
    """Separates the include folders from the other flags."""
    others: list[str] = []
    folders: list[tuple[str, str]] = []
    words = iter(flags)
    for whole in words:
        backend = found[0] if (found := _BACKEND.match(whole)) else ""
        word = whole.removeprefix(backend)
        refuse_unsafe_math([word])
        if word.startswith("@"):
            # The file is read again at each load, so it stays a flag. Only its folders are fixed.
            folders += _sorted_flags(expanded([word]))[1] if os.path.isfile(word[1:]) else []
            others.append(f"{backend}@{os.path.abspath(word[1:])}")
            continue
        flag = next((f for f in (*_FOLDER_FLAGS, "-L") if word.startswith(f)), None)
        if flag is None:
            is_file = not word.startswith("-") and os.path.isfile(word)
            others.append(backend + (os.path.abspath(word) if is_file else word))
            continue
        folder = os.path.abspath(word.removeprefix(flag) or next(words, "").removeprefix(backend))
        if flag == "-L":
            others += [backend + x for x in (flag + folder, "-Xlinker", f"-rpath={folder}")]
        elif backend:
            raise ArgumentValueError(
                f"The flag {whole} is refused: all compilers search the same folders for headers. "
                f"Write {word}."
            )
        else:
            folders.append((flag, folder))
    return others, folders


def refuse_unsafe_math(words: Iterable[str]) -> None:
    for word in _UNSAFE_MATH.intersection(words):
        raise ArgumentValueError(
            f"The flag {word} is refused: fast math breaks mobula::math and tests for NaN, and can "
            "flush subnormals in the whole process. Loops vectorise without it."
        )


def digest_of_file(path: str) -> str:
    return _digest(_contents(path))


def _words(values: Iterable[StrPath], parameter: str) -> list[str]:
    is_list = isinstance(values, Iterable) and not isinstance(values, str | bytes)
    words = list(values) if is_list else []
    if not is_list or not all(isinstance(word, str | os.PathLike) for word in words):
        raise ArgumentTypeError(f"'{parameter}' must be a list of strings, not {values!r}.")
    if any("\0" in os.fspath(word) for word in words):
        raise ArgumentValueError(f"'{parameter}' holds a NUL character: {words!r}.")
    return [os.fspath(word) for word in words]


def _header_identity(path: str) -> tuple[str, str]:
    """Identifies a header by its real folder and its own name.

    A header that is a symbolic link is not resolved, because its includes are relative to the
    folder that holds the link.
    """
    return os.path.realpath(os.path.dirname(path)), os.path.basename(path)


def _contents(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b"\0unreadable"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
