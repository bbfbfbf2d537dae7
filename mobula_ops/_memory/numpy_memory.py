"""The memory of NumPy arrays, which also serve as views of other frameworks' memory."""

from __future__ import annotations

import operator
import sys
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from .._dtypes import from_numpy, unsupported_dtype
from .._errors import ArgumentTypeError, ArgumentValueError
from .narrow_floats import decoded, encoded
from .protocol import CPU, Array, Description, MemoryAdapter, Shape, described


class NumpyMemory(MemoryAdapter):
    name = "NumPy"
    module: ModuleType = np
    array_type: type[Any] = np.ndarray
    size = operator.attrgetter("size")

    def describe(self, array: Array) -> Description:
        dtype = from_numpy(array.dtype)
        if dtype is None:
            if not array.dtype.isnative:
                raise ArgumentTypeError(
                    f"is byte-swapped ({array.dtype.str}). Convert it with "
                    "x.astype(x.dtype.newbyteorder('='))."
                )
            raise unsupported_dtype(array.dtype)
        if type(array) is not np.ndarray and _is_masked(array):
            raise ArgumentTypeError("is a masked array, whose mask would be ignored. Use filled().")
        return described((dtype, array.shape, CPU))

    def address(self, array: Array, writes: bool) -> int:
        address, is_read_only = array.__array_interface__["data"]
        if writes and is_read_only:
            raise ArgumentValueError(
                "is read-only, but the kernel may write to it. Pass a writable array, or declare "
                "the parameter const if it is an input."
            )
        return int(address)

    def strides(self, array: Array) -> Shape | None:
        flags = array.flags
        # The stand-in for bfloat16 is a record, which NumPy takes for aligned at any address.
        is_aligned = flags.aligned and not (
            array.dtype.names and array.ctypes.data % array.itemsize
        )
        return None if flags.c_contiguous and is_aligned else tuple(array.strides)

    def copy(self, array: Array) -> Array:
        return np.array(array, order="C")

    def assign(self, target: Array, value: Array) -> None:
        if target.dtype != value.dtype:
            value = self.to_numpy(value)
            if (dtype := from_numpy(target.dtype)) and dtype.is_stand_in:
                value = encoded(value, dtype).view(target.dtype)
        target[...] = value

    def to_numpy(self, array: Array) -> Array:
        if (dtype := from_numpy(array.dtype)) and dtype.is_stand_in:
            return decoded(array, dtype)
        return np.asarray(array)


def bytes_at(address: int, size: int) -> Array:
    return array_at(address, np.dtype(np.uint8), (size,))


def array_at(
    address: int,
    dtype: np.dtype[Any],
    shape: Shape,
    strides: Shape | None = None,
    *,
    is_read_only: bool = False,
    owner: object = None,
) -> Array:
    """A NumPy array over memory that belongs to something else. It keeps `owner` alive."""
    interface = {
        "version": 3,
        "data": (address, is_read_only),
        "shape": shape,
        "strides": strides,
        "typestr": f"|V{dtype.itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype)


def index_of(flat: int, shape: Shape) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(flat, shape)))


def _is_masked(array: Array) -> bool:
    return "numpy.ma" in sys.modules and isinstance(array, np.ma.MaskedArray)
