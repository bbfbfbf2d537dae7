"""Turns the bytes of a file, however an editor saved them, into text that a compiler accepts."""

from __future__ import annotations

import json
import os

from .._errors import MissingFileError, SourceError

MAX_SOURCE_BYTES = 16 << 20


def read_bytes(path: str) -> bytes:
    if not os.path.isfile(path):
        raise MissingFileError(f"There is no file {path}.")
    try:
        with open(path, "rb") as file:
            return file.read(MAX_SOURCE_BYTES + 1)
    except OSError as error:
        raise SourceError(f"{path}:1: cannot be read: {error.strerror}.") from None


def decode(data: bytes, label: str, encoding: str | None = None) -> str:
    """Decodes a file as its byte order mark says, or else as UTF-8, and makes each line end a \\n.

    Bytes that are not UTF-8 become surrogates, so the compiler gets them back unchanged.
    """
    if len(data) > MAX_SOURCE_BYTES:
        raise SourceError(f"{label}:1: the source is larger than {MAX_SOURCE_BYTES >> 20} MiB.")
    try:
        text = data.decode(encoding or json.detect_encoding(data), "surrogateescape")
    except UnicodeDecodeError as error:
        raise SourceError(
            f"{label}:1: is not valid {error.encoding}. Save the file as UTF-8 text."
        ) from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if (at := text.find("\0")) >= 0:
        line = text.count("\n", 0, at) + 1
        raise SourceError(f"{label}:{line}: holds a NUL byte. Save the file as UTF-8 text.")
    return text


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def string_literal(text: str) -> str:
    """The text as C++ writes a string."""
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in encode(text))
    return f'"{"".join(plain)}"'
