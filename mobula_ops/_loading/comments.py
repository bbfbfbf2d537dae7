"""Refuses a // comment that ends in a backslash, and so makes a comment of the next line too.

That happens by accident with a Windows path, and with a GBK or Shift JIS character whose second
byte is a backslash. Earlier releases accepted such sources, so one that they stored in a pickle or
a bundle is still read as they read it.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from contextvars import ContextVar

from .._errors import SourceError
from .._prebuilt import known
from .._source.source import Source
from .._source.text import encode
from .._source.tokens import lexemes

_BACKSLASH_AT_END = re.compile(r"\\[ \t\r]*$", re.M)
_CODE = re.compile(r"\n(?![ \t\r]*(?://|\\?$))", re.M)

_is_unpickling = ContextVar("is_unpickling", default=False)


def checked(source: Source) -> Source:
    headers = ((source.relabel(name), text) for name, text in source.own_headers().items())
    texts = [(source.file.label, source.text), *headers]
    texts = [(label, text) for label, text in texts if _may_continue_comment(text)]
    if texts and (_is_unpickling.get() or _is_in_a_bundle(as_stored(source))):
        return as_stored(source)
    for label, text in texts:
        for token in lexemes(text):
            if token[0].startswith("//") and (swallowed := _CODE.search(token[0])):
                line = text.count("\n", 0, token.start() + swallowed.start()) + 1
                raise SourceError(
                    f"{label}:{line}: this comment ends in a backslash, so the compiler would skip "
                    "the next line. Remove the backslash. If you see none, it is half of a "
                    "character in an encoding such as GBK: save the file as UTF-8."
                )
    return source


@contextlib.contextmanager
def unpickling() -> Iterator[None]:
    token = _is_unpickling.set(True)
    try:
        yield
    finally:
        _is_unpickling.reset(token)


def as_stored(source: Source) -> Source:
    """The source as format 1 of pickles and bundles has it, with a dot after such a GBK comment."""
    if not re.search("[\udc80-\udcff]", source.text):
        return source
    lines = source.text.split("\n")
    for k, line in enumerate(lines):
        comment = encode(line.rstrip(" \t")).partition(b"//")[2]
        if comment.endswith(b"\\") and not comment.decode("gbk", "replace").endswith("\\"):
            lines[k] = line.rstrip(" \t") + "."
    return source._replace(text="\n".join(lines))


def _may_continue_comment(text: str) -> bool:
    ends = (match.start() for match in _BACKSLASH_AT_END.finditer(text))
    return any("//" in text[text.rfind("\n", 0, end) + 1 : end] for end in ends)


def _is_in_a_bundle(source: Source) -> bool:
    from .._prebuilt.bundle import fingerprint

    if source.path:
        known.look_in(os.path.dirname(source.path))
    return any(bundle.has(fingerprint(source)) for bundle in known.bundles())
