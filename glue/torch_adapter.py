"""PyTorch tensors."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import mmap
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from mobula_ops._dtypes import DTYPES
from mobula_ops._errors import ArgumentTypeError, ArgumentValueError
from mobula_ops._operators.definition import Definition
from mobula_ops._operators.parameters import NO_PARAMETERS, Parameters
from mobula_ops.glue import (
    numpy_adapter,
    torch_autograd,
    torch_graph,
    torch_launcher,
    torch_products,
    torch_second_order,
)
from mobula_ops.glue.protocol import (
    CPU,
    Adapter,
    Array,
    Description,
    Device,
    Seed,
    Shape,
    described,
    unsupported_dtype,
)

if TYPE_CHECKING:
    from mobula_ops._kernels.launcher import Launcher

TORCH_DTYPES = {name: getattr(torch, name) for name in DTYPES}
_OUR_DTYPES = {theirs: DTYPES[name] for name, theirs in TORCH_DTYPES.items()}
_AUTOCAST_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_TRACERS = (torch._C._TorchDispatchModeKey.FAKE, torch._C._TorchDispatchModeKey.PROXY)
_TENSOR = torch.Tensor
_PLAIN_CLASSES = (torch.Tensor, torch.nn.Parameter)
_STRIDED, _CPU = torch.strided, torch.device("cpu")
_storage_users = torch._C._storage_Use_Count
_is_transformed = torch._C._are_functorch_transforms_active
_unwrap_if_dead = torch._C._functorch.unwrap_if_dead
_count_modes = torch._C._len_torch_dispatch_stack
# Inductor's allocator. It skips the dispatcher, where selective checkpointing would cache a tensor.
allocate = torch._C._dynamo.guards._empty_strided_cpu
_LARGE_BYTES = 4 << 20
_MOST_REMEMBERED = 256
_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)

# By address, the storages that a graph's operator must not change, and what each held before a
# kernel was first allowed to write to it.
originals: ContextVar[dict[int, Array | None] | None] = ContextVar("originals", default=None)


class TorchAdapter(Adapter):
    name = "PyTorch"
    module = torch
    array_type = torch.Tensor

    def __init__(self) -> None:
        # With the launcher: for a list of dense CPU tensors, a key for their dtypes and shapes.
        # There is none under autocast, a tracer or a mode.
        self._outline: Callable[[Any], bytes | None] = lambda tensors: None
        self._described: dict[bytes, Description] = {}

    def describe(self, array: Array) -> Description:
        if type(array) in _PLAIN_CLASSES and array.is_cpu and array.layout is _STRIDED:
            dtype = _OUR_DTYPES.get(array.dtype)
            if dtype and not array.is_nested:
                return described((dtype, (*array.shape,), CPU))
        if type(array) not in _PLAIN_CLASSES and _is_wrapper(array):
            raise ArgumentTypeError(
                f"is a {type(array).__name__}, which has no memory of its own for a kernel to use."
            )
        if array.is_meta:
            raise ArgumentValueError("is a meta tensor, which has no data.")
        return _outline(array)

    def address(self, array: Array, writes: bool) -> int:
        if name := torch_second_order.watched.get():
            raise torch_second_order.refusal(name, "calls a kernel")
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
        if writes and _is_making_fx():
            raise ArgumentValueError(
                "is being traced, but make_fx cannot see a kernel write to it."
            )
        if writes and (watched := originals.get()):
            storage = array.untyped_storage().data_ptr()
            if storage in watched and watched[storage] is None:
                watched[storage] = all_bytes(array).clone()
        return address

    def direct(self, array: Array) -> Array:
        if self._outline([array]):
            return array
        # Autograd also delivers sparse gradients, and zeros that have no memory.
        if array.layout is not torch.strided:
            return array.to_dense().contiguous()
        return self.zeros(_outline(array)) if array._is_zerotensor() else super().direct(array)

    def strides(self, array: Array) -> Shape | None:
        size = array.itemsize
        # A negated view holds the values before negation.
        if array.is_contiguous() and not array.is_neg() and _is_aligned(array, size):
            return None
        return tuple(stride * size for stride in array.stride())

    def copy(self, array: Array) -> Array:
        return array.detach().clone(memory_format=torch.contiguous_format)

    def assign(self, target: Array, value: Array) -> None:
        value = _source_for(target, value)
        with torch.inference_mode() if target.is_inference() else contextlib.nullcontext():
            if value.is_cpu and not target.is_cpu and value.numel() == 1:
                target.detach().fill_(value.to(target.dtype).item())  # A copy would synchronise.
            else:
                target.detach().copy_(value.detach())

    def empty(self, description: Description) -> Array:
        dtype, shape, device = description
        if device != CPU:
            return torch.empty(shape, dtype=TORCH_DTYPES[dtype.name], device=str(device))
        array = torch.empty(size=shape, dtype=TORCH_DTYPES[dtype.name], device=_CPU)
        if self.has_memory and type(array) is torch.Tensor and array.nbytes >= _LARGE_BYTES:
            _prefer_huge_pages(array)
        return array

    def buffer(self, description: Description) -> Array:
        layout = self.has_memory and _cpu_layout(description)
        if not layout or (_count_modes() and _is_making_fx()):
            return self.empty(description)
        shape, strides, dtype, is_large = layout
        array = allocate(shape, strides, dtype)
        if is_large:
            _prefer_huge_pages(array)
        return array

    def zeros(self, description: Description) -> Array:
        return self.empty(description).zero_()

    def matmul(self, a: Array, b: Array) -> Array:
        return torch_products.matmul(a, b)

    def to_numpy(self, array: Array) -> Array:
        return (array.float() if array.dtype is torch.bfloat16 else array).numpy(force=True)

    def owns_memory(self, array: Array, is_buffer: bool) -> bool:
        if type(array) is not _TENSOR or array.requires_grad or array._use_count() != _ONE_NAME:
            return False
        if not is_buffer and array._base is not None:
            return False
        storage = array.untyped_storage()
        # A storage that cannot be resized is borrowed, as from NumPy.
        return _storage_users(storage._cdata) == _ONE_TENSOR and storage.resizable()  # type: ignore[no-any-return]

    def can_adopt(self, array: Array, description: Description) -> bool:
        outline = self._outline((array,))
        if not outline:
            return super().can_adopt(array, description)
        found = self._described.get(outline)
        if found is None:
            if len(self._described) >= _MOST_REMEMBERED:
                self._described.clear()
            found = self._described[outline] = self.describe(array)
        return found == description and self.owns_memory(array, False)

    def apply(
        self, definition: Definition, inputs: Sequence[Array | None], parameters: Parameters
    ) -> Sequence[Array]:
        if (result := self.apply_quickly(definition, inputs, parameters)) is not None:
            return _as_outputs(result)
        inputs = autocast_inputs(definition, inputs)
        if _is_traced(inputs):
            return torch_graph.trace(definition, inputs, parameters)
        # What torch.func has left behind is unwrapped, as torch's own operators do.
        inputs = [_unwrap_if_dead(x) if isinstance(x, torch.Tensor) else x for x in inputs]
        call = torch_autograd.Node(definition, self, parameters)
        call.prepare(inputs)
        with without_autocast(call.outputs[0].device.kind):
            return _as_outputs(torch_autograd.record(call, inputs))

    def apply_quickly(
        self, definition: Definition, inputs: Sequence[Any], parameters: Parameters = NO_PARAMETERS
    ) -> Any:
        outline = self._outline(inputs)
        if not outline or _is_transformed():
            return None
        call = torch_autograd.Node(definition, self, parameters)
        call.prepare(inputs, outline)
        return torch_autograd.record(call, inputs)

    def differentiate(
        self,
        definition: Definition,
        inputs: Sequence[Any],
        parameters: Parameters,
        wanted: Sequence[bool],
        seed: Seed,
        passes: int,
    ) -> tuple[Sequence[Array], Sequence[Array | None]]:
        with torch.enable_grad():
            pairs = zip(inputs, wanted, strict=True)
            leaves = [x.detach().requires_grad_() if is_wanted else x for x, is_wanted in pairs]
            outputs = self.apply(definition, leaves, parameters)
        floats, gradients = self.seeds(outputs, seed)
        for _ in range(passes if floats and any(wanted) else 0):
            torch.autograd.backward(floats, gradients, retain_graph=True)
        return outputs, [None if x is None else x.grad for x in leaves]

    def devices(self) -> list[Device]:
        return [CPU, Device("cuda", 0)] if torch.cuda.is_available() else [CPU]

    def mark_written(self, array: Array) -> None:
        torch.autograd.graph.increment_version(array)

    def stream(self, device: Device) -> int:
        return int(torch._C._cuda_getCurrentRawStream(device.number))

    def architecture(self, device: Device) -> str:
        if torch.version.hip is None:
            return super().architecture(device)
        return str(torch.cuda.get_device_properties(device.number).gcnArchName).partition(":")[0]

    def thread_count(self) -> int | None:
        return int(torch.get_num_threads())

    def sizer(self, array_type: type) -> Callable[[Array], int] | None:
        return torch.Tensor.numel if array_type in _PLAIN_CLASSES else None

    def connect(self, launcher: Launcher) -> None:
        if functions := torch_launcher.addresses():
            vetoes = torch_second_order.watched, originals
            launcher.read_tensors(_PLAIN_CLASSES, functions, vetoes)
            self._outline = launcher.outline


class Outlining(TorchAdapter):
    """For inference on tensors that have no data, and whose lengths may be symbolic."""

    has_memory = False

    def __init__(self, fixes_shapes: bool = False) -> None:
        super().__init__()
        self._fixes_shapes = fixes_shapes

    def describe(self, array: Array) -> Description:
        found = _outline(array)
        return found._replace(shape=tuple(map(int, found.shape))) if self._fixes_shapes else found


class _Recording(Outlining):
    """For a backward that is itself being differentiated: autograd sees every copy."""

    def strides(self, array: Array) -> Shape | None:
        return None

    def copy(self, array: Array) -> Array:
        return array.clone()

    def assign(self, target: Array, value: Array) -> None:
        target.copy_(_source_for(target, value))

    def converted(self, value: Array, description: Description) -> Array:
        # Not in place, which vmap forbids where only the value is batched.
        model = self.empty(description)
        return _source_for(model, value).to(model).expand(model.shape).clone()

    def owns_memory(self, array: Array, is_buffer: bool) -> bool:
        return False


def autocast_inputs(definition: Definition, inputs: Sequence[Any]) -> list[Any]:
    def cast(index: int, x: Any) -> Any:
        if not isinstance(x, torch.Tensor) or x.dtype not in _AUTOCAST_DTYPES:
            return x
        if not _is_autocasting(x.device.type):
            return x
        is_narrow = definition.takes_16_bit(index)
        return x.to(torch.get_autocast_dtype(x.device.type) if is_narrow else torch.float32)

    if not torch._C._is_any_autocast_enabled():
        return list(inputs)
    return [cast(index, x) for index, x in enumerate(inputs)]


def without_autocast(device: str) -> contextlib.AbstractContextManager[object]:
    """An operator's own matrix products must stay in the dtypes that it was given."""
    if _is_autocasting(device):
        return torch.autocast(device, enabled=False)  # type: ignore[no-any-return]
    return contextlib.nullcontext()


