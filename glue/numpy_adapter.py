"""NumPy arrays. NumPy has no autograd: its gradients come from `mobula.vjp` and instances."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from mobula_ops._dtypes import BFLOAT16, bfloat16, from_numpy, numpy_storage
from mobula_ops._errors import ArgumentTypeError, ArgumentValueError
from mobula_ops.glue.protocol import (
    CPU,
    Adapter,
    Array,
    Description,
    Seed,
    Shape,
    described,
    unsupported_dtype,
)

if TYPE_CHECKING:
    from mobula_ops._operators.definition import Definition
    from mobula_ops._operators.parameters import Parameters


class NumpyAdapter(Adapter):
    name = "NumPy"
    module: ModuleType = np
    array_type: type[Any] = np.ndarray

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
        is_aligned = flags.aligned and not (array.dtype.names and array.ctypes.data % 2)
        return None if flags.c_contiguous and is_aligned else tuple(array.strides)

    def copy(self, array: Array) -> Array:
        return np.array(array, order="C")

    def assign(self, target: Array, value: Array) -> None:
        if target.dtype != value.dtype and bfloat16 in (target.dtype, value.dtype):
            value = self.to_numpy(value)
            if target.dtype == bfloat16:
                value = round_to_bfloat16(value)
        target[...] = value

    def empty(self, description: Description) -> Array:
        return np.empty(description.shape, numpy_storage(description.dtype))

    def zeros(self, description: Description) -> Array:
        return np.zeros(description.shape, numpy_storage(description.dtype))

    def matmul(self, a: Array, b: Array) -> Array:
        product = np.matmul(self.to_numpy(a), self.to_numpy(b))
        if from_numpy(a.dtype) is BFLOAT16:
            return round_to_bfloat16(product).view(a.dtype)
        return np.asarray(product)

    def to_numpy(self, array: Array) -> Array:
        if from_numpy(array.dtype) is BFLOAT16:
            return np.asarray(array.view(np.uint16).astype(np.uint32) << np.uint32(16)).view("f4")
        return np.asarray(array)

    def owns_memory(self, array: Array, is_buffer: bool) -> bool:
        # A view holds a reference to its base, which the core's count of references sees.
        return type(array) is np.ndarray and array.flags.owndata and array.flags.writeable

    def apply(
        self, definition: Definition, inputs: Sequence[Array | None], parameters: Parameters
    ) -> Sequence[Array]:
        call = definition.call(self, parameters)
        call.prepare(inputs)
        return call.forward(inputs)[: call.visible]

    def differentiate(
        self,
        definition: Definition,
        inputs: Sequence[Array | None],
        parameters: Parameters,
        wanted: Sequence[bool],
        seed: Seed,
        passes: int,
    ) -> tuple[Sequence[Array], Sequence[Array | None]]:
        from mobula_ops._operators.numpy_gradients import differentiate

        return differentiate(definition.call(self, parameters), inputs, wanted, seed, passes)


def round_to_bfloat16(values: Array) -> Array:
    """To nearest even, in the stand-in dtype."""
    single = np.array(values, np.float32, ndmin=1)
    bits = single.view(np.uint32)
    rounded = np.where(np.isnan(single), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
    return rounded.astype(np.uint16).view(bfloat16).reshape(np.shape(values))


def _is_masked(array: Array) -> bool:
    return "numpy.ma" in sys.modules and isinstance(array, np.ma.MaskedArray)


ADAPTER = NumpyAdapter()
