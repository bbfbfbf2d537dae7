"""How kernels read MXNet's arrays, and how a running operator makes new ones."""

from __future__ import annotations

import contextlib
import ctypes
import math
from collections.abc import Iterable

import mxnet as mx
import numpy as np
from mxnet.base import _LIB, check_call

from mobula_ops._dtypes import DTYPES
from mobula_ops._errors import ArgumentTypeError, ArgumentValueError
from mobula_ops._memory.numpy_memory import array_at
from mobula_ops._memory.protocol import CPU, Array, Description, Shape
from mobula_ops._operators.arrays import ArrayAdapter
from mobula_ops._operators.record import Arrays
from mobula_ops.glue.mxnet import history, memory
from mobula_ops.glue.mxnet.mobulaop import ListLikeShape
from mobula_ops.glue.numpy_adapter import ADAPTER as NUMPY

_INTEGERS_AND_FLOATS = ("int8", "uint8", "int32", "int64", "float16", "float32", "float64")
_DTYPES = {DTYPES[name] for name in ("bool", "bfloat16", *_INTEGERS_AND_FLOATS)}


class NDArrayAdapter(ArrayAdapter):
    name = "MXNet"
    module = mx.nd
    array_type = mx.nd.NDArray
    has_private_streams = True
    shape_type = ListLikeShape

    def describe(self, array: Array) -> Description:
        if description := memory.describe(array):
            return description
        if array.stype != "default":
            raise ArgumentTypeError(f"is a {array.stype} array. Use tostype('default') first.")
        raise ArgumentValueError("has no data: MXNet does not know its shape.")

    def address(self, array: Array, writes: bool) -> int:
        if writes and not array.writable:
            raise ArgumentValueError("is read-only, but the kernel may write to it.")
        if type(array) is not memory.FreshArray:
            wait = _LIB.MXNDArrayWaitToWrite if writes else _LIB.MXNDArrayWaitToRead
            check_call(wait(array.handle))
        return memory.data(array)

    def strides(self, array: Array) -> Shape | None:
        return None

    def copy(self, array: Array, known: Description | None = None) -> Array:
        description = known or self.describe(array)
        result, size = self.empty(description), description.byte_count
        if description.device != CPU:
            self.assign(result, array)
        elif size:
            ctypes.memmove(
                self.address(result, writes=True), self.address(array, writes=False), size
            )
        return result

    def assign(self, target: Array, value: Array) -> None:
        if target.ctx.device_type == "gpu" and target.size and target.shape:
            with mx.autograd.pause():
                if isinstance(value, np.ndarray) and value.size == 1:
                    target[:] = value.item()
                    return
                if isinstance(value, mx.nd.NDArray) and value.shape == target.shape:
                    # The source may be lent only until a callback returns.
                    value.as_nd_ndarray().copyto(target.as_nd_ndarray().detach()).wait_to_read()
                    return
        # NumPy does this, since MXNet's assignment fails on scalars, empty arrays and booleans.
        source = value if isinstance(value, np.ndarray) else self._on_host(value, writes=False)
        destination = self._on_host(target, writes=True)
        NUMPY.assign(destination, source)
        if destination.flags.owndata and destination.size:
            target._sync_copyfrom(destination)

    def empty(self, description: Description) -> Array:
        dtype, shape, device = description
        if dtype not in _DTYPES:
            raise ArgumentTypeError(f"MXNet has no arrays of {dtype}.")
        if shape and 0 < math.prod(shape) < 2**31:
            return memory.allocate(description)
        context = mx.cpu() if device == CPU else mx.gpu(device.number)
        with numpy_shapes(not shape or 0 in shape):
            return mx.nd.empty(shape, context, dtype.numpy)

    def zeros(self, description: Description) -> Array:
        if description.device != CPU:
            return super().zeros(description)
        array = self.empty(description)
        if size := description.byte_count:
            ctypes.memset(self.address(array, writes=True), 0, size)
        return array

    def matmul(self, a: Array, b: Array) -> Array:
        with numpy_shapes(True):
            return mx.np.matmul(a.as_np_ndarray(), b.as_np_ndarray()).as_nd_ndarray()

    def to_numpy(self, array: Array) -> Array:
        return NUMPY.to_numpy(array.asnumpy())

    def tracking(self, array: Array) -> str | None:
        is_tracked = mx.autograd.is_recording() and history.leads_to_gradient(array)
        return "requires a gradient" if is_tracked else None

    def weights_of(self, value: object) -> Arrays:
        if isinstance(value, mx.gluon.Block):
            return [x for p in value.collect_params().values() for x in self.weights_of(p)]
        is_learnt = isinstance(value, mx.gluon.Parameter) and value.grad_req != "null"
        return value.list_data() if is_learnt else ()  # type: ignore[attr-defined]

    def owns_memory(self, array: Array, is_buffer: bool) -> bool:
        # MXNet does not say who shares memory. But a recorded output is copied on its way to the
        # caller, and so is a gradient.
        return is_buffer

    def as_subclass(self, array: Array, cls: type) -> Array:
        view = array.detach()
        view.__class__ = cls
        return view

    def as_type(self, arrays: Arrays, array_type: type) -> Arrays:
        if issubclass(array_type, mx.np.ndarray):
            return [array.as_np_ndarray() for array in arrays]
        return [*map(memory.ordinary, arrays)]

    def _on_host(self, array: Array, writes: bool) -> Array:
        """A NumPy view that must not outlive the array, or a copy if the array is on a GPU."""
        dtype, shape, device = self.describe(array)
        if 0 in shape:
            return np.empty(shape, dtype.numpy)
        if device != CPU:
            return array.asnumpy()
        return array_at(self.address(array, writes), dtype.numpy, shape)


def numpy_shapes(is_needed: bool) -> contextlib.AbstractContextManager[object]:
    """Outside its NumPy mode, MXNet reads a length of 0, and a shape of (), as "unknown"."""
    return mx.np_shape(True) if is_needed and not mx.is_np_shape() else contextlib.nullcontext()


def numpy_shapes_for(
    arrays: Iterable[Description | None],
) -> contextlib.AbstractContextManager[object]:
    return numpy_shapes(any(not x.shape or 0 in x.shape for x in arrays if x))


ARRAYS = NDArrayAdapter()
