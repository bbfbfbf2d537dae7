"""Turns the bytes of a file, however an editor saved them, into text that a compiler accepts."""

from __future__ import annotations

import codecs
import os
import re

from .._errors import MissingFileError, SourceError

MAX_SOURCE_BYTES = 16 << 20

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # Must come first, because it starts with UTF-16's mark.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_HIGH_BYTE_THEN_BACKSLASH = re.compile(rb"[\x81-\xfe]\\[ \t]*$")


def read_bytes(path: str) -> bytes:
    if not os.path.isfile(path):
        raise MissingFileError(f"There is no file {path}.")
    try:
        with open(path, "rb") as file:
            return file.read(MAX_SOURCE_BYTES + 1)
    except OSError as error:
        raise SourceError(f"{path}:1: cannot be read: {error.strerror}.") from None


def decode(data: bytes, label: str, *, can_repair: bool = True) -> str:
    """Decodes a file, keeping its line numbers. Bytes that are not UTF-8 become surrogates.

    Pass `can_repair=False` for a header. The compiler reads a header's original bytes, so a header
    that needs repair is refused.
    """
    if len(data) > MAX_SOURCE_BYTES:
        raise SourceError(f"{label}:1: the source is larger than {MAX_SOURCE_BYTES >> 20} MiB.")
    encoding = next(
        (name for mark, name in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), None
    )
    if encoding and can_repair:
        data = data.decode(encoding, "replace").encode()
    data = data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if (at := data.find(b"\0")) >= 0:
        line = data.count(b"\n", 0, at) + 1
        raise SourceError(f"{label}:{line}: holds a NUL byte. Save the file as UTF-8 text.")
    try:
        return data.decode()
    except UnicodeDecodeError:
        lines = data.split(b"\n")
    for index, text in enumerate(lines):
        if _ends_in_false_backslash(text):
            if not can_repair:
                raise SourceError(
                    f"{label}:{index + 1}: the comment ends in a character whose second byte is a "
                    "backslash, so the compiler would drop the next line. Save the file as UTF-8."
                )
            lines[index] = text.rstrip() + b"."
    return b"\n".join(lines).decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _ends_in_false_backslash(line: bytes) -> bool:
    """Whether a // comment ends in a GBK character whose second byte is a backslash.

    A compiler would take that byte for a line continuation.
    """
    if b"//" not in line or not _HIGH_BYTE_THEN_BACKSLASH.search(line):
        return False
    return not line.partition(b"//")[2].decode("gbk", "replace").rstrip().endswith("\\")


def string_literal(text: str) -> str:
    """The text as C++ writes a string."""
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in encode(text))
    return f'"{"".join(plain)}"'
