"""Finds the adapter for an array, looking only at frameworks that are already imported."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import reprlib
import sys
from typing import Any

from mobula_ops._errors import ArgumentTypeError, warn
from mobula_ops.glue.mxnet_import import import_mxnet
from mobula_ops.glue.protocol import Adapter, Unavailable

ENTRY_POINTS = "mobula_ops.adapters"

# (the framework's module, its array class there, our module for it)
_FRAMEWORKS = (
    ("numpy", "ndarray", ".numpy_adapter"),
    ("cupy", "ndarray", ".cupy_adapter"),
    ("torch", "Tensor", ".torch_adapter"),
    ("mxnet.ndarray", "NDArray", ".mxnet_adapter"),
    ("mxnet.symbol", "Symbol", ".mxnet_symbol"),
    ("jax", "Array", ".jax_adapter"),
    ("jax.core", "Tracer", ".jax_adapter"),
    ("autograd.numpy.numpy_boxes", "ArrayBox", ".autograd_adapter"),
    ("megengine", "Tensor", ".megengine_adapter"),
)
# By name, the package of each that is worth importing to check an operator on.
PACKAGES = {
    "NumPy": "numpy",
    "PyTorch": "torch",
    "MXNet": "mxnet",
    "CuPy": "cupy",
    "JAX": "jax",
    "autograd": "autograd",
    "MegEngine": "megengine",
}
# By the classes of array that have been seen.
ADAPTERS: dict[type, Adapter] = {}


def adapter_for_type(cls: type) -> Adapter | None:
    return ADAPTERS.get(cls) or _search(cls)


@functools.lru_cache(maxsize=1024)
def _search(cls: type) -> Adapter | None:
    """A miss is final too, since a class cannot exist before its framework does."""
    for framework, class_name, module in reversed(_FRAMEWORKS):  # One may derive from NumPy's.
        if issubclass(cls, getattr(sys.modules.get(framework), class_name, ())):
            return ADAPTERS.setdefault(cls, importlib.import_module(module, __package__).ADAPTER)
    packages = {str(base.__module__).partition(".")[0] for base in cls.__mro__}
    if packages := packages - sys.stdlib_module_names - {"numpy", "torch", "mobula_ops"}:
        for entry in _entry_points():
            adapter = entry.name in packages and _plugged_in(entry)
            if isinstance(adapter, Adapter) and issubclass(cls, adapter.array_type):
                return ADAPTERS.setdefault(cls, adapter)
    return None


@functools.cache
def _entry_points() -> list[Any]:
    from importlib.metadata import entry_points

    return [*entry_points(group=ENTRY_POINTS)]


@functools.cache
def _plugged_in(entry: Any) -> Adapter | str:
    try:
        if isinstance(adapter := entry.load(), Adapter):
            return adapter
        reason = f"{entry.value} is not an instance of an adapter"
    except Exception as error:
        reason = f"{entry.value} cannot be loaded: {error!r}"
    warn(f"The adapter for {entry.name} is ignored, since {reason}.")
    return reason


def installed() -> dict[str, Adapter | str]:
    """Imports every framework. By name: its adapter, or why there is none."""
    found: dict[str, Adapter | str] = {}
    for name, package in PACKAGES.items():
        if package not in sys.modules and importlib.util.find_spec(package) is None:
            found[name] = "not installed"
            continue
        try:
            import_mxnet() if package == "mxnet" else importlib.import_module(package)
            found[name] = importlib.import_module(f".{package}_adapter", __package__).ADAPTER
        except Exception as error:
            found[name] = f"cannot be imported: {error}".splitlines()[0]
    for entry in _entry_points():
        adapter = _plugged_in(entry)
        found.setdefault(entry.name if isinstance(adapter, str) else adapter.name, adapter)
    return found


def adapter_of(array: object) -> Adapter:
    """Raises a predicate, as the adapters do."""
    adapter = ADAPTERS.get(type(array)) or adapter_for_type(type(array))
    if adapter is None:
        if isinstance(array, Unavailable):
            array.refuse()
        raise ArgumentTypeError(f"must be an array, not {summary(array)}.")
    return adapter


def summary(value: object) -> str:
    """Names a wrong argument in a few words."""
    if value is None:
        return "None"
    kind = type(value)
    if isinstance(value, int) and value.bit_length() > 200:  # Python refuses to print these.
        return f"an integer of {value.bit_length()} bits"
    if isinstance(value, str | bytes | int | float | complex | list | tuple):
        return f"the {kind.__name__} {reprlib.repr(value)}"
    return f"an object of type {kind.__module__}.{kind.__qualname__}".replace("builtins.", "")
