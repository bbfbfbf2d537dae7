"""Finds the adapter for an array, looking only at frameworks that are already imported."""

from __future__ import annotations

import importlib
import importlib.util
import reprlib
import sys

from mobula_ops._errors import ArgumentTypeError
from mobula_ops.glue.mxnet_import import import_mxnet
from mobula_ops.glue.protocol import Adapter, Unavailable

# (the framework's module, its array class there, our module for it)
_FRAMEWORKS = (
    ("numpy", "ndarray", ".numpy_adapter"),
    ("cupy", "ndarray", ".cupy_adapter"),
    ("torch", "Tensor", ".torch_adapter"),
    ("mxnet.ndarray", "NDArray", ".mxnet_adapter"),
    ("mxnet.symbol", "Symbol", ".mxnet_symbol"),
)
_CHECKED = (
    ("NumPy", "numpy", ".numpy_adapter"),
    ("PyTorch", "torch", ".torch_adapter"),
    ("MXNet", "mxnet", ".mxnet_adapter"),
    ("CuPy", "cupy", ".cupy_adapter"),
)
# By the classes of array that have been seen.
ADAPTERS: dict[type, Adapter] = {}


def adapter_for_type(cls: type) -> Adapter | None:
    if cls not in ADAPTERS:
        for framework, class_name, module in _FRAMEWORKS:
            if issubclass(cls, getattr(sys.modules.get(framework), class_name, ())):
                ADAPTERS[cls] = importlib.import_module(module, __package__).ADAPTER
    return ADAPTERS.get(cls)


def installed() -> dict[str, Adapter | str]:
    """Imports every framework. By name: its adapter, or why there is none."""
    found: dict[str, Adapter | str] = {}
    for name, package, module in _CHECKED:
        if package not in sys.modules and importlib.util.find_spec(package) is None:
            found[name] = "not installed"
            continue
        try:
            import_mxnet() if package == "mxnet" else importlib.import_module(package)
            found[name] = importlib.import_module(module, __package__).ADAPTER
        except Exception as error:
            found[name] = f"cannot be imported: {error}".splitlines()[0]
    return found


def adapter_of(array: object) -> Adapter:
    """Raises a predicate, as the adapters do."""
    adapter = ADAPTERS.get(type(array)) or adapter_for_type(type(array))
    if adapter is None:
        if isinstance(array, Unavailable):
            array.refuse()
        raise ArgumentTypeError(f"must be a NumPy, PyTorch or MXNet array, not {summary(array)}.")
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
