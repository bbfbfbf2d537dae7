"""Cache entries that only make later builds quicker: precompiled C++, and a compiled template.

Making one costs more than one build gains, so a cache gets them only once it is in regular use. A
build that finds none does the same work the slow way.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path

from .. import config
from .._errors import CacheError
from .cache import Cache, CacheEntry, key_of, own_files
from .location import cache_folder

_FEWEST_ENTRIES = 4
# A smaller cache might evict a precompiled header, of 10 MB or more, before it has paid off.
_SMALLEST_LIMIT = 256 << 20


def shortcut(recipe: object, suffix: str, make: Callable[[Path], object]) -> Path | None:
    """The file for a recipe. If it is missing, `make` may be asked to write it at a given path."""
    key = key_of((recipe, own_files()))
    with contextlib.suppress(OSError, CacheError):
        cache = Cache(cache_folder())
        if entry := cache.find(key, suffix):
            return entry.library
        if config.CACHE_SIZE_LIMIT >= _SMALLEST_LIMIT and len(cache.entries()) >= _FEWEST_ENTRIES:
            with cache.lock(key, wait=False), cache.build_folder(key) as folder:
                make(path := folder / f"shortcut{suffix}")
                return cache.publish(key, CacheEntry(path, {}, False, ())).library
    return None
