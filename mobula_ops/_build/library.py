"""Gets a library from the cache, building it first if necessary, and opens it through cffi."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .. import config
from .._errors import CompileError, NoCompilerError, warn
from .._source.facts import Facts, read_facts
from .abi import ffi
from .cache import Cache, CacheEntry, with_cache
from .request import Request

# An entry that was built without OpenMP depends on this file. Installing an OpenMP library changes
# the file, so the entry is then rebuilt.
_SYSTEM_LIBRARIES = "/etc/ld.so.cache"
_STATIC_RUNTIME = ("-static-libstdc++", "-Wl,--exclude-libs,ALL")
_BUILD_ATTEMPTS = 4
_NOEXEC_ADVICE = "\nIf the cache is mounted noexec, name another folder in MOBULA_CACHE_DIR."

_handles: dict[Path, Any] = {}


class Library(NamedTuple):
    """A loaded library."""

    # Takes an entry's index, the packed arguments and the result's address. Returns the text of the
    # failure, or NULL on success. cffi releases the GIL during the call.
    call: Callable[[int, bytes, Any], Any]
    # The digest of every user file that the library was built from.
    dependencies: dict[str, str]
    path: Path
    # The facts of each entry. A bundle of format 1 has none.
    facts: Sequence[Facts] = ()


class _RuntimeTooOld(CompileError):
    """The process has loaded an older libstdc++ than the compiler's, as conda's Python does."""


def load_library(request: Request) -> Library:
    try:
        return with_cache(functools.partial(_load, request))
    except _RuntimeTooOld:
        toolchain = request.toolchain._replace(flags=request.toolchain.flags + _STATIC_RUNTIME)
        return with_cache(functools.partial(_load, request._replace(toolchain=toolchain)))


def _load(request: Request, cache: Cache) -> Library:
    for _ in range(_BUILD_ATTEMPTS):
        headers = request.source.headers()
        key = request.key(headers)
        if record := cache.find_current(key, request.source):
            # Another process may have just evicted the entry. It is then built again below.
            with contextlib.suppress(FileNotFoundError):
                return _open(record, headers, request)
        if config.NO_COMPILE:
            raise NoCompilerError(
                f"{request.title} is not in the cache {cache.folder}, and MOBULA_NO_COMPILE "
                "forbids compiling it."
            )
        with cache.lock(key):
            record = cache.find_current(key, request.source) or _build(cache, key, request)
            library = record and _open(record, headers, request)
        with contextlib.suppress(FileNotFoundError):  # A deleted cache needs no tidying.
            cache.tidy(config.CACHE_SIZE_LIMIT, keep=key)
        if library:
            return library
    raise CompileError(f"The headers of {request.title} keep changing while it is compiled.")


def _build(cache: Cache, key: str, request: Request) -> CacheEntry | None:
    """Compiles the library and publishes it in the cache.

    Returns None if a header changed during the build, since either version may have been compiled.
    """
    from .forward import compile_request  # A warm start should not wait for its imports.

    source = request.source
    extra: dict[str, str] = {}
    # The compiler may report headers that our own scan missed. Those have no digest from before the
    # build, so build a second time to be sure that they did not change during it.
    for _ in range(2):
        with cache.build_folder(key) as folder:
            compiled, facts = compile_request(request, folder)
            headers = source.headers()
            if request.key(headers) != key:
                return None
            covered = {os.path.realpath(source.relabel(name)) for name in headers}
            others = (
                h for h in compiled.headers if os.path.realpath(source.relabel(h)) not in covered
            )
            before, extra = extra, source.digests(others)
            if extra == before:
                extra |= source.digests(compiled.toolkit)
                if compiled.lacks_openmp:
                    extra |= source.digests([_SYSTEM_LIBRARIES])
                details = compiled.lacks_openmp, compiled.warnings, [x.stored() for x in facts]
                built = CacheEntry(compiled.library, extra, *details)
                return cache.publish(key, built)
    return None


def _open(record: CacheEntry, headers: dict[str, str], request: Request) -> Library:
    try:
        call = open_entry(record.library)
    except OSError as error:
        record.library.stat()  # Raises FileNotFoundError if it has been evicted.
        is_old = re.search(r"version .(GLIBCXX|CXXABI)_", str(error))
        raise (_RuntimeTooOld if is_old else CompileError)(
            f"{request.title} was compiled, but cannot be loaded: {error}"
            + (_NOEXEC_ADVICE if "failed to map" in str(error) else "")
        ) from None
    if record.lacks_openmp:
        _warn_of_one_thread(request.toolchain.command[0])
    for warning in record.warnings:
        warn(f"{request.title}: {request.source.relabel(warning)}")
    facts = [*map(read_facts, record.facts)]
    return Library(call, headers | record.dependencies, record.library, facts)


def open_entry(path: Path) -> Any:
    """Returns the library's `mobula_call` function. The library is never unloaded."""
    if path not in _handles:
        try:
            # cffi itself cannot open a path that is not UTF-8.
            _handles[path] = ffi.dlopen(ffi.cast("void*", ctypes.CDLL(str(path))._handle))
        except UnicodeDecodeError as error:  # The loader's own message holds such a path.
            raise OSError(error.object.decode(errors="replace")) from None
    return _handles[path].mobula_call


@functools.cache
def _warn_of_one_thread(compiler: str) -> None:
    warn(
        f"{compiler} has no OpenMP, so kernels run on one thread. For clang++, install libomp "
        "(`apt install libomp-dev`). mobula.config.USING_OPENMP = False silences this."
    )