def all_bytes(tensor: Array) -> Array:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def version(tensor: Array) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


@functools.lru_cache(maxsize=_MOST_REMEMBERED)
def _cpu_layout(description: Description) -> tuple[Shape, Shape, Any, bool] | None:
    dtype, shape, device = description
    size = math.prod(shape) * dtype.numpy.itemsize
    if device != CPU or not 0 < size < sys.maxsize:
        return None
    strides = tuple(math.prod(shape[d + 1 :]) for d in range(len(shape)))
    return shape, strides, TORCH_DTYPES[dtype.name], size >= _LARGE_BYTES


def _is_making_fx() -> bool:
    return torch._C._get_dispatch_mode(_TRACERS[1]) is not None


def _prefer_huge_pages(tensor: Array) -> None:
    """As NumPy does. Faulting in small pages can take longer than the kernel that fills them."""
    if not torch._C._are_functorch_transforms_active():
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        _madvise(tensor.data_ptr() + skipped, tensor.nbytes - skipped, mmap.MADV_HUGEPAGE)


def _as_outputs(result: Any) -> Sequence[Array]:
    return result if type(result) is tuple else (result,)


def _is_autocasting(device: str) -> bool:
    return bool(device != "meta" and torch.is_autocast_enabled(device))


def _is_traced(inputs: Sequence[Any]) -> bool:
    if torch._C._are_functorch_transforms_active() or torch._C._is_tracing():
        return True
    if torch._C._len_torch_dispatch_stack() and any(map(torch._C._get_dispatch_mode, _TRACERS)):
        return True
    if torch._ops._get_dispatch_mode_pre_dispatch(_TRACERS[1]):
        return True
    return any(
        x.is_meta or (type(x) not in _PLAIN_CLASSES and torch._subclasses.fake_tensor.is_fake(x))
        for x in inputs
        if isinstance(x, torch.Tensor)
    )


def _outline(tensor: Array) -> Description:
    if tensor.layout is not torch.strided or tensor.is_nested:
        kind = "nested" if tensor.is_nested else str(tensor.layout).removeprefix("torch.")
        raise ArgumentTypeError(f"is a {kind} tensor. Make it dense first, as with to_dense().")
    dtype = _OUR_DTYPES.get(tensor.dtype)
    if dtype is None:
        raise unsupported_dtype(tensor.dtype)
    device = CPU if tensor.is_cpu else Device(tensor.device.type, tensor.device.index or 0)
    return Description(dtype, tuple(tensor.shape), device)


def _source_for(target: Array, value: Array) -> Array:
    if isinstance(value, np.ndarray):
        value = torch.from_numpy(np.array(numpy_adapter.ADAPTER.to_numpy(value), order="C"))
    surplus = value.dim() - target.dim()
    return value.reshape(value.shape[surplus:]) if surplus > 0 else value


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


# The counts of users of a tensor and its storage, where it has one name and no view.
_PROBE = torch.empty(1, device="cpu")
_ONE_NAME, _ONE_TENSOR = _PROBE._use_count(), _storage_users(_PROBE.untyped_storage()._cdata)

ADAPTER = TorchAdapter()
RECORDING = _Recording()
