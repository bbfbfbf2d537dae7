"""MXNet's arrays, `mx.nd` and `mx.np`. An operator always sees them as `mx.nd`."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.base import _LIB, check_call

from mobula_ops._debug.memory import byte_count
from mobula_ops._dtypes import DTYPES
from mobula_ops._errors import ArgumentTypeError, ArgumentValueError
from mobula_ops._operators.call import Call
from mobula_ops._operators.definition import Definition
from mobula_ops._operators.parameters import Parameters
from mobula_ops.glue import mxnet_autograd, mxnet_memory
from mobula_ops.glue.numpy_adapter import ADAPTER as NUMPY
from mobula_ops.glue.protocol import CPU, Adapter, Array, Description, Device, Seed, Shape

_MISSING_DTYPES = {DTYPES[name] for name in ("int16", "uint16", "uint32", "uint64")}


class MxnetAdapter(Adapter):
    name = "MXNet"
    module = mx.nd
    array_type = mx.nd.NDArray
    has_private_streams = True
    has_strides = False

    def describe(self, array: Array) -> Description:
        if description := mxnet_memory.describe(array):
            return description
        if array.stype != "default":
            raise ArgumentTypeError(f"is a {array.stype} array. Use tostype('default') first.")
        raise ArgumentValueError("has no data: MXNet does not know its shape.")

    def address(self, array: Array, writes: bool) -> int:
        if writes and not array.writable:
            raise ArgumentValueError("is read-only, but the kernel may write to it.")
        if type(array) is not mxnet_memory.Unseen:
            wait = _LIB.MXNDArrayWaitToWrite if writes else _LIB.MXNDArrayWaitToRead
            check_call(wait(array.handle))
        return mxnet_memory.data(array)

    def strides(self, array: Array) -> Shape | None:
        return None

    def copy(self, array: Array, known: Description | None = None) -> Array:
        description = known or self.describe(array)
        result, size = self.empty(description), byte_count(description)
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
        # Through NumPy: MXNet's own assignment fails on scalars, empty arrays and booleans.
        source = value if isinstance(value, np.ndarray) else self._on_host(value, writes=False)
        destination = self._on_host(target, writes=True)
        NUMPY.assign(destination, source)
        if destination.flags.owndata and destination.size:
            target._sync_copyfrom(destination)

    def empty(self, description: Description) -> Array:
        dtype, shape, device = description
        if dtype in _MISSING_DTYPES:
            raise ArgumentTypeError(f"MXNet has no arrays of {dtype}.")
        if shape and 0 < math.prod(shape) < 2**31:
            return mxnet_memory.allocate(description)
        context = mx.cpu() if device == CPU else mx.gpu(device.number)
        with mxnet_autograd.numpy_shapes(not shape or 0 in shape):
            return mx.nd.empty(shape, context, dtype.numpy)

    def zeros(self, description: Description) -> Array:
        result = self.empty(description)
        self.assign(result, np.zeros((), description.dtype.numpy))
        return result

    def matmul(self, a: Array, b: Array) -> Array:
        with mxnet_autograd.numpy_shapes(True):
            return mx.np.matmul(a.as_np_ndarray(), b.as_np_ndarray()).as_nd_ndarray()

    def to_numpy(self, array: Array) -> Array:
        return NUMPY.to_numpy(array.asnumpy())

    def owns_memory(self, array: Array, is_buffer: bool) -> bool:
        # MXNet does not say who shares memory. But a recorded output is copied on its way to the
        # caller, and so is a gradient.
        return is_buffer

    def apply(
        self, definition: Definition, inputs: Sequence[Array | None], parameters: Parameters
    ) -> Sequence[Array]:
        call = Call(definition, self, take_name(definition, parameters)[1])
        call.prepare(inputs)
        classic = [None if x is None else x.as_nd_ndarray() for x in inputs]
        return mxnet_autograd.record(self, call, classic)

    def differentiate(
        self,
        definition: Definition,
        inputs: Sequence[Any],
        parameters: Parameters,
        wanted: Sequence[bool],
        seed: Seed,
        passes: int,
    ) -> tuple[Sequence[Array], Sequence[Array | None]]:
        call = Call(definition, self, parameters)
        with mxnet_autograd.numpy_shapes(True):
            call.prepare(inputs)
        with mxnet_autograd.numpy_shapes(mxnet_autograd.needs_numpy_shapes(call)):
            for x in itertools.compress(inputs, wanted):
                x.attach_grad("write" if passes == 1 else "add")
            with mx.autograd.record():
                outputs = self.apply(definition, inputs, parameters)
            floats, gradients = self.seeds(outputs, seed)
            if not (floats and any(wanted)):
                return outputs, []
            for _ in range(passes):
                mx.autograd.backward(floats, gradients, retain_graph=True)
            return outputs, [x.grad if w else None for x, w in zip(inputs, wanted, strict=True)]

    def devices(self) -> list[Device]:
        with contextlib.suppress(mx.MXNetError):
            return [CPU, *[Device("cuda", 0)][: mx.context.num_gpus()]]
        return [CPU]

    def styled(self, array: Array, array_type: type) -> Array:
        return (
            array.as_np_ndarray()
            if issubclass(array_type, mx.np.ndarray)
            else mxnet_memory.ordinary(array)
        )

    def _on_host(self, array: Array, writes: bool) -> Array:
        """A view that must not outlive the array, or a copy if that is on a GPU."""
        dtype, shape, device = self.describe(array)
        if 0 in shape:
            return np.empty(shape, dtype.numpy)
        if device != CPU:
            return array.asnumpy()
        data = (self.address(array, writes), False)
        interface = {
            "version": 3,
            "data": data,
            "shape": shape,
            "typestr": f"|V{dtype.numpy.itemsize}",
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype.numpy)


def take_name(definition: Definition, parameters: Parameters) -> tuple[str | None, Parameters]:
    """Like MXNet's own operators, ours take `name=`, so one hybrid_forward serves both modes."""
    if "name" not in parameters.kwargs or "name" in definition.parameter_names():
        return None, parameters
    others = dict(parameters.kwargs)
    return others.pop("name"), Parameters(parameters.args, others)


ADAPTER = MxnetAdapter()
