"""Runs a folder's Python as a private package, straight from its source files.

Python's own loader would write __pycache__ beside them, and would trust a stale one.
"""

from __future__ import annotations

import importlib.util
import linecache
import os
import re
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, FrameType, ModuleType
from typing import Any

from .._errors import is_ours
from .load_record import LoadRecord

# The rest of a package's name spells its folder's path, so that a pickle can find the folder again.
PREFIX = "mobula_ops._folders."

# Each package's folder and the record of its latest load, by the package's name.
_packages: dict[str, tuple[str, LoadRecord]] = {}


def run_package(folder: str, file: str, load_record: LoadRecord) -> None:
    name = _package_name(folder)
    previous, earlier_modules = _packages.get(name), _take_modules(name)
    _packages[name] = folder, load_record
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
    found = _packages.get(package_of(module))
    return found and found[0]


def folder_of_code(frame: FrameType | None) -> str | None:
    """The loaded folder that the running code belongs to, or whose code has called it."""
    while frame and not is_ours(module := frame.f_globals.get("__name__") or ""):
        if folder := folder_of(module):
            return folder
        if frame.f_code.co_name == "<module>":  # A module that is being imported is no helper.
            break
        frame = frame.f_back
    return None


def operators_of(module: str) -> dict[str, Any]:
    return _packages[package_of(module)][1].operators


def is_submodule(module: str) -> bool:
    """Whether a module of this name lies inside the package of a loaded folder."""
    return module not in _packages and package_of(module) in _packages


def loaded_namesake(folder: str) -> str | None:
    """The package of a loaded folder that has the same last part as this one."""
    for package, (place, _) in _packages.items():
        if os.path.basename(place) == os.path.basename(folder) and package in sys.modules:
            return package
    return None


def _package_name(folder: str) -> str:
    escaped = re.sub(rb"[^A-Za-z0-9]", lambda match: b"_%02x" % ord(match[0]), os.fsencode(folder))
    return PREFIX + escaped.decode()


def package_of(module: str) -> str:
    return ".".join(module.split(".")[:3])


def _take_modules(package: str) -> dict[str, ModuleType]:
    names = [name for name in list(sys.modules) if f"{name}.".startswith(f"{package}.")]
    return {name: sys.modules.pop(name) for name in names}


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        data = self.get_data(self.path)

        def is_unchanged() -> bool:
            return os.path.isfile(self.path) and self.get_data(self.path) == data

        _packages[package_of(fullname)][1].checks.append(is_unchanged)
        linecache.cache.pop(self.path, None)
        return self.source_to_code(data, self.path)


class _Finder:
    """Gives the relative imports of a loaded folder our loader too."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if is_submodule(name) else None
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.origin)
        return spec


sys.meta_path.insert(0, _Finder())
