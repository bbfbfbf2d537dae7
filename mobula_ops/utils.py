"""`list_gpus`."""

from __future__ import annotations

import ctypes

__all__ = ["list_gpus"]


def list_gpus() -> list[int]:
    """The indices of the NVIDIA GPUs that this process may use."""
    count = ctypes.c_int(0)
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    if driver.cuInit(0) != 0 or driver.cuDeviceGetCount(ctypes.byref(count)) != 0:
        return []
    return list(range(count.value))
