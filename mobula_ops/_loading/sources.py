"""`load_source` and `load_file`."""

from __future__ import annotations

import os
from collections.abc import Iterable

from .._errors import ArgumentTypeError, ArgumentValueError, SourceError, summary
from .._kernels.collection import Kernels
from .._kernels.cuda import CudaKernel
from .._kernels.kernel import Kernel
from .._source.source import Source, StrPath, make_source
from .._source.text import decode, encode, read_bytes
from .comments import checked
from .load_record import current_load

AnyKernel = Kernel | CudaKernel


def load_source(
    text: str, *, flags: Iterable[StrPath] = (), include_dirs: Iterable[StrPath] = ()
) -> Kernels:
    """The kernels in a C++ text, as attributes. Each is compiled when it is first called."""
    if not isinstance(text, str):
        raise ArgumentTypeError(
            f"load_source() takes C++ text, not {summary(text)}. For a path, use load_file()."
        )
    return _load(text_source(text, flags, include_dirs))


def text_source(text: str, flags: Iterable[StrPath], include_dirs: Iterable[StrPath]) -> Source:
    try:
        data = encode(text)
    except UnicodeEncodeError as error:
        line = text.count("\n", 0, error.start) + 1
        raise SourceError(f"<string>:{line}: holds half of a surrogate pair.") from None
    return checked(make_source(decode(data, "<string>", "utf-8-sig"), None, flags, include_dirs))


def only_kernel(given: AnyKernel | str, parameter: str, options: Source) -> AnyKernel:
    """For `from_kernel`: a loaded kernel, or the one in a text, with the flags of `options`."""
    if isinstance(given, Kernel | CudaKernel):
        return given
    if not isinstance(given, str):
        raise ArgumentTypeError(
            f"from_kernel(): '{parameter}' must be one kernel or C++ text, not {summary(given)}."
        )
    kernels = _load(checked(options._replace(text=text_source(given, (), ()).text)))
    for reason in kernels._mobula_unreadable.values():
        raise SourceError(reason)
    functions: list[AnyKernel] = [*vars(kernels).values()]
    found = [x for x in functions if isinstance(x, Kernel) and x._signature.is_kernel] or functions
    if len(found) != 1:
        names = "".join(f", {kernel.__name__}" for kernel in found)
        raise ArgumentValueError(
            f"from_kernel(): the text for '{parameter}' must hold one MOBULA_KERNEL or __global__ "
            f"function, but it has {len(found)}{names}. To choose one, use load_source() or "
            "load_file()."
        )
    return found[0]


def load_file(
    path: StrPath, *, flags: Iterable[StrPath] = (), include_dirs: Iterable[StrPath] = ()
) -> Kernels:
    """Like `load_source`, for a file as it is now. Its own folder is searched for headers."""
    place = absolute(path, "load_file", "path")
    text = decode(read_bytes(place), place)
    return _load(checked(make_source(text, place, flags, include_dirs)))


def _load(source: Source) -> Kernels:
    kernels = Kernels(source)
    if load_record := current_load.get():
        load_record.checks.append(kernels._mobula_is_current)
    return kernels


def absolute(path: object, function: str, parameter: str) -> str:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"{function}(): '{parameter}' must be a path, not {summary(path)}.")
    text = os.fsdecode(path)
    # After a symbolic link, `..` leads somewhere other than it seems to.
    return os.path.realpath(text) if os.pardir in text.split(os.sep) else os.path.abspath(text)
