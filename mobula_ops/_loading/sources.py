"""`load_source` and `load_file`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from .._errors import ArgumentTypeError, SourceError
from .._kernels.kernel import Kernel
from .._kernels.unit import Units
from .._source.source import Source, StrPath, make_source
from .._source.text import decode, encode, read_bytes
from ..glue.registry import summary
from .journal import current_journal
from .namespace import Namespace


class Kernels(Namespace):
    """The kernels of one source."""

    __slots__ = ("_mobula_unit",)

    def __init__(self, source: Source, origin: tuple[Source, str] | None = None) -> None:
        unit = self._mobula_unit = Units(source, origin)
        unreadable = unit.unreadable
        kernels = {
            name: Kernel(unit, signature)
            for name, signature in unit.signatures.items()
            if name not in unreadable
        }
        super().__init__(f"kernels of {source.file.label}", kernels, unreadable)
        if journal := current_journal.get():
            journal.checks.append(unit.is_current)

    def __deepcopy__(self, memo: object) -> Kernels:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        from .. import _stored

        return _stored.kernel_recipe(self._mobula_unit.source, None)


def load_source(
    text: str, *, flags: Iterable[StrPath] = (), include_dirs: Iterable[StrPath] = ()
) -> Kernels:
    """The kernels in a C++ text, as attributes. Each is compiled when it is first called."""
    if not isinstance(text, str):
        raise ArgumentTypeError(
            f"load_source() takes C++ text, not {summary(text)}. For a path, use load_file()."
        )
    return Kernels(text_source(text, flags, include_dirs))


def text_source(text: str, flags: Iterable[StrPath], include_dirs: Iterable[StrPath]) -> Source:
    try:
        data = encode(text)
    except UnicodeEncodeError as error:
        line = text.count("\n", 0, error.start) + 1
        raise SourceError(f"<string>:{line}: holds half of a surrogate pair.") from None
    return make_source(decode(data, "<string>"), None, flags, include_dirs)


def load_file(
    path: StrPath, *, flags: Iterable[StrPath] = (), include_dirs: Iterable[StrPath] = ()
) -> Kernels:
    """As `load_source`, for a file as it is now. Its own folder is searched for headers."""
    place = absolute(path, "load_file", "path")
    return Kernels(make_source(decode(read_bytes(place), place), place, flags, include_dirs))


def absolute(path: object, function: str, parameter: str) -> str:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"{function}(): '{parameter}' must be a path, not {summary(path)}.")
    joined = (
        os.path.join(os.getcwd(), os.fsdecode(path))
        if not os.path.isabs(path)
        else os.fsdecode(path)
    )
    # After a link, `..` leads somewhere other than it seems to.
    return (
        os.path.realpath(joined) if os.pardir in joined.split(os.sep) else os.path.normpath(joined)
    )
