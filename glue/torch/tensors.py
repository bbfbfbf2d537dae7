"""How kernels read PyTorch tensors, and how a running operator makes new ones."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import mmap
import sys
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch

from mobula_ops._dtypes import DTYPES, unsupported_dtype
from mobula_ops._errors import ArgumentTypeError, ArgumentValueError
from mobula_ops._kernels import launcher
from mobula_ops._kernels.remembered import Memo, remembered
from mobula_ops._memory.protocol import CPU, Array, Description, Device, Shape, described
from mobula_ops._operators.arrays import ArrayAdapter
from mobula_ops.glue.numpy_adapter import ADAPTER as NUMPY
from mobula_ops.glue.torch import internals, products

TORCH_DTYPES = {name: getattr(torch, name) for name in DTYPES}
PLAIN_CLASSES = (torch.Tensor, torch.nn.Parameter)
_OUR_DTYPES = {theirs: DTYPES[name] for name, theirs in TORCH_DTYPES.items()}
_STRIDED, _CPU = torch.strided, torch.device("cpu")
_LARGE_BYTES = 4 << 20
_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)

# A guard is called for each tensor that a kernel is about to get, and is told whether the kernel
# may write to it.
Guard = Callable[[Array, bool], None]
guard: ContextVar[Guard | None] = ContextVar("guard", default=None)


@contextlib.contextmanager
def guarded_by(function: Guard | None) -> Iterator[None]:
    token = guard.set(function)
    try:
        yield
    finally:
        guard.reset(token)


class TensorAdapter(ArrayAdapter):
    name = "PyTorch"
    module = torch
    array_type = torch.Tensor
    size = staticmethod(torch.Tensor.numel)
    shares_arrays_with_autograd = counts_writes = True

    @staticmethod
    def key_of(tensors: Sequence[Any]) -> bytes | None:
        """Tells contiguous tensors by device, dtypes and shapes, unless a mode or autocast is on.

        The key also stands for the settings by which kernels are built. Only the native launcher
        can tell, so this gives None until `_connect` replaces it.
        """
        return None

    def described_by(self, key: bytes, tensors: Sequence[Array]) -> tuple[Description, ...]:
        """A quick way to describe the tensors that have this key."""
        memo = remembered(Memo, key)
        if memo.value is None:
            memo.value = tuple(map(description_of, tensors))
        return memo.value  # type: ignore[no-any-return]

    def describe(self, array: Array) -> Description:
        if type(array) in PLAIN_CLASSES:
            is_usual = array.is_cpu and array.layout is _STRIDED and not array.is_nested
            if is_usual and (dtype := _OUR_DTYPES.get(array.dtype)):
                return described((dtype, (*array.shape,), CPU))
        elif not torch.is_tensor(array) or is_wrapper(array) or torch.nn.parameter.is_lazy(array):
            raise ArgumentTypeError(
                f"is a {type(array).__name__}, which has no memory of its own for a kernel to use."
            )
        if array.is_meta:
            raise ArgumentValueError("is a meta tensor, which has no data.")
        return description_of(array)

    def address(self, array: Array, writes: bool) -> int:
        if check := guard.get():
            check(array, writes)
        try:
            address = int(array.data_ptr())
            # resize_ can shrink a storage under its tensor, as FSDP does to free parameters.
            offset = array.storage_offset() * array.element_size()
            has_memory = address != 0 and offset + _span(array) <= array.untyped_storage().nbytes()
            # A tracer's storage may have a size but no address, and a slice then has its offset.
            has_memory &= address != offset
        except RuntimeError:  # This is a tensor that torch.func has wrapped.
            address, has_memory = 0, False
        if not has_memory and array.numel():
            raise ArgumentValueError(
                "has no memory behind it: its storage was freed, or torch.func or a tracer made it."
            )
        if internals.is_jit_tracing():
            raise ArgumentValueError("is being traced, but torch.jit.trace cannot see a kernel.")
        if writes and is_making_fx():
            raise ArgumentValueError(
                "is being traced, but make_fx cannot see a kernel write to it."
            )
        return address

    def strides(self, array: Array) -> Shape | None:
        size = array.itemsize
        # The memory of a negated or conjugated view holds the values from before that.
        is_lazy = array.is_neg() or array.is_conj()
        if array.is_contiguous() and not is_lazy and _is_aligned(array, size):
            return None
        return tuple(stride * size for stride in array.stride())

    def contiguous(self, array: Array) -> Array:
        if self.key_of((array,)):
            return array
        # Autograd also delivers a collective's result, sparse gradients, and zeros without memory.
        if self.has_memory and is_wrapper(array):
            array = array.clone()
        if array.layout is not _STRIDED:
            return array.to_dense().contiguous()
        if internals.is_zero_tensor(array):
            return self.zeros(description_of(array))
        return super().contiguous(array)

    def copy(self, array: Array) -> Array:
        return array.detach().clone(memory_format=torch.contiguous_format)

    def assign(self, target: Array, value: Array) -> None:
        value = source_for(target, value)
        with torch.inference_mode() if target.is_inference() else contextlib.nullcontext():
            if value.is_cpu and not target.is_cpu and value.numel() == 1:
                target.detach().fill_(value.to(target.dtype).item())  # A copy would synchronise.
            else:
                target.detach().copy_(value.detach())

    def empty(self, description: Description) -> Array:
        dtype, shape, device = description
        if device != CPU:
            return torch.empty(shape, dtype=TORCH_DTYPES[dtype.name], device=_torch_device(device))
        array = torch.empty(size=shape, dtype=TORCH_DTYPES[dtype.name], device=_CPU)
        if self.has_memory and type(array) is torch.Tensor and array.nbytes >= _LARGE_BYTES:
            _prefer_huge_pages(array)
        return array

    def buffer(self, description: Description) -> Array:
        layout = self.has_memory and _cpu_layout(description)
        if not layout or (internals.count_dispatch_modes() and is_making_fx()):
            return self.empty(description)
        shape, strides, dtype, is_large = layout
        array = internals.empty_on_cpu(shape, strides, dtype)
        if is_large:
            _prefer_huge_pages(array)
        return array

    def allocator(self, description: Description, is_zeroed: bool) -> Callable[[], Array]:
        layout = self.has_memory and _cpu_layout(description)
        if not layout:
            return super().allocator(description, is_zeroed)
        shape, strides, dtype, is_large = layout
        size = description.byte_count
        empty = functools.partial(internals.empty_on_cpu, shape, strides, dtype)

        def allocate() -> Array:
            array = empty()
            if is_large:
                _prefer_huge_pages(array)
            # `zero_` uses all threads. But a mode such as selective checkpointing might skip it.
            if is_zeroed and is_large and not internals.count_dispatch_modes():
                array.zero_()
            elif is_zeroed:
                ctypes.memset(array.data_ptr(), 0, size)
            return array

        return allocate if is_large or is_zeroed else empty

    def zeros(self, description: Description) -> Array:
        return self.empty(description).zero_()

    def matmul(self, a: Array, b: Array) -> Array:
        return products.matmul(a, b)

    def to_numpy(self, array: Array) -> Array:
        dtype = _OUR_DTYPES.get(array.dtype)
        return (array.float() if dtype and dtype.is_stand_in else array).numpy(force=True)

    def owns_memory(self, array: Array, is_buffer: bool) -> bool:
        if type(array) is not torch.Tensor or array.requires_grad or array.layout is not _STRIDED:
            return False
        storage = array.untyped_storage()
        # A storage that cannot be resized is borrowed, as from NumPy.
        return internals.is_only_user(array, storage) and storage.resizable()

    def borrows_memory(self, array: Array) -> bool:
        is_plain = type(array) in PLAIN_CLASSES and array.is_cpu and array.layout is _STRIDED
        return bool(is_plain and not array.untyped_storage().resizable())

    def fits(self, array: Array, description: Description) -> bool:
        if key := self.key_of((array,)):
            return self.described_by(key, (array,))[0] == description
        return super().fits(array, description)

    def count_writes(self, array: Array) -> int:
        return 0 if array.is_inference() else int(internals.version_of(array))

    def as_subclass(self, array: Array, cls: type) -> Array:
        return array.as_subclass(cls)

    def mark_written(self, array: Array) -> None:
        torch.autograd.graph.increment_version(array)

    def tracking(self, array: Array) -> str | None:
        if array.requires_grad and torch.is_grad_enabled():
            return "requires a gradient"
        if internals.forward_level() >= 0 and internals.has_tangent(array):
            return "has a tangent"
        # A transform of torch.func hides what the ones around it follow.
        if internals.is_transformed():
            with internals.outside_innermost_transform(array) as inner:
                return self.tracking(inner)
        return None

    def weights_of(self, value: object) -> Sequence[Array]:
        return [*value.parameters()] if isinstance(value, torch.nn.Module) else ()

    def stream(self, device: Device) -> int:
        return int(internals.current_stream(device.number))

    def is_capturing(self, device: Device) -> bool:
        with torch.cuda.device(device.number):
            return bool(torch.cuda.is_current_stream_capturing())

    def architecture(self, device: Device) -> str:
        if torch.version.hip is None:
            return super().architecture(device)
        return str(torch.cuda.get_device_properties(device.number).gcnArchName).partition(":")[0]

    def thread_count(self) -> int | None:
        return int(torch.get_num_threads())

    def wants_fixed_order(self) -> bool:
        return bool(torch.are_deterministic_algorithms_enabled())


def description_of(tensor: Array) -> Description:
    """Describes a tensor whether or not it has data. Its lengths may be symbolic."""
    if tensor.layout is not _STRIDED or tensor.is_nested:
        kind = "nested" if tensor.is_nested else str(tensor.layout).removeprefix("torch.")
        raise ArgumentTypeError(f"is a {kind} tensor. Make it dense first, as with to_dense().")
    dtype = _OUR_DTYPES.get(tensor.dtype)
    if dtype is None:
        raise unsupported_dtype(tensor.dtype)
    device = CPU if tensor.is_cpu else Device(tensor.device.type, tensor.device.index or 0)
    return Description(dtype, tuple(tensor.shape), device)


def source_for(target: Array, value: Array) -> Array:
    """The value as a tensor that torch can broadcast to the target."""
    if isinstance(value, np.ndarray):
        value = torch.from_numpy(np.array(NUMPY.to_numpy(value), order="C"))
    surplus = value.dim() - target.dim()
    return value.reshape(value.shape[surplus:]) if surplus > 0 else value


def is_making_fx() -> bool:
    return graph_being_made() is not None


def graph_being_made() -> Any:
    """The graph to which make_fx is adding each operation, or None."""
    tracer = sys.modules.get("torch.fx.experimental.proxy_tensor")
    mode = tracer and tracer.get_proxy_mode()
    return mode and mode.tracer.graph


@functools.cache
def _torch_device(device: Device) -> Any:
    return torch.device(str(device))


@functools.lru_cache(maxsize=256)
def _cpu_layout(description: Description) -> tuple[Shape, Shape, Any, bool] | None:
    dtype, shape, device = description
    if device != CPU or not 0 < description.byte_count < sys.maxsize:
        return None
    strides = tuple(math.prod(shape[d + 1 :]) for d in range(len(shape)))
    return shape, strides, TORCH_DTYPES[dtype.name], description.byte_count >= _LARGE_BYTES


def _prefer_huge_pages(tensor: Array) -> None:
    """NumPy does the same. Faulting in small pages can take longer than the kernel itself."""
    if not internals.is_transformed():
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        _madvise(tensor.data_ptr() + skipped, tensor.nbytes - skipped, mmap.MADV_HUGEPAGE)


def is_float(tensor: Array) -> bool:
    """Whether it is real or complex floating-point, and so can have a gradient."""
    return bool(tensor.is_floating_point() or tensor.is_complex())


def is_wrapper(tensor: Array) -> bool:
    """True for fake, distributed and masked tensors, and for the result of a collective."""
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def _span(tensor: Array) -> int:
    """The number of bytes from the start of the first element to the end of the last."""
    if tensor.is_contiguous():
        return int(tensor.nbytes)
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return int((1 + sum((length - 1) * stride for length, stride in steps)) * tensor.element_size())


def _is_aligned(tensor: Array, size: int) -> bool:
    try:
        return bool(tensor.data_ptr() % size == 0)
    except RuntimeError:  # `address` will explain.
        return True


def _connect(native: launcher.Launcher) -> None:
    if functions := internals.launcher_functions():
        native.read_tensors(PLAIN_CLASSES, functions, guard, internals.FORWARD_LEVEL)
        TensorAdapter.key_of = native.key_of_tensors  # type: ignore[method-assign]


launcher.pending_readers.append(_connect)
TENSORS = TensorAdapter()
