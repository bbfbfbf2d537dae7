"""CuPy arrays, with the same operator interface as NumPy's."""

from __future__ import annotations

import cupy

from mobula_ops._dtypes import from_numpy, numpy_storage, unsupported_dtype
from mobula_ops._memory.protocol import Array, Description, Device, Shape
from mobula_ops._operators.record import Arrays, Parameters, Record
from mobula_ops.glue import numpy_adapter


class CupyAdapter(numpy_adapter.NumpyAdapter):
    name = "CuPy"
    module = cupy
    array_type = cupy.ndarray

    def describe(self, array: Array) -> Description:
        dtype = from_numpy(array.dtype)
        if dtype is None:
            raise unsupported_dtype(array.dtype)
        return Description(dtype, array.shape, Device("cuda", array.device.id))

    def address(self, array: Array, writes: bool) -> int:
        return int(array.data.ptr)

    def strides(self, array: Array) -> Shape | None:
        is_aligned = array.data.ptr % array.dtype.itemsize == 0
        return None if array.flags.c_contiguous and is_aligned else tuple(array.strides)

    def copy(self, array: Array) -> Array:
        with array.device:
            return array.copy(order="C")

    def assign(self, target: Array, value: Array) -> None:
        with target.device:
            if not isinstance(value, cupy.ndarray) and value.size == 1:
                target.fill(value.astype(target.dtype).item())  # An upload would synchronise.
                return
            source = cupy.asarray(value)
            surplus = max(source.ndim - target.ndim, 0)
            cupy.copyto(target, source.reshape(source.shape[surplus:]), casting="unsafe")

    def empty(self, description: Description) -> Array:
        with _device(description.device):
            return cupy.empty(description.shape, numpy_storage(description.dtype))

    def zeros(self, description: Description) -> Array:
        with _device(description.device):
            return cupy.zeros(description.shape, numpy_storage(description.dtype))

    def matmul(self, a: Array, b: Array) -> Array:
        with a.device:
            return cupy.matmul(a, b)

    def to_numpy(self, array: Array) -> Array:
        return numpy_adapter.ADAPTER.to_numpy(array.get())

    def owns_memory(self, array: Array, is_buffer: bool) -> bool:
        # A returned array may wrap another framework's memory and still have no base.
        return is_buffer

    def apply(self, record: Record, inputs: Arrays, parameters: Parameters) -> Arrays:
        with next((x.device for x in inputs if isinstance(x, cupy.ndarray)), cupy.cuda.Device()):
            return super().apply(record, inputs, parameters)

    def drawn_seed(self, beside: Array | None) -> Array:
        with cupy.cuda.Device() if beside is None else beside.device:
            return cupy.random.randint(-(2**31), 2**31, 2, dtype=cupy.int32)

    def devices(self) -> list[Device]:
        return [Device("cuda", 0)] if cupy.cuda.is_available() else []

    def stream(self, device: Device) -> int:
        with _device(device):
            return int(cupy.cuda.get_current_stream().ptr)

    def is_capturing(self, device: Device) -> bool:
        with _device(device):
            return bool(cupy.cuda.get_current_stream().is_capturing())


def _device(device: Device) -> Array:
    """An operator with no arrays is planned for the CPU, which here means the current GPU."""
    return cupy.cuda.Device(device.number if device.kind == "cuda" else None)


ADAPTER = CupyAdapter()
