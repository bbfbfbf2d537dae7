"""PyTorch tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

from mobula_ops._dtypes import DTYPES
from mobula_ops._errors import ArgumentTypeError, ArgumentValueError
from mobula_ops.glue import numpy_adapter, torch_autograd
from mobula_ops.glue.protocol import (
    CPU,
    Adapter,
    Array,
    Description,
    Device,
    Shape,
    unsupported_dtype,
)

if TYPE_CHECKING:
    from mobula_ops._operators.call import Call

_TORCH_DTYPES = {dtype: getattr(torch, name) for name, dtype in DTYPES.items()}
_OUR_DTYPES = {theirs: ours for ours, theirs in _TORCH_DTYPES.items()}
_PLAIN_CLASSES = (torch.Tensor, torch.nn.Parameter)


class TorchAdapter(Adapter):
    name = "PyTorch"
    module = torch
    array_type = torch.Tensor

    def describe(self, array: Array) -> Description:
        if array.layout is not torch.strided or array.is_nested:
            kind = "nested" if array.is_nested else str(array.layout).removeprefix("torch.")
            raise ArgumentTypeError(f"is a {kind} tensor. Make it dense first, as with to_dense().")
        if type(array) not in _PLAIN_CLASSES and _is_wrapper(array):
            raise ArgumentTypeError(
                f"is a {type(array).__name__}, which has no memory of its own for a kernel to use."
            )
        dtype = _OUR_DTYPES.get(array.dtype)
        if dtype is None:
            raise unsupported_dtype(array.dtype)
        if array.is_cpu:
            return Description(dtype, tuple(array.shape), CPU)
        if array.is_meta:
            raise ArgumentValueError("is a meta tensor, which has no data.")
        return Description(dtype, tuple(array.shape), Device(array.device.type, array.device.index))

    def address(self, array: Array, writes: bool) -> int:
        try:
            address = int(array.data_ptr())
            # resize_ can shrink a storage under its tensor, as FSDP does to free parameters.
            needed = array.storage_offset() * array.element_size() + _span(array)
            has_memory = address != 0 and needed <= array.untyped_storage().nbytes()
        except RuntimeError:  # A tensor that torch.func has wrapped.
            address, has_memory = 0, False
        if not has_memory and array.numel():
            raise ArgumentValueError(
                "has no memory behind it: its storage was freed, or torch.func or a tracer made it."
            )
        if torch._C._is_tracing():
            raise ArgumentValueError("is being traced, but torch.jit.trace cannot see a kernel.")
        return address

    def strides(self, array: Array) -> Shape | None:
        size = array.element_size()
        # A negated view holds the values before negation.
        if array.is_contiguous() and not array.is_neg() and _is_aligned(array, size):
            return None
        return tuple(stride * size for stride in array.stride())

    def copy(self, array: Array) -> Array:
        return array.detach().clone(memory_format=torch.contiguous_format)

    def assign(self, target: Array, value: Array) -> None:
        if isinstance(value, np.ndarray):
            value = torch.from_numpy(np.array(numpy_adapter.ADAPTER.to_numpy(value), order="C"))
        if value.dim() > target.dim():
            value = value.reshape(value.shape[value.dim() - target.dim() :])
        if target.is_inference():
            with torch.inference_mode():
                target.copy_(value)
        else:
            target.detach().copy_(value.detach())

    def empty(self, description: Description) -> Array:
        dtype, shape, device = description
        return torch.empty(shape, dtype=_TORCH_DTYPES[dtype], device=str(device))

    def zeros(self, description: Description) -> Array:
        return self.empty(description).zero_()

    def matmul(self, a: Array, b: Array) -> Array:
        return torch.matmul(a, b)

    def to_numpy(self, array: Array) -> Array:
        return (array.float() if array.dtype is torch.bfloat16 else array).numpy(force=True)

    def owns_memory(self, array: Array, is_buffer: bool) -> bool:
        if type(array) is not torch.Tensor or array.requires_grad or array._base is not None:
            return False
        # A storage that cannot be resized is borrowed, as from NumPy.
        return bool(_users(array) == _SOLE_USER and array.untyped_storage().resizable())

    def run(self, call: Call, inputs: Sequence[Array | None]) -> Sequence[Array]:
        return torch_autograd.record(call, inputs)

    def mark_written(self, array: Array) -> None:
        torch.autograd.graph.increment_version(array)

    def stream(self, device: Device) -> int:
        return torch.cuda.current_stream(device.number).cuda_stream if device.kind == "cuda" else 0

    def thread_count(self) -> int | None:
        return int(torch.get_num_threads())


def _is_wrapper(tensor: Array) -> bool:
    """Fake, distributed and masked tensors, and parameters that are not initialised yet."""
    return bool(
        type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        or torch.nn.parameter.is_lazy(tensor)
    )


def _span(tensor: Array) -> int:
    """The bytes from the first element to the end of the last."""
    if tensor.is_contiguous():
        return int(tensor.nbytes)
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return int((1 + sum((length - 1) * stride for length, stride in steps)) * tensor.element_size())


def _is_aligned(tensor: Array, size: int) -> bool:
    try:
        return bool(tensor.data_ptr() % size == 0)
    except RuntimeError:  # `address` explains.
        return True


def _users(tensor: Array) -> tuple[int, int]:
    return tensor._use_count(), torch._C._storage_Use_Count(tensor.untyped_storage()._cdata)


# A tensor on the CPU, and one alone.
_SOLE_USER = _users(torch.empty(1, device="cpu"))

ADAPTER = TorchAdapter()
