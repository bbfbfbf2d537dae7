"""`op.load`: finds an operator folder, runs it once, and again only when it has changed."""

from __future__ import annotations

import functools
import os
import sys
import threading
from dataclasses import dataclass, field

from .. import _upward
from .._errors import ArgumentValueError, MissingFileError
from .._kernels.collection import Kernels
from .._namespace import Namespace
from .._prebuilt import known
from .._source.source import StrPath
from .load_record import LoadRecord, current_load
from .packages import folder_of_code, run_package
from .published import KERNELS, OPERATORS, Unreadable, note_dependency
from .sources import absolute, load_file

LIBRARY_DIR: str = _upward.LIBRARY_DIR
# The operators whose folders MobulaOP named otherwise.
FOLDER_NAMES = {"Conv2D": "Convolution", "Transpose2D": "Transpose"}


@dataclass(frozen=True, eq=False)
class Folder(_upward.Stored):
    """What one folder defines, whatever has since replaced it in `mobula.func` or `mobula.op`."""

    path: str
    func: Namespace
    op: Namespace
    _load_record: LoadRecord = field(repr=False)


_loaded: dict[str, Folder] = {}
_loading: set[str] = set()
_lock = threading.RLock()


def load(name: StrPath, path: StrPath = "") -> Folder:
    """Loads the folder `path/name`: Base.cpp or Base.cu, and Base.py or __init__.py.

    Nothing is compiled yet. Its kernels appear in `mobula.func`, and its operators in `mobula.op`.
    """
    places = [absolute(os.path.join(absolute(path, "load", "path"), _text(name)), "load", "name")]
    if path == "" and (built_in := built_in_folder(os.fspath(name))):
        places.append(built_in)
    for place in places:
        if any(_files(place)):
            folder = load_folder(place, publishes=True)
            if caller := folder_of_code(sys._getframe(1)):
                note_dependency(caller, place)
            return folder
    base = os.path.basename(places[0])
    raise MissingFileError(
        f"Cannot load {os.fspath(name)!r}: there is no {base}.cpp, {base}.cu, {base}.py or "
        f"__init__.py in {places[0]}."
    )


def built_in_folder(name: str) -> str | None:
    folder = os.path.join(LIBRARY_DIR, FOLDER_NAMES.get(name, name))
    return folder if name.isidentifier() and name[0].isupper() and _files(folder)[1] else None


def loaded_built_ins() -> list[Folder]:
    return [x for path, x in _loaded.items() if os.path.dirname(path) == LIBRARY_DIR]


def load_folder(path: str, *, publishes: bool) -> Folder:
    with _lock:
        if path in _loading:
            raise ArgumentValueError(f"The folder {path} loads itself, directly or through others.")
        folder = earlier = _loaded.get(path)
        if folder is None or not folder._load_record.is_current():
            _loading.add(path)
            try:
                folder = _loaded[path] = _run(path, publishes)
            finally:
                _loading.discard(path)
            if earlier and publishes:
                _withdraw(earlier)
        elif publishes:
            known.look_in(path)
            folder._load_record.publish()
    if outer := current_load.get():
        outer.checks.append(folder._load_record.is_current)
        outer.publications += [folder._load_record.publish] * publishes
    return folder


def _run(path: str, publishes: bool) -> Folder:
    files = cpp, python = _files(path)
    if not any(files):
        raise MissingFileError(f"There is no operator folder at {path}.")
    known.look_in(path)
    load_record = LoadRecord(path, checks=[lambda: _files(path) == files], publishes=publishes)
    token = current_load.set(load_record)
    try:
        kernels = Namespace(f"kernels of {path}", {})
        if cpp:
            kernels = load_file(cpp)
            _define_kernels(kernels, cpp, load_record)
        if python:
            run_package(path, python, load_record)
    finally:
        current_load.reset(token)
    return Folder(
        path, kernels, Namespace(f"operators of {path}", load_record.operators), load_record
    )


def _define_kernels(kernels: Kernels, file: str, load_record: LoadRecord) -> None:
    unreadable = {name: Unreadable(reason) for name, reason in kernels._mobula_unreadable.items()}
    for name, kernel in (vars(kernels) | unreadable).items():
        KERNELS.define(name, kernel, load_record.folder)
        origin = file if isinstance(kernel, Unreadable) else kernel._label
        publish = functools.partial(KERNELS.publish, name, kernel, origin)
        load_record.publications.append(publish)
        # A pickle must replace nothing, but its operator may use code from outside the folder.
        if load_record.publishes or not KERNELS.get(name):
            publish()


def _withdraw(earlier: Folder) -> None:
    """Unpublishes what an earlier load defined and the new one does not."""
    for registry, members in ((KERNELS, earlier.func), (OPERATORS, earlier.op)):
        for name, member in vars(members).items():
            registry.withdraw(name, member)


def _files(folder: str) -> tuple[str | None, str | None]:
    base = os.path.basename(folder)
    cpp, cuda, python, package = (
        file if os.path.isfile(file := os.path.join(folder, name)) else None
        for name in (f"{base}.cpp", f"{base}.cu", f"{base}.py", "__init__.py")
    )
    return cpp or cuda, python or package


def _text(name: StrPath) -> str:
    absolute(name, "load", "name")
    return os.fspath(name)


def _reset_after_fork() -> None:
    """Another thread may have been loading, and does not exist in the child."""
    global _lock
    if _lock.acquire(blocking=False):
        _lock.release()
    else:
        _lock = threading.RLock()
        _loading.clear()


os.register_at_fork(after_in_child=_reset_after_fork)
