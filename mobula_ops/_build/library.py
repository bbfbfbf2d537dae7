"""Gets a library from the cache, building it first if need be, and opens it through cffi."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from .. import config
from .._errors import CompileError, NoCompilerError, warn
from .._source.source import Source
from ..templates import INCLUDE_DIR
from .abi import ffi
from .cache import Cache, Record
from .location import cache_folder, cannot_write
from .toolchain import Toolchain
from .wrapper import Entry, render

# Installing an OpenMP library changes this file, which ends an entry that was built without one.
_SYSTEM_LIBRARIES = "/etc/ld.so.cache"
_STATIC_RUNTIME = ("-static-libstdc++", "-Wl,--exclude-libs,ALL")
_BUILD_ATTEMPTS = 4
_NOEXEC_ADVICE = "\nIf the cache is mounted noexec, name another folder in MOBULA_CACHE_DIR."

_handles: dict[Path, Any] = {}


class Request(NamedTuple):
    source: Source
    entries: tuple[Entry, ...]
    # Those of our names that the source declares for itself.
    own_names: tuple[str, ...]
    toolchain: Toolchain
    # What messages call it.
    title: str


class Library(NamedTuple):
    # (entry's index, packed arguments, where to put the result) -> the failure's text, or NULL.
    # cffi releases the GIL while it runs.
    call: Callable[[int, bytes, Any], Any]
    # The digest of every user file that went into it.
    dependencies: dict[str, str]
    path: Path


class _RuntimeTooOld(CompileError):
    """The process has loaded an older libstdc++ than the compiler's, as conda's Python does."""


def load_library(request: Request) -> Library:
    try:
        return _load(request)
    except _RuntimeTooOld:
        toolchain = request.toolchain._replace(flags=request.toolchain.flags + _STATIC_RUNTIME)
        return _load(request._replace(toolchain=toolchain))


def _load(request: Request) -> Library:
    cache = Cache(cache_folder())
    for _ in range(_BUILD_ATTEMPTS):
        headers = request.source.headers()
        key = _key(request, headers)
        if record := _current(cache, key, request.source):
            # Unless it has been evicted in the last instant.
            with contextlib.suppress(FileNotFoundError):
                return _open(record, headers, request)
        if config.NO_COMPILE:
            raise NoCompilerError(
                f"{request.title} is not in the cache {cache.folder}, and MOBULA_NO_COMPILE "
                "forbids compiling it."
            )
        try:
            with cache.lock(key):
                record = _current(cache, key, request.source) or _build(cache, key, request)
                library = record and _open(record, headers, request)
            cache.tidy(config.CACHE_SIZE_LIMIT, keep=key)
        except OSError as error:
            raise cannot_write(cache.folder, error) from None
        if library:
            return library
    raise CompileError(f"The headers of {request.title} keep changing while it is compiled.")


def _current(cache: Cache, key: str, source: Source) -> Record | None:
    record = cache.find(key)
    return record if record and source.digests(record.dependencies) == record.dependencies else None


def _build(cache: Cache, key: str, request: Request) -> Record | None:
    """None if a header changed meanwhile, since nobody knows which version was compiled."""
    from .compiler import compile_library  # A warm start should not wait for its imports.

    source = request.source
    wrapper = render(request.entries, request.own_names, request.toolchain.backend != "cpu")
    extra: dict[str, str] = {}
    # A header that only the compiler finds has no digest from before the first build.
    for _ in range(2):
        with cache.build_folder(key) as folder:
            compiled = compile_library(source, wrapper, request.toolchain, folder, request.title)
            headers = source.headers()
            if _key(request, headers) != key:
                return None
            covered = {os.path.realpath(source.relabel(name)) for name in headers}
            others = (
                h for h in compiled.headers if os.path.realpath(source.relabel(h)) not in covered
            )
            before, extra = extra, source.digests(others)
            if extra == before:
                system = [*compiled.toolkit, *[_SYSTEM_LIBRARIES] * compiled.lacks_openmp]
                extra |= source.digests(system)
                return cache.publish(key, Record(compiled.library, extra, compiled.lacks_openmp))
    return None


def _open(record: Record, headers: dict[str, str], request: Request) -> Library:
    try:
        call = open_entry(record.library)
    except OSError as error:
        record.library.stat()  # Raises FileNotFoundError if it has been evicted.
        is_old = re.search(r"version .(GLIBCXX|CXXABI)_", str(error))
        raise (_RuntimeTooOld if is_old else CompileError)(
            f"{request.title} was compiled, but cannot be loaded: {error}"
            + _NOEXEC_ADVICE * ("failed to map" in str(error))
        ) from None
    if record.lacks_openmp:
        _warn_of_one_thread(request.toolchain.command[0])
    return Library(call, headers | record.dependencies, record.library)


def open_entry(path: Path) -> Any:
    """The library's `mobula_call`, which stays loaded for good."""
    if path not in _handles:
        _handles[path] = ffi.dlopen(str(path))
    return _handles[path].mobula_call


@functools.cache
def _warn_of_one_thread(compiler: str) -> None:
    warn(
        f"{compiler} has no OpenMP, so kernels run on one thread. For clang++, install libomp "
        "(`apt install libomp-dev`). mobula.config.USING_OPENMP = False silences this."
    )


def _key(request: Request, headers: dict[str, str]) -> str:
    source = request.source
    recipe = (
        source.text,
        source.flags,
        [flag for flag, _ in source.folders],
        headers,
        request.entries,
        request.own_names,
        request.toolchain,
        _own_files(),
    )
    return hashlib.sha256(ascii(recipe).encode()).hexdigest()[:40]


@functools.cache
def _own_files() -> str:
    digest = hashlib.sha256()
    paths = [f"{folder}/{name}" for folder, _, names in os.walk(INCLUDE_DIR) for name in names]
    for path in (*sorted(paths), f"{INCLUDE_DIR}/../library.cpp.j2"):
        with open(path, "rb", buffering=0) as file:
            digest.update(os.path.basename(path).encode() + b"\0" + file.read())
    return digest.hexdigest()
