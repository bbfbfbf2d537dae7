"""Chooses the cache folder, and checks that code from it can be trusted."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import stat
from pathlib import Path

from .. import config
from .._errors import CacheError, warn

# The cache keeps everything in this subfolder, so that it never mixes with a user's own files.
# Change the name whenever the cache's layout changes.
_SUBFOLDER = "mobula-kernels-1"
# Someone may delete the cache between two of the steps that make it.
_ATTEMPTS = 10


def cache_folder() -> Path:
    chosen = config.CACHE_DIR if config.BUILD_IN_LOCAL_PATH else config.BUILD_PATH
    base = Path(os.path.abspath(os.path.expanduser(chosen))) if chosen else _default_base()
    folder = base / _SUBFOLDER
    for _ in range(_ATTEMPTS):
        try:
            _make_private(base)
            _check_ancestors(base.resolve())
            refuse_if_shared(base)
            # In a folder that the user names, the umask says who else may read or write.
            folder.mkdir(0o775 if chosen else 0o700, exist_ok=True)
            refuse_if_shared(folder)
            return folder
        except OSError as error:
            failure = cannot_write(base, error)
    raise failure


def process_folder() -> Path:
    """Makes a private temporary folder, which is removed when this process exits."""
    import shutil
    import tempfile

    folder, owner = Path(tempfile.mkdtemp(prefix="mobula_ops-")), os.getpid()
    atexit.register(lambda: shutil.rmtree(folder, True) if os.getpid() == owner else None)
    return folder


def cannot_write(folder: Path, error: OSError) -> CacheError:
    return CacheError(
        f"Cannot write to the kernel cache {folder}: {error.strerror or error}. Mend that, or name "
        "another folder in MOBULA_CACHE_DIR."
    )


def refuse_if_shared(path: Path) -> None:
    if path.stat().st_mode & stat.S_IWOTH:
        raise _unsafe(f"every user can write to {path}. Run `chmod o-w` on it")


def _make_private(folder: Path) -> None:
    """Creates the folder and any missing parents, each with mode 700.

    `mkdir(parents=True)` would give the parents the umask's mode, which may let everyone write.
    """
    for part in (*reversed(folder.parents), folder):
        if not part.is_dir():
            part.mkdir(0o700, exist_ok=True)


def _check_ancestors(folder: Path) -> None:
    """Refuses a path on which another user could rename a folder and substitute their own."""
    for child, parent in zip([folder, *folder.parents], folder.parents, strict=False):
        mode = parent.stat().st_mode
        if not mode & stat.S_ISVTX:
            refuse_if_shared(parent)
        elif mode & stat.S_IWOTH and child.stat().st_uid not in (0, os.geteuid()):
            raise _unsafe(f"another user made {child}, in a folder open to all. Remove it")


def _unsafe(reason: str) -> CacheError:
    return CacheError(
        f"Refusing to load compiled kernels, because {reason}, or name a private folder in "
        "MOBULA_CACHE_DIR."
    )


def _default_base() -> Path:
    # platformdirs is not used because importing it takes longer than the rest of a warm start.
    try:
        home = Path.home()
        base = Path(os.environ.get("XDG_CACHE_HOME", "").strip() or home / ".cache", "mobula_ops")
    except RuntimeError:  # The user has no entry in /etc/passwd.
        return _temporary_base("there is no home folder")
    if not base.is_absolute() or (base.is_relative_to(home) and not home.is_dir()):
        return _temporary_base(f"the home folder {home} does not exist")
    with contextlib.suppress(OSError):
        _make_private(base)
    inner = base / _SUBFOLDER
    if not (os.path.isdir(base) and os.access(inner if os.path.isdir(inner) else base, os.W_OK)):
        return _temporary_base(f"{base} cannot be written to")
    return base


@functools.cache
def _temporary_base(reason: str) -> Path:
    import tempfile

    # A fixed name lets this user's processes share their builds. If someone else has taken that
    # name, fall back to a random name that lasts for this process.
    folder = Path(tempfile.gettempdir(), f"mobula_ops-{os.geteuid()}")
    try:
        folder.mkdir(0o700, exist_ok=True)
        status = folder.lstat()
        is_ours = status.st_uid == os.geteuid() and status.st_mode == stat.S_IFDIR | 0o700
    except FileExistsError:
        is_ours = False
    if not is_ours:
        folder = process_folder()
    warn(
        f"Compiled kernels go to the temporary folder {folder}, because {reason}. To keep them, "
        "name a folder in MOBULA_CACHE_DIR."
    )
    return folder
