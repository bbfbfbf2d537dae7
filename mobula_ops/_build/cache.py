"""The cache folder's contents: entries, locks, build folders and eviction.

KEY.json           an entry's record, which is written last
KEY-DIGEST.so      the entry's library. New code gets a new path, because dlopen caches by path
KEY-DIGEST.cpp     in place of a library, the generated source of a gradient
KEY-DIGEST.gch     or a precompiled header. With .o and .pyc, this is one of shortcuts.py's files
locks/XX           held while an entry whose key starts with XX is built or evicted
builds/KEY-RANDOM  a build in progress
"""

from __future__ import annotations

import contextlib
import errno
import functools
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from .. import _forks
from .._errors import CacheError
from .._source.source import Source
from ..templates import INCLUDE_DIR
from .location import cache_folder, cannot_write, process_folder, refuse_if_shared

_ENTRY_FILE = re.compile(r"([0-9a-f]{40})(\.json|-[0-9a-f]{32}\.(?:so|cpp|gch|o|pyc))")

_Result = TypeVar("_Result")


class CacheEntry(NamedTuple):
    """A cache entry: a compiled library, and what is known about its build."""

    library: Path
    # Digests of the files that the build read but that the cache key does not cover.
    dependencies: dict[str, str]
    lacks_openmp: bool
    warnings: Sequence[str]
    # The stored facts of each function in it.
    facts: Sequence[Any] = ()


class Cache(NamedTuple):
    folder: Path

    def find(self, key: str, suffix: str = ".so") -> CacheEntry | None:
        """Returns the entry, or None if it is missing, damaged or writable by every user.

        The checksums matter because opening a truncated library would kill the process.
        """
        index = self.folder / f"{key}.json"
        try:
            checksum, _, body = index.read_bytes().partition(b"\n")
            if checksum.decode() != _digest(key.encode() + body):
                return None
            digest, *details = json.loads(body)
            library = self.folder / f"{key}-{digest}{suffix}"
            if _digest(library.read_bytes()) != digest:
                return None
            refuse_if_shared(index)
            refuse_if_shared(library)
        except (OSError, ValueError, CacheError):
            return None
        with contextlib.suppress(OSError):  # A read-only cache still serves what it has.
            os.utime(index)
        return CacheEntry(library, *details)

    def find_current(self, key: str, source: Source, suffix: str = ".so") -> CacheEntry | None:
        """The same, or None if a file that the source depended on has changed since."""
        found = self.find(key, suffix)
        return found if found and source.digests(found.dependencies) == found.dependencies else None

    def publish(self, key: str, built: CacheEntry) -> CacheEntry:
        """Moves a library from its build folder into the cache. The caller must hold the lock."""
        digest = _digest(built.library.read_bytes())
        body = json.dumps([digest, *built[1:]]).encode()
        index = built.library.with_name("record.json")
        index.write_bytes(_digest(key.encode() + body).encode() + b"\n" + body)
        library = self.folder / f"{key}-{digest}{built.library.suffix}"
        for made, place in ((built.library, library), (index, self.folder / f"{key}.json")):
            made.chmod(made.stat().st_mode & 0o775)
            made.replace(place)
        return built._replace(library=library)

    @contextlib.contextmanager
    def lock(self, key: str, *, wait: bool = True) -> Iterator[None]:
        """Holds the file lock for `key`. Without `wait`, raises OSError if the lock is taken.

        The operating system releases the lock when its holder dies. The filelock package is not
        used because importing it would add a tenth to the time of a first call.
        """
        import fcntl

        (self.folder / "locks").mkdir(0o775, exist_ok=True)
        # Lock files cannot be deleted safely, so keys share a fixed set that needs no cleaning.
        path = self.folder / "locks" / key[:2]
        with _forks.unsplit:
            file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o664)
            _forks.private_files.add(file)
        try:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except OSError as error:
                # On a file system without locks, go on unlocked. A build may then be repeated, but
                # publishing is still atomic.
                if not wait or error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                    raise
            yield
        finally:
            with _forks.unsplit:
                if file in _forks.private_files:
                    # Closing alone would not do after a fork by C code, of which we hear nothing.
                    with contextlib.suppress(OSError):
                        fcntl.flock(file, fcntl.LOCK_UN)
                    _forks.close_private(file)

    @contextlib.contextmanager
    def build_folder(self, key: str) -> Iterator[Path]:
        """A temporary folder to build `key` in. The caller must hold the lock for `key`."""
        import shutil
        import tempfile

        (self.folder / "builds").mkdir(0o775, exist_ok=True)
        folder = tempfile.mkdtemp(prefix=f"{key}-", dir=self.folder / "builds")
        try:
            yield Path(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def entries(self) -> dict[str, list[tuple[str, os.stat_result]]]:
        """Maps each key to the path and `stat` result of each of its files."""
        entries: dict[str, list[tuple[str, os.stat_result]]] = {}
        for file in os.scandir(self.folder):
            if match := _ENTRY_FILE.fullmatch(file.name):
                with contextlib.suppress(FileNotFoundError):
                    entries.setdefault(match[1], []).append((file.path, file.stat()))
        return entries

    def tidy(self, size_limit: int, keep: str) -> None:
        """Removes the folders of killed builds, and evicts entries until the cache fits the limit.

        The least recently used entries go first. Deleting a library does not affect a process that
        has already loaded it.
        """
        import shutil

        for folder in (self.folder / "builds").glob("[0-9a-f]" * 40 + "-*"):
            with contextlib.suppress(OSError), self.lock(folder.name, wait=False):
                shutil.rmtree(folder)
        entries = self.entries()
        excess = sum(s.st_size for files in entries.values() for _, s in files) - size_limit
        last_use = {k: max((s.st_mtime_ns for _, s in v), default=0) for k, v in entries.items()}
        for key in sorted(entries.keys() - {keep}, key=last_use.__getitem__):
            if excess <= 0:
                break
            with contextlib.suppress(OSError), self.lock(key, wait=False):
                for path, status in entries[key]:
                    excess -= status.st_size
                    Path(path).unlink(missing_ok=True)


def with_cache(work: Callable[[Cache], _Result]) -> _Result:
    """Does work that uses the cache, and starts again if its files are deleted meanwhile.

    The last attempt uses a folder of this process's own, so that it ends even if the cache is
    deleted again and again.
    """
    for choose_folder in (cache_folder, cache_folder, process_folder):
        cache = Cache(choose_folder())
        try:
            return work(cache)
        except OSError as error:
            # mkdir raises FileExistsError if the folder goes just after it has been found.
            was_deleted = error.errno in (errno.ENOENT, errno.EEXIST, errno.ESTALE)
            failure = cannot_write(cache.folder, error)
            if not was_deleted:
                break
    raise failure


@functools.cache
def own_files() -> str:
    """One digest of our templates, and of the Python that reads, prints and builds a source."""
    digest, package = hashlib.sha256(), Path(__file__).parents[1]
    paths = [
        f"{folder}/{name}"
        for top in (INCLUDE_DIR.parent, *(package / x for x in ("_build", "_compiler", "_source")))
        for folder, _, names in os.walk(top)
        for name in names
        if not folder.endswith("__pycache__")
    ]
    for path in sorted(paths):
        with open(path, "rb", buffering=0) as file:
            digest.update(os.path.basename(path).encode() + b"\0" + file.read())
    return digest.hexdigest()


def key_of(recipe: object) -> str:
    """The key of an entry. The recipe's repr must show all that went into it."""
    return hashlib.sha256(ascii(recipe).encode()).hexdigest()[:40]


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
