"""Raw memory on the CPU, as NumPy arrays."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from .._memory.protocol import Shape


def bytes_at(address: int, size: int) -> Any:
    return np.asarray((ctypes.c_uint8 * size).from_address(address))


def index_of(flat: int, shape: Shape) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(flat, shape)))
