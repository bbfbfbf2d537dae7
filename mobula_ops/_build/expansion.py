"""Prepares a source for the parser of our own compiler.

The parser is libclang, whose macros are not the real compiler's. So the real compiler expands the
author's files, and libclang sees only the result, along with our headers and the system's.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from .._compiler.request import ENTRY, OPENMP_DIRECTIVE, OUR_HEADERS, OWN_OPTIONS, TranslationUnit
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
_MARKER = re.compile(rb'\n# (\d+) "((?:[^"\\\n]|\\.)*)"([ \d]*)(?=\n)')
# A derivative can do without `omp simd`. A forward kernel would lose its author's vectors.
_DIRECTIVE = re.compile(rb"\s*#\s*pragma\s+omp\s+(?!\s|declare)(?P<simd>simd)?")
# These give the author's code other arithmetic, other instructions or other sizes than ours gets.
_OWN_OPTIONS = re.compile(
    rb"#\s*pragma\s+(?:GCC\s+(?:optimize|target)|clang\s+fp|STDC|float_control|pack)"
    rb'|(?:\(\(|,|gnu::)\s*_*optimize_*\s*\(\s*"'
)
_MARKS_UNINITIALIZED = '-DMOBULA_UNINITIALIZED=[[clang::annotate("uninitialized")]]'
_IS_BEING_READ = ("-DMOBULA_IS_BEING_READ", "-DMOBULA_WITH_DEVICE_CODE")
_SIGN_OF_CHAR = re.compile("-f(no-)?(un)?signed-char")
_OPTIONS = (
    *("-x", "c++", "-std=c++17", "-fsigned-char", "-Wno-register", "-ferror-limit=0"),
    *_IS_BEING_READ,
)
# A build refuses a function that may end without its `return`. The reader would make that a zero.
_ONLY_MISSING_RETURNS = ("-Wno-everything", "-Werror=return-type")


def expanded(
    request: Request, folder: Path, is_forward: bool = False
) -> tuple[TranslationUnit, list[str]]:
    """Returns the unit, and the compiler's name for each of the author's headers.

    For a forward kernel, files keep the compiler's names, as they do in a build.
    """
    source, toolchain = request.source, request.toolchain
    host = host_toolchain(request.settings.for_host())
    preamble = request.preamble
    wrapper = render((), preamble, for_gpu=toolchain.backend != "cpu")
    macros = *_IS_BEING_READ, *[_MARKS_UNINITIALIZED] * is_forward
    toolchain = toolchain._replace(flags=(*toolchain.flags, *macros))
    output = preprocess(source, wrapper, toolchain, folder)
    code, headers = _authors_part(output, str if is_forward else source.relabel, is_forward)
    entries = [function.entry for function in request.functions]
    entry = template("chosen_kernels.cpp.j2").render(entries=entries, function=ENTRY)
    options = [*_OPTIONS, "-nostdinc", "-I", str(INCLUDE_DIR)]
    options += _ONLY_MISSING_RETURNS if is_forward else ["-w"]
    options += filter(_SIGN_OF_CHAR.fullmatch, (*toolchain.flags, *source.flags))
    options += [word for path in system_folders(host.command) for word in ("-isystem", path)]
    quick = lean_flags(source)
    text = OUR_HEADERS + encode(preamble) + code + encode(entry)
    return TranslationUnit(text, tuple(options), quick, _Headers(repr(host.identity))), headers


@dataclass(frozen=True)
class _Headers:
    """Caches the parser's precompiled headers, which include those of this toolchain."""

    toolchain: str

    def __call__(self, recipe: object, make: Callable[[Path], None]) -> Path | None:
        return shortcut((self.toolchain, recipe), ".gch", make)


def marked_parts(output: bytes) -> Iterator[tuple[str, int, bytes, bytes]]:
    """For each marker in the output: its file, line and flags, and the text after it."""
    parts = _MARKER.split(b"\n" + output)
    for k in range(1, len(parts), 4):
        number, file, flags, text = parts[k : k + 4]
        name = os.fsdecode(file.decode("unicode_escape").encode("latin-1")).removeprefix("./")
        yield name, int(number), flags, text


def _without_pragma(line: bytes, is_forward: bool) -> bytes:
    if (directive := _DIRECTIVE.match(line)) and (is_forward or not directive["simd"]):
        return OPENMP_DIRECTIVE.encode()
    if is_forward and _OWN_OPTIONS.search(line):
        return OWN_OPTIONS
    return b"" if line.lstrip().startswith(b"#") else line


def _authors_part(
    output: bytes, label_of: Callable[[str], str], is_forward: bool
) -> tuple[bytes, list[str]]:
    """The lines of the source and of its own headers, with an #include for each other header."""
    lines, headers = [], []
    # For each file that is open, whether it is the author's.
    is_authors = [False]
    for name, number, flags, text in marked_parts(output):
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
            lines.append(b"#line %d %b" % (number, label.encode()))
            lines += (_without_pragma(line, is_forward) for line in text.split(b"\n")[1:])
    return b"\n".join([*lines, b""]), headers
