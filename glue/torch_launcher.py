"""The functions of torch's own libraries through which the native launcher reads a tensor."""

from __future__ import annotations

import ctypes
import os

import torch

from mobula_ops.glue.foreign import capsule_pointer

# In the order of templates/launcher/arrays.h. A C++ name spells its parameters' types, so one that
# torch has changed is not found.
_SYMBOLS = (
    "aoti_torch_get_storage_size",
    "aoti_torch_get_storage_offset",
    "aoti_torch_get_dtype",
    "_ZN2at6native6is_negERKNS_6TensorE",
    "_ZN2at6native12is_inferenceERKNS_6TensorE",
    "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE",
    "_ZN2at15get_num_threadsEv",
    "_ZN5torch3jit6tracer15getTracingStateEv",
    "_ZN2at8autocast19is_autocast_enabledEN3c1010DeviceTypeE",
    "_ZN3c104impl20TorchDispatchModeTLS9stack_lenEv",
    "_ZN2at4impl22PythonTorchFunctionTLS9stack_lenEv",
)


class _Exchange(ctypes.Structure):
    """DLPack's DLPackExchangeAPI."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("others", ctypes.c_void_p * 4),
        ("describe", ctypes.c_void_p),
    )


def addresses() -> list[int] | None:
    """None if this build of torch is not laid out as the launcher expects."""
    probe = torch._C.TensorBase.__new__(torch.Tensor)
    if ctypes.c_uint64.from_address(id(probe) + object.__basicsize__).value != probe._cdata:
        return None
    try:
        library = ctypes.CDLL("libtorch_cpu.so", os.RTLD_NOLOAD)
        found = [ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in _SYMBOLS]
        address = capsule_pointer(torch.Tensor.__dlpack_c_exchange_api__, b"dlpack_exchange_api")
    except (OSError, AttributeError):
        return None
    exchange = _Exchange.from_address(address) if address else _Exchange()
    return [exchange.describe, *found] if exchange.major == 1 and exchange.describe else None
