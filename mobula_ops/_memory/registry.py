"""Finds the adapter for an array, looking only at frameworks that are already imported."""

from __future__ import annotations

import functools
import importlib
import sys
from typing import Any

from .._errors import ArgumentTypeError, summary, warn
from .numpy_memory import NumpyMemory
from .protocol import MemoryAdapter
from .unavailable import Unavailable

ENTRY_POINTS = "mobula_ops.adapters"

# Each row is a framework's name, one of its array classes, and our module with the ADAPTER for it.
FRAMEWORKS = (
    ("NumPy", "numpy.ndarray", "mobula_ops.glue.numpy_adapter"),
    ("PyTorch", "torch.Tensor", "mobula_ops.glue.torch.adapter"),
    ("PyTorch", "torch.fx.Proxy", "mobula_ops.glue.torch.adapter"),
    ("MXNet", "mxnet.ndarray.NDArray", "mobula_ops.glue.mxnet.adapter"),
    ("MXNet", "mxnet.symbol.Symbol", "mobula_ops.glue.mxnet.symbols"),
    ("CuPy", "cupy.ndarray", "mobula_ops.glue.cupy_adapter"),
    ("JAX", "jax.Array", "mobula_ops.glue.jax.adapter"),
    ("JAX", "jax.core.Tracer", "mobula_ops.glue.jax.adapter"),
    ("autograd", "autograd.numpy.numpy_boxes.ArrayBox", "mobula_ops.glue.autograd_adapter"),
    ("MegEngine", "megengine.Tensor", "mobula_ops.glue.megengine_adapter"),
)
# The adapter for each class of array that has been seen so far. A program that only calls kernels
# needs nothing more for NumPy than this. The complete adapter takes its place once it is imported.
ADAPTERS: dict[type, MemoryAdapter] = {NumpyMemory.array_type: NumpyMemory()}


def memory_adapter_for(cls: type) -> MemoryAdapter | None:
    """The adapter for arrays of this class, or None if it is not a class of arrays."""
    return ADAPTERS.get(cls) or _search(cls)


def memory_adapter_of(array: object) -> MemoryAdapter:
    """The adapter for this array. As with an adapter's own errors, the message has no subject."""
    adapter = memory_adapter_for(type(array))
    if adapter is None:
        if isinstance(array, Unavailable):
            array.refuse()
        raise ArgumentTypeError(f"must be an array, not {summary(array)}.")
    return adapter


@functools.lru_cache(maxsize=1024)
def _search(cls: type) -> MemoryAdapter | None:
    """A miss can be remembered too, because a class cannot exist before its framework does."""
    # NumPy is tried last, because another framework's class may derive from its array.
    for _, array_class, ours in reversed(FRAMEWORKS):
        module, _, class_name = array_class.rpartition(".")
        if issubclass(cls, getattr(sys.modules.get(module), class_name, ())):
            return ADAPTERS.setdefault(cls, importlib.import_module(ours).ADAPTER)
    packages = {str(base.__module__).partition(".")[0] for base in cls.__mro__}
    if packages := packages - sys.stdlib_module_names - {"numpy", "torch", "mobula_ops"}:
        for entry in plugins():
            adapter = entry.name in packages and load_plugin(entry)
            if isinstance(adapter, MemoryAdapter) and issubclass(cls, adapter.array_type):
                return ADAPTERS.setdefault(cls, adapter)
    return None


@functools.cache
def plugins() -> list[Any]:
    """The entry points through which other packages offer adapters."""
    from importlib.metadata import entry_points

    return [*entry_points(group=ENTRY_POINTS)]


@functools.cache
def load_plugin(entry: Any) -> Any:
    """The adapter behind an entry point, or a string that says why there is none."""
    try:
        if isinstance(adapter := entry.load(), MemoryAdapter):
            return adapter
        reason = f"{entry.value} is not an instance of an adapter"
    except Exception as error:
        reason = f"{entry.value} cannot be loaded: {error!r}"
    warn(f"The adapter for {entry.name} is ignored, since {reason}.")
    return reason
