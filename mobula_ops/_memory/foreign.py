"""Arrays that no adapter knows, which kernels take through DLPack or the buffer protocol."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from .._dtypes import DTYPES, numpy_storage, unsupported_dtype
from .._errors import ArgumentTypeError, ArgumentValueError, MobulaError
from .numpy_memory import NumpyMemory, array_at
from .protocol import Array, Description, Device, Shape
from .registry import ADAPTERS

# The codes that DLPack uses for dtypes, kinds of device, flags and default streams.
_DTYPES = {(x.codes.dlpack, 8 * x.numpy.itemsize): x for x in DTYPES.values()}
_HOST, _GPU = (1, 3, 11), (2, 10, 13)
_READ_ONLY_OR_COPIED = 3
_DEFAULT_STREAM = {2: 1, 10: 0, 13: 1}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        *((name, ctypes.c_int32) for name in ("device_type", "device", "rank")),
        *((name, ctypes.c_uint8) for name in ("code", "bits")),
        ("lanes", ctypes.c_uint16),
        *((name, ctypes.POINTER(ctypes.c_int64)) for name in ("shape", "strides")),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint32) for name in ("major", "minor")),
        ("owner", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def capsule_pointer(capsule: object, name: bytes) -> int | None:
    """The pointer in a capsule of this name, or None for any other object."""
    read = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    try:
        return int(read(capsule, name))
    except ValueError:
        return None


def borrowed(value: Any) -> Array | None:
    """A view that some adapter serves, or None if the value is not an array."""
    # These offer one protocol or both, but a kernel's loop would run past their single value.
    if isinstance(value, np.generic | ctypes._SimpleCData | ctypes._Pointer):
        return None
    if hasattr(value, "__dlpack__") and not isinstance(value, type):
        try:
            return _from_dlpack(value)
        except MobulaError:
            raise
        except (BufferError, RuntimeError, TypeError) as error:
            if (view := _from_buffer(value)) is not None:
                return view
            raise ArgumentValueError(f"cannot be exported through DLPack: {error}") from None
    return _from_buffer(value)


def _from_buffer(value: Any) -> Array | None:
    try:
        return np.asarray(memoryview(value))
    except TypeError:
        return None
    except (ValueError, BufferError, NotImplementedError) as error:
        raise ArgumentTypeError(f"is a buffer that cannot be read as an array: {error}") from None


def _from_dlpack(value: Any) -> Array:
    place = value.__dlpack_device__()[0] if hasattr(value, "__dlpack_device__") else _HOST[0]
    options = {"stream": _DEFAULT_STREAM[place]} if place in _GPU else {}
    try:
        capsule = value.__dlpack__(max_version=(1, 0), **options)
    except TypeError:
        capsule = value.__dlpack__(**options)
    # The capsule is left unclaimed, so it frees the export once the array made here is gone.
    if (address := capsule_pointer(capsule, b"dltensor_versioned")) is not None:
        header = _Versioned.from_address(address)
        if header.major != 1:
            raise BufferError(f"it gives version {header.major}")
        tensor, is_read_only = header.tensor, bool(header.flags & _READ_ONLY_OR_COPIED)
    elif (address := capsule_pointer(capsule, b"dltensor")) is not None:
        tensor, is_read_only = _Tensor.from_address(address), False
    else:
        raise BufferError("it gives no unused capsule")

    dtype = _DTYPES.get((tensor.code, tensor.bits)) if tensor.lanes == 1 else None
    if dtype is None:
        raise unsupported_dtype(f"with DLPack's code {tensor.code} and {tensor.bits} bits")
    storage, shape = numpy_storage(dtype), tuple(tensor.shape[: tensor.rank])
    steps = tensor.strides[: tensor.rank] if tensor.strides else None
    if 0 in shape and tensor.device_type in _HOST:
        return np.empty(shape, storage)
    if tensor.device_type not in (*_HOST, *_GPU) or not (tensor.data or 0 in shape):
        raise BufferError(f"its memory, of device type {tensor.device_type}, cannot be reached")
    start = tensor.data + tensor.byte_offset or 1
    strides = tuple(step * storage.itemsize for step in steps) if steps else None
    array = array_at(start, storage, shape, strides, is_read_only=is_read_only, owner=capsule)
    return array if tensor.device_type in _HOST else _OnGpu(array, Device("cuda", tensor.device))


class _OnGpu:
    """An array on a GPU. `addresses` is a NumPy array at the same place, and must never be read."""

    def __init__(self, addresses: Array, device: Device) -> None:
        self.addresses, self.device = addresses, device


class _GpuAdapter(NumpyMemory):
    name = "DLPack"
    has_private_streams = True

    def describe(self, array: Array) -> Description:
        return super().describe(array.addresses)._replace(device=array.device)

    def address(self, array: Array, writes: bool) -> int:
        if super().strides(array.addresses) is not None:
            raise ArgumentValueError("is on a GPU and not contiguous. Make it contiguous first.")
        return super().address(array.addresses, writes)

    def strides(self, array: Array) -> Shape | None:
        return None


ADAPTERS[_OnGpu] = _GpuAdapter()
