"""`get_var_glue(x).Tensor(x).data_ptr`: how a struct's constructor gets an array's address."""

from __future__ import annotations

import contextvars
import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._errors import ArgumentValueError, about
from .._memory.protocol import CPU, Array, Description, MemoryAdapter
from .._memory.registry import memory_adapter_for, memory_adapter_of

__all__ = ["get_var_glue"]

# The arrays behind the structs of the kernel call that is being prepared.
Loan = tuple[MemoryAdapter, Array]
loans: contextvars.ContextVar[list[Loan] | None] = contextvars.ContextVar("loans", default=None)


class Tensor:
    def __init__(self, array: Array) -> None:
        self.tensor = array

    @property
    def ctype(self) -> Any:
        """The ctypes class of an element."""
        return np.ctypeslib.as_ctypes_type(self._description().dtype.numpy)

    @property
    def dev_id(self) -> int | None:
        """The number of the array's GPU, or None on the CPU."""
        device = self._description().device
        return None if device == CPU else device.number

    def _description(self) -> Description:
        with about("Tensor: the array"):
            return memory_adapter_of(self.tensor).describe(self.tensor)

    @property
    def data_ptr(self) -> ctypes.c_void_p:
        array = self.tensor
        with about("data_ptr: the array"):
            adapter = memory_adapter_of(array)
            device = adapter.describe(array).device
            if device != CPU:
                raise ArgumentValueError(f"is on {device}, but a struct can hold only host memory.")
            if adapter.strides(array) is not None:
                raise ArgumentValueError("is not contiguous. Pass a contiguous copy, and keep it.")
        if (current := loans.get()) is not None:
            current.append((adapter, array))
        try:
            return ctypes.c_void_p(adapter.address(array, writes=True))
        except ArgumentValueError:  # It is read-only, and only the struct knows what it is for.
            return ctypes.c_void_p(adapter.address(array, writes=False))


def get_var_glue(array: Array) -> SimpleNamespace | None:
    """Gives None for anything that is not an array."""
    adapter = memory_adapter_for(type(array))
    return SimpleNamespace(Tensor=Tensor, F=adapter.module) if adapter else None
