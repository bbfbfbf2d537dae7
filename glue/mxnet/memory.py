"""MXNet's C interface for an array's layout and memory. Its Python one takes four times as long."""

from __future__ import annotations

import ctypes
from ctypes import byref, c_int, c_void_p
from types import MemberDescriptorType

import mxnet as mx
import numpy as np
from mxnet.base import _LIB, check_call
from mxnet.ndarray.ndarray import _DTYPE_MX_TO_NP, _int64_enabled

from mobula_ops._dtypes import from_numpy
from mobula_ops._memory.protocol import CPU, Array, Description, Device, described

_DTYPES = {code: kind and from_numpy(np.dtype(kind)) for code, kind in _DTYPE_MX_TO_NP.items()}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_CPU, _GPU = 1, 2
_LENGTH = ctypes.c_int64 if _int64_enabled() else c_int
_LENGTHS = ctypes.POINTER(_LENGTH)
_get_shape = _LIB.MXNDArrayGetShapeEx64 if _int64_enabled() else _LIB.MXNDArrayGetShapeEx
_create = _LIB.MXNDArrayCreateEx64 if _int64_enabled() else _LIB.MXNDArrayCreateEx

_HANDLE = mx.nd.NDArray.handle


class FreshArray(mx.nd.NDArray):  # type: ignore[misc]
    """A new array that MXNet has not used yet, so that a kernel need not wait for it.

    Such a wait goes through another thread, and takes longer than all the rest of a call. Every
    MXNet function reads `handle`, and that turns this back into an ordinary array.
    """

    __slots__ = ()

    @property
    def handle(self) -> c_void_p:
        return ordinary(self).handle  # type: ignore[no-any-return]

    @handle.setter
    def handle(self, value: c_void_p) -> None:
        ordinary(self).handle = value


# With MXNet's Cython classes, C code would reach the handle unnoticed.
_NEW = FreshArray if isinstance(_HANDLE, MemberDescriptorType) else mx.nd.NDArray


def ordinary(array: Array) -> Array:
    if type(array) is FreshArray:
        array.__class__ = mx.nd.NDArray
    return array


def _handle(array: Array) -> c_void_p:
    return _HANDLE.__get__(array) if type(array) is FreshArray else array.handle  # type: ignore[no-any-return]


def describe(array: Array) -> Description | None:
    """Gives None for an array that is sparse, or whose shape or dtype is not known."""
    handle, code, number, lengths = _handle(array), c_int(), c_int(), _LENGTHS()
    first, second = byref(code), byref(number)
    if _LIB.MXNDArrayGetStorageType(handle, first) or code.value != 0:
        return None
    if _LIB.MXNDArrayGetDType(handle, first) or not (dtype := _DTYPES.get(code.value)):
        return None
    if _get_shape(handle, first, byref(lengths)) or code.value < 0:
        return None
    shape = (*lengths[: code.value],)
    if -1 in shape or _LIB.MXNDArrayGetContext(handle, first, second):
        return None
    return described((dtype, shape, Device("cuda", number.value) if code.value == _GPU else CPU))


def allocate(description: Description) -> Array:
    """MXNet must have the dtype, and there must be fewer than 2**31 elements."""
    dtype, shape, device = description
    handle, kind = c_void_p(), _CPU if device == CPU else _GPU
    lengths = (_LENGTH * len(shape))(*shape)
    check_call(_create(lengths, len(shape), kind, device.number, 0, _CODES[dtype], byref(handle)))
    array = mx.nd.NDArray(handle)
    array.__class__ = _NEW
    return array


def data(array: Array) -> int:
    """Gives the address without waiting. This also turns an MKL-DNN layout into the plain one."""
    address = c_void_p()
    check_call(_LIB.MXNDArrayGetData(_handle(array), byref(address)))
    return address.value or 0
