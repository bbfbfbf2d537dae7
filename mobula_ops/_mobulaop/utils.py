"""`mobula.utils`."""

from __future__ import annotations

from .._memory import driver

__all__ = ["list_gpus"]


def list_gpus() -> list[int]:
    """The indices of the NVIDIA GPUs that this process may use."""
    return list(range(driver.device_count()))
