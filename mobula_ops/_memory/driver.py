"""Asks NVIDIA's driver about the GPUs, which needs no toolkit and no framework."""

from __future__ import annotations

import ctypes
import functools

from .._errors import ArgumentValueError

_MAJOR, _MINOR = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_...


def device_count() -> int:
    count = ctypes.c_int(0)
    driver = _driver()
    return count.value if driver and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 else 0


def cuda_version() -> tuple[int, int] | None:
    """The newest version of CUDA that the driver supports, or None if there is no driver."""
    driver, version = _driver(), ctypes.c_int()
    if driver is None or driver.cuDriverGetVersion(ctypes.byref(version)) != 0:
        return None
    return version.value // 1000, version.value % 1000 // 10


@functools.cache
def architecture(number: int) -> str:
    driver, device, major, minor = _driver(), ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    if (
        driver is None
        or driver.cuDeviceGet(ctypes.byref(device), number) != 0
        or driver.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR, device) != 0
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR, device) != 0
    ):
        raise ArgumentValueError(
            f"NVIDIA's driver shows no GPU {number} to compile for. To build without one, name "
            "the architecture: kernel.build('cuda', [...], arch='sm_90')."
        )
    return f"sm_{major.value}{minor.value}"


@functools.cache
def _driver() -> ctypes.CDLL | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    return driver if driver.cuInit(0) == 0 else None
