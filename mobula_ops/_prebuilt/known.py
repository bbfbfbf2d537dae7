"""The bundles that this process has found.

The rest of this package is imported only once there is a bundle, to keep a warm start short.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .bundle import Bundle

MANIFEST = os.path.join("prebuilt", "manifest.json")

# Maps a manifest's path to its (inode, size, time) when it was read, and to the bundle.
_bundles: dict[str, tuple[object, Bundle]] = {}
# The `mobula` command adds callbacks here, to learn of each source and each CUDA file that is
# loaded, each specialisation that is called, and each derivative that is asked for.
source_listeners: list[Callable[[Any], None]] = []
cuda_listeners: list[Callable[[Any], None]] = []
use_listeners: list[Callable[..., None]] = []
derivative_listeners: list[Callable[..., None]] = []


def look_in(folder: str) -> None:
    """Registers the folder's bundle. A changed bundle is read again, and a deleted one dropped."""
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
