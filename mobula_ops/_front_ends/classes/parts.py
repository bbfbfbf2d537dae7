"""Opens the values that an author keeps on an instance, or passes as parameters."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from ..._errors import is_ours
from ..._operators.frameworks import adapter_for
from ..._operators.nested import container_parts

SCALARS = (bool, int, float, str, bytes, np.generic, np.dtype)


def object_parts(value: Any) -> Mapping[Any, Any] | None:
    """Opens a container, and also an object that only holds data, such as a dataclass."""
    if (parts := container_parts(value)) is not None:
        return parts
    if isinstance(value, deque):
        return dict(enumerate(value))
    module = type(value).__module__
    is_opaque = (
        isinstance(value, (*SCALARS, ModuleType))
        # Models, functions, classes and operators are all callable.
        or callable(value)
        # This covers the symbolic numbers of a tracer.
        or module == "torch"
        or is_ours(module)
        or adapter_for(type(value))
    )
    if is_opaque:
        return None
    if dataclasses.is_dataclass(value) and not hasattr(value, "__dict__"):  # It has slots.
        return {x.name: getattr(value, x.name, None) for x in dataclasses.fields(value)}
    return getattr(value, "__dict__", None)
