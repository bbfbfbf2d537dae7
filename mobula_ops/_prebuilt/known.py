"""The bundles that this process has met. Without any, nothing else of this package is imported."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .bundle import Bundle

MANIFEST = os.path.join("prebuilt", "manifest.json")

# By manifest: its status when it was read, and what it said.
_bundles: dict[str, tuple[object, Bundle]] = {}
# While `mobula build` runs, these are told of each source, and of each specialisation in use.
source_listeners: list[Callable[[Any], None]] = []
use_listeners: list[Callable[..., None]] = []


def look_in(folder: str) -> None:
    manifest = os.path.join(folder, MANIFEST)
    try:
        status = os.stat(manifest)
    except OSError:
        _bundles.pop(manifest, None)
        return
    stamp = status.st_ino, status.st_size, status.st_mtime_ns
    if _bundles.get(manifest, (None,))[0] != stamp:
        from .bundle import Bundle

        _bundles[manifest] = stamp, Bundle(manifest)


def bundles() -> list[Bundle]:
    return [bundle for _, bundle in list(_bundles.values())]
