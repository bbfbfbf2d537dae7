"""Gets a library from the cache, building it first if necessary, and opens it through cffi."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from .. import config
from .._errors import CompileError, NoCompilerError, warn
from .._source.facts import Facts
from .._source.source import Source
from .abi import ffi
from .cache import Cache, CacheEntry, own_files, with_cache
from .toolchain import Toolchain, flag_digests
from .wrapper import Entry, render

# An entry that was built without OpenMP depends on this file. Installing an OpenMP library changes
# the file, so the entry is then rebuilt.
_SYSTEM_LIBRARIES = "/etc/ld.so.cache"
_STATIC_RUNTIME = ("-static-libstdc++", "-Wl,--exclude-libs,ALL")
_BUILD_ATTEMPTS = 4
_NOEXEC_ADVICE = "\nIf the cache is mounted noexec, name another folder in MOBULA_CACHE_DIR."

_handles: dict[Path, Any] = {}


class Request(NamedTuple):
    """Everything that is needed to build one library, or to find it in the cache."""

    source: Source
    entries: tuple[Entry, ...]
    # Toolkit names, such as `half`, that the source declares itself. The wrapper renames them.
    own_names: tuple[str, ...]
    toolchain: Toolchain
    # The library's name in messages, such as `mul<float32>`.
    title: str
    # What is known of the library's functions. A library from the cache does not need it.
    facts: Callable[[], Facts]

    def wrapper(self) -> str:
        for_gpu = self.toolchain.backend != "cpu"
        return render(self.entries, self.own_names, for_gpu)


class Library(NamedTuple):
    """A loaded library."""

    # Takes an entry's index, the packed arguments and the result's address. Returns the text of the
    # failure, or NULL on success. cffi releases the GIL during the call.
    call: Callable[[int, bytes, Any], Any]
    # The digest of every user file that the library was built from.
    dependencies: dict[str, str]
    path: Path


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
        key = key_of(request, headers)
        if record := _find_up_to_date(cache, key, request.source):
            # Another process may have just evicted the entry. It is then built again below.
            with contextlib.suppress(FileNotFoundError):
                return _open(record, headers, request)
        if config.NO_COMPILE:
            raise NoCompilerError(
                f"{request.title} is not in the cache {cache.folder}, and MOBULA_NO_COMPILE "
                "forbids compiling it."
            )
        with cache.lock(key):
            record = _find_up_to_date(cache, key, request.source) or _build(cache, key, request)
            library = record and _open(record, headers, request)
        with contextlib.suppress(FileNotFoundError):  # A deleted cache needs no tidying.
            cache.tidy(config.CACHE_SIZE_LIMIT, keep=key)
        if library:
            return library
    raise CompileError(f"The headers of {request.title} keep changing while it is compiled.")


def _find_up_to_date(cache: Cache, key: str, source: Source) -> CacheEntry | None:
    record = cache.find(key)
    return record if record and source.digests(record.dependencies) == record.dependencies else None


def _build(cache: Cache, key: str, request: Request) -> CacheEntry | None:
    """Compiles the library and publishes it in the cache.

    Returns None if a header changed during the build, since either version may have been compiled.
    """
    from .compiler import compile_library  # A warm start should not wait for its imports.

    source = request.source
    wrapper, facts, toolchain = request.wrapper(), request.facts(), request.toolchain
    extra: dict[str, str] = {}
    # The compiler may report headers that our own scan missed. Those have no digest from before the
    # build, so build a second time to be sure that they did not change during it.
    for _ in range(2):
        with cache.build_folder(key) as folder:
            compiled = compile_library(source, facts, wrapper, toolchain, folder, request.title)
            headers = source.headers()
            if key_of(request, headers) != key:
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
                built = CacheEntry(
                    compiled.library, extra, compiled.lacks_openmp, compiled.warnings
                )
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
    return Library(call, headers | record.dependencies, record.library)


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


def key_of(request: Request, headers: dict[str, str]) -> str:
    source = request.source
    recipe = (
        source.text,
        source.flags,
        [flag for flag, _ in source.folders],
        headers,
        flag_digests(source.flags),
        request.entries,
        request.own_names,
        request.toolchain,
        own_files(),
    )
    return hashlib.sha256(ascii(recipe).encode()).hexdigest()[:40]
