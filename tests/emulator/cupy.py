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

    def get(self):
        assert not current.is_capturing, "The host cannot wait for a stream that is capturing."
        return np.array(self)


def asarray(values):
    return values if isinstance(values, ndarray) else np.array(values).view(ndarray)


def empty(shape, dtype):
    return np.empty(shape, dtype).view(ndarray)


def zeros(shape, dtype):
    return np.zeros(shape, dtype).view(ndarray)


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
