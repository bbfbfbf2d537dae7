"""Prepares a source for the parser of our own compiler.

The parser is libclang, whose macros are not the real compiler's. So the real compiler expands the
author's files, and libclang sees only the result, along with our headers and the system's.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .._compiler.request import ENTRY, OPENMP_DIRECTIVE, OUR_HEADERS, TranslationUnit
from .._source.own_names import renames
from .._source.scanning.headers import lean_flags
from .._source.source import MAIN_NAME
from .._source.text import encode, string_literal
from ..templates import INCLUDE_DIR
from .compiler import preprocess, system_folders
from .folder import INCLUDE_LINK
from .request import Request
from .shortcuts import shortcut
from .toolchain import host_toolchain
from .wrapper import render, template

# A line of the preprocessor's own: the next line's number, its file, and flags. Flag 1 enters a
# file, 2 returns to one, and 3 says that it is a system header.
_MARKER = re.compile(rb'# (\d+) "((?:[^"\\]|\\.)*)"([ \d]*)')
_SHARES_OUT_WORK = re.compile(rb"\s*#\s*pragma\s+omp\s+(?!\s|simd|declare)")
_SIGN_OF_CHAR = re.compile("-f(no-)?(un)?signed-char")
_OPTIONS = ("-x", "c++", "-std=c++17", "-fsigned-char", "-Wno-register", "-ferror-limit=0")
# A build refuses a function that may end without its `return`. The reader would make that a zero.
_ONLY_MISSING_RETURNS = ("-Wno-everything", "-Werror=return-type")


def expanded(
    request: Request, folder: Path, is_forward: bool = False
) -> tuple[TranslationUnit, list[str]]:
    """Returns the unit, and the compiler's name for each of the author's headers.

    For a forward kernel, files keep the compiler's names, as they do in a build.
    """
    source, host = request.source, host_toolchain(request.settings.for_host())
    toolchain = request.toolchain if request.is_specific else host
    wrapper = render((), request.own_names, for_gpu=toolchain.backend != "cpu")
    code, headers = _authors_part(
        preprocess(source, wrapper, toolchain, folder), str if is_forward else source.relabel
    )
    entries = [function.entry for function in request.functions]
    entry = template("chosen_kernels.cpp.j2").render(entries=entries, function=ENTRY)
    options = [*_OPTIONS, "-nostdinc", "-I", str(INCLUDE_DIR)]
    options += _ONLY_MISSING_RETURNS if is_forward else ["-w"]
    options += filter(_SIGN_OF_CHAR.fullmatch, (*toolchain.flags, *source.flags))
    options += [word for path in system_folders(host) for word in ("-isystem", path)]
    quick = lean_flags(source)
    text = OUR_HEADERS + encode(renames(request.own_names)) + code + encode(entry)
    return TranslationUnit(text, tuple(options), quick, _Headers(repr(host))), headers


@dataclass(frozen=True)
class _Headers:
    """Caches the parser's precompiled headers, which include those of this toolchain."""

    toolchain: str

    def __call__(self, recipe: object, make: Callable[[Path], None]) -> Path | None:
        return shortcut((self.toolchain, recipe), ".gch", make)


def _without_pragma(line: bytes) -> bytes:
    if _SHARES_OUT_WORK.match(line):
        return OPENMP_DIRECTIVE.encode()
    return b"" if line.lstrip().startswith(b"#") else line


def _authors_part(output: bytes, label_of: Callable[[str], str]) -> tuple[bytes, list[str]]:
    """The lines of the source and of its own headers, with an #include for each other header."""
    lines, headers = [], []
    # For each file that is open, whether it is the author's.
    is_authors = [False]
    for line in output.split(b"\n"):
        if not (marker := _MARKER.fullmatch(line.rstrip())):
            if is_authors[-1]:
                lines.append(_without_pragma(line))
            continue
        name = os.fsdecode(marker[2].decode("unicode_escape").encode("latin-1")).removeprefix("./")
        flags = marker[3].split()
        if b"1" in flags:
            is_library = b"3" in flags or name.startswith(INCLUDE_LINK)
            if is_authors[-1] and is_library:
                path = re.sub(f"^{INCLUDE_LINK}", lambda _: str(INCLUDE_DIR), name)
                lines.append(encode(f'#include "{path}"'))
            elif is_authors[-1]:
                headers.append(name)
            is_authors.append(name == MAIN_NAME or (is_authors[-1] and not is_library))
        elif b"2" in flags and len(is_authors) > 1:
            is_authors.pop()
        if is_authors[-1]:
            label = string_literal(label_of(name))
            lines.append(b"#line %b %b" % (marker[1], label.encode()))
    return b"\n".join([*lines, b""]), headers
