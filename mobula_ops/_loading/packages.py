"""Runs a folder's Python as a private package, straight from its source files.

Python's own loader would write __pycache__ beside them, and would trust a stale one.
"""

from __future__ import annotations

import hashlib
import importlib.util
import linecache
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType

from .journal import Journal

_PREFIX = "_mobula_folder_"

# By package name: its folder, and the journal of its latest load.
_packages: dict[str, tuple[str, Journal]] = {}


def run_package(folder: str, file: str, journal: Journal) -> None:
    name = _PREFIX + hashlib.sha256(os.fsencode(file)).hexdigest()[:16]
    previous, earlier_modules = _packages.get(name), _take_modules(name)
    _packages[name] = folder, journal
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    sys.path_importer_cache.pop(folder, None)  # It may list the folder as it was.
    spec = importlib.util.spec_from_file_location(
        name, file, loader=_Loader(name, file), submodule_search_locations=[folder]
    )
    module = sys.modules[name] = importlib.util.module_from_spec(spec)  # type: ignore[arg-type]
    try:
        _Loader(name, file).exec_module(module)
    except BaseException:
        _take_modules(name)
        sys.modules.update(earlier_modules)
        _packages[name] = previous or _packages[name]
        raise


def folder_of(module: str) -> str | None:
    """The folder, if a module of this name came from `op.load`."""
    found = _packages.get(module.partition(".")[0])
    return found and found[0]


def _take_modules(package: str) -> dict[str, ModuleType]:
    names = [name for name in list(sys.modules) if name.partition(".")[0] == package]
    return {name: sys.modules.pop(name) for name in names}


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        data = self.get_data(self.path)

        def is_unchanged() -> bool:
            return os.path.isfile(self.path) and self.get_data(self.path) == data

        _packages[fullname.partition(".")[0]][1].checks.append(is_unchanged)
        linecache.cache.pop(self.path, None)
        return self.source_to_code(data, self.path)


class _Finder:
    """For the relative imports of a loaded folder."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if path and folder_of(name) else None
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.origin)
        return spec
