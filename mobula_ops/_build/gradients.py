"""Gets the generated source of a kernel's derivative from the cache, or else generates it."""

from __future__ import annotations

import functools

from .. import config
from .._compiler.request import Derivative, Device, Generated, Subject
from .._errors import CompileError, NoCompilerError
from .._source.facts import read_facts
from .cache import Cache, CacheEntry, key_of, with_cache
from .request import Request


def derivative_source(
    request: Request, subject: Subject, derivative: Derivative, device: Device
) -> Generated:
    """`request` is the one that builds the forward kernel."""
    return with_cache(functools.partial(_source, request, subject, derivative, device))


def _source(
    request: Request, subject: Subject, derivative: Derivative, device: Device, cache: Cache
) -> Generated:
    source = request.source
    headers = source.headers()
    recipe = request.key(headers), repr(subject), derivative, device.name
    key = key_of(recipe)
    if found := cache.find_current(key, source, ".cpp"):
        try:
            return Generated(found.library.read_text(encoding="utf-8"), read_facts(found.facts[0]))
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
        unit, read = expanded(request, folder)
        text, facts = generate(unit, subject, derivative, device)
        if source.headers() != headers:
            raise CompileError(f"A header of {request.title} changed while it was being read.")
        (file := folder / "derivative.cpp").write_text(text, encoding="utf-8")
        cache.publish(key, CacheEntry(file, source.digests(read), False, (), [facts.stored()]))
    return Generated(text, facts)
