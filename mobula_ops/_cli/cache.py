"""`mobula cache`."""

from __future__ import annotations

import argparse

from .. import config
from .._build.cache import Cache
from .._build.location import cache_folder
from .._errors import CacheError


def run(arguments: argparse.Namespace) -> None:
    cache = Cache(cache_folder())
    if arguments.action == "info":
        print(summary(cache))
        return
    before = len(cache.entries())
    cache.tidy(size_limit=-1, keep="")
    left = len(cache.entries())
    print(f"Removed {before - left} entries from {cache.folder}.")
    if left:
        raise CacheError(f"{left} entries remain: they are read-only, or a build holds their lock.")


def summary(cache: Cache) -> str:
    entries = cache.entries()
    size = sum(status.st_size for files in entries.values() for _, status in files)
    limit = config.CACHE_SIZE_LIMIT
    return f"{cache.folder}: {len(entries)} entries, {size / 2**20:.1f} of {limit / 2**20:.0f} MiB"
