"""The parent of the packages that `op.load` makes. Pickles name it, so it cannot move.

Opening a pickle imports the module that defines each class in it. The finder here answers for a
folder that this process has not loaded: it loads the folder, or finds it at its new place.
"""

from __future__ import annotations

import importlib
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from urllib.parse import unquote_to_bytes

from .._loading import packages
from .._loading.folders import load_folder


class _Finder:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if not name.startswith(packages.PREFIX) or packages.is_submodule(name):
            return None
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        package = packages.package_of(name)
        escaped = package.removeprefix(packages.PREFIX).replace("_", "%")
        folder = os.fsdecode(unquote_to_bytes(escaped))
        if name == package and os.path.isdir(folder):
            load_folder(folder, publishes=False)
        elif moved := packages.loaded_namesake(folder):
            sys.modules[name] = importlib.import_module(name.replace(package, moved, 1))
        else:
            raise ModuleNotFoundError(
                f"{folder} is gone. Call mobula.op.load() on it first.", name=name
            )


sys.meta_path.insert(0, _Finder())
