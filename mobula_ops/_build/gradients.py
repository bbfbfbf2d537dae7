"""Gets the generated source of a kernel's derivative from the cache, or else generates it."""

from __future__ import annotations

import functools
import hashlib
from pathlib import Path

from .. import config
from .._compiler.request import Derivative, Generated, Subject
from .._errors import CompileError, NoCompilerError
from .._source.facts import read_facts
from ..templates import INCLUDE_DIR
from .cache import Cache, CacheEntry, with_cache
from .library import Request, key_of
from .toolchain import Toolchain


def derivative_source(
    request: Request, host: Toolchain, subject: Subject, derivative: Derivative
) -> Generated:
    """`request` is the one that builds the forward kernel, and `host` is the CPU's toolchain."""
    return with_cache(functools.partial(_source, request, host, subject, derivative))


def _source(
    request: Request, host: Toolchain, subject: Subject, derivative: Derivative, cache: Cache
) -> Generated:
    source = request.source
    headers = source.headers()
    recipe = key_of(request, headers), repr(subject), derivative, _generator_files()
    key = hashlib.sha256(ascii(recipe).encode()).hexdigest()[:40]
    found = cache.find(key, ".cpp")
    if found and source.digests(found.dependencies) == found.dependencies:
        try:
            return Generated(found.library.read_text(encoding="utf-8"), read_facts(found.facts))
        except FileNotFoundError:  # Another process has just evicted it.
            pass
    if config.NO_COMPILE:
        raise NoCompilerError(
            f"The gradient of {request.title} is not in the cache {cache.folder}, and "
            "MOBULA_NO_COMPILE forbids deriving it."
        )
    # A warm start must not wait for these imports, which load libclang.
    from .._compiler.pipeline import generate
    from .expansion import expanded

    with cache.lock(key), cache.build_folder(key) as folder:
        unit, read = expanded(request, host, folder)
        text, facts = generate(unit, subject, derivative)
        if source.headers() != headers:
            raise CompileError(f"A header of {request.title} changed while it was being read.")
        (file := folder / "derivative.cpp").write_text(text, encoding="utf-8")
        cache.publish(key, CacheEntry(file, source.digests(read), False, (), facts.stored()))
    return Generated(text, facts)


@functools.cache
def _generator_files() -> str:
    package, templates = Path(__file__).parents[1] / "_compiler", INCLUDE_DIR.parent
    paths = [
        *package.rglob("*.py"),
        *templates.glob("plain/*"),
        templates / "gradient_entry.cpp.j2",
    ]
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sorted(paths))).hexdigest()
