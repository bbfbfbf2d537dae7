"""Imports every framework that is installed, for `testing.check` and `mobula doctor`."""

from __future__ import annotations

import importlib
import importlib.util
import sys

from mobula_ops._memory import registry
from mobula_ops._operators.frameworks import FrameworkAdapter
from mobula_ops.glue.mxnet.importing import import_mxnet

# The package of each framework, by the framework's name.
PACKAGES = {name: array_class.partition(".")[0] for name, array_class, _ in registry.FRAMEWORKS}


def installed() -> dict[str, FrameworkAdapter | str]:
    """Gives each framework's adapter by name, or else the reason why there is none."""
    found: dict[str, FrameworkAdapter | str] = {}
    for name, _, module in registry.FRAMEWORKS:
        if name not in found:
            found[name] = _adapter(PACKAGES[name], module)
    for entry in registry.plugins():
        adapter = registry.load_plugin(entry)
        found.setdefault(entry.name if isinstance(adapter, str) else adapter.name, adapter)
    return found


def _adapter(package: str, module: str) -> FrameworkAdapter | str:
    if package not in sys.modules and importlib.util.find_spec(package) is None:
        return "not installed"
    try:
        import_mxnet() if package == "mxnet" else importlib.import_module(package)
        return importlib.import_module(module).ADAPTER  # type: ignore[no-any-return]
    except Exception as error:
        return f"cannot be imported: {error}".splitlines()[0]
