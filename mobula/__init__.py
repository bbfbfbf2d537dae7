"""`mobula` and `mobula.X` are the very same modules as `mobula_ops` and `mobula_ops.X`."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING

import mobula_ops

if TYPE_CHECKING:  # They do not run what follows.
    from mobula_ops import *  # noqa: F403


class _Alias:
    """Without it, `import mobula.glue` would run that package again under a second name."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if not name.startswith("mobula.") or name == "mobula.__main__":
            return None
        real = name.replace("mobula", "mobula_ops", 1)
        exists = real in sys.modules or importlib.util.find_spec(real)
        return ModuleSpec(name, self, loader_state=real) if exists else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        real = module.__spec__.loader_state  # type: ignore[union-attr]
        sys.modules[module.__name__] = importlib.import_module(real)


sys.meta_path.insert(0, _Alias())
sys.modules[__name__] = mobula_ops
