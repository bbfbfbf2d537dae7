"""Stands in for CuPy: NumPy arrays that claim to be on a GPU."""

from types import SimpleNamespace

import numpy as np
from numpy import copyto, exp, int32, matmul, may_share_memory  # noqa: F401

current = SimpleNamespace(device=0, streams={}, is_available=False, is_capturing=False)


class Device:
    def __init__(self, number=None):
        self.id = current.device if number is None else number

    def __enter__(self):
        self._outer, current.device = current.device, self.id

    def __exit__(self, *exception):
        current.device = self._outer


class ndarray(np.ndarray):
    def __array_finalize__(self, source):
        self._number = getattr(source, "_number", current.device)

    device = property(lambda self: Device(self._number))
    data = property(lambda self: SimpleNamespace(ptr=self.ctypes.data))

    def copy(self, order="C"):
        with self.device:
            return asarray(np.array(self))

    def get(self):
        assert not current.is_capturing, "The host cannot wait for a stream that is capturing."
        return np.array(self)


def asarray(values):
    if isinstance(values, ndarray):
        return values
    values = np.asarray(values)
    copyto(array := empty(values.shape, values.dtype), values)
    return array


def empty(shape, dtype):
    """It is aligned as a GPU's arrays are."""
    memory = np.empty(int(np.prod(shape)) * np.dtype(dtype).itemsize + 256, "u1")
    return ndarray(shape, dtype, memory, -memory.ctypes.data % 256)


def zeros(shape, dtype):
    (array := empty(shape, dtype)).fill(0)
    return array


random = SimpleNamespace(
    seed=np.random.seed, randint=lambda *args, **kwargs: asarray(np.random.randint(*args, **kwargs))
)
cuda = SimpleNamespace(
    Device=Device,
    is_available=lambda: current.is_available,
    get_current_stream=lambda: SimpleNamespace(
        ptr=current.streams.get(current.device, 0), is_capturing=lambda: current.is_capturing
    ),
)
