"""What a kernel needs to know about an array, and the adapter that tells it."""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from .._dtypes import DType
from . import driver

# An array of any framework.
Array = Any
Shape = tuple[int, ...]


class Device(NamedTuple):
    kind: str
    number: int

    def __str__(self) -> str:
        return self.kind if self.kind == "cpu" else f"{self.kind}:{self.number}"


CPU = Device("cpu", 0)


class Description(NamedTuple):
    """Everything about an array except its values."""

    dtype: DType
    shape: Shape
    device: Device

    @property
    def byte_count(self) -> int:
        return math.prod(self.shape) * self.dtype.numpy.itemsize


# Makes a Description from a tuple of its fields, in half the time that the constructor takes.
described: Callable[[tuple[DType, Shape, Device]], Description] = functools.partial(
    tuple.__new__, Description
)


class MemoryAdapter(abc.ABC):
    """Gives kernels access to the arrays of one framework.

    The message of an error from these methods has no subject: it reads "is sparse", for example.
    The caller knows which parameter is meant, and puts that in front with `restated`.
    """

    name: str
    # The framework's module, which an operator sees as `self.F`.
    module: ModuleType
    array_type: type[Any]
    # False for an adapter whose arrays are only being traced, so that they have no values to read.
    has_memory = True
    # True if the framework's GPU work cannot be queued behind a kernel, which is then waited for.
    has_private_streams = False
    # A quicker way than `describe` to count an array's elements, if there is one.
    size: Callable[[Array], int] | None = None

    @abc.abstractmethod
    def describe(self, array: Array) -> Description:
        """Raises for an array that is not plain values in memory, such as a sparse one."""

    @abc.abstractmethod
    def address(self, array: Array, writes: bool) -> int:
        """Waits for pending work on the array, and returns the address of its first element."""

    @abc.abstractmethod
    def strides(self, array: Array) -> Shape | None:
        """The strides in bytes, or None if a kernel can use the array's memory as it is."""

    @abc.abstractmethod
    def copy(self, array: Array) -> Array:
        """A contiguous copy that no autograd records."""

    @abc.abstractmethod
    def assign(self, target: Array, value: Array) -> None:
        """Broadcasts and casts `value`, an array of this framework or of NumPy, into `target`."""

    @abc.abstractmethod
    def to_numpy(self, array: Array) -> Array:
        """The values as a NumPy array, with a dtype that NumPy lacks widened to float32."""

    def for_kernel(self, array: Array, writes: bool) -> Array:
        """What a kernel is given: the array itself, or a view of it that another adapter serves."""
        return array

    def mark_written(self, array: Array) -> None:  # noqa: B027
        """Tells the framework that a kernel has changed the array."""

    def tracking(self, array: Array) -> str | None:
        """Says how autograd is following the array right now, as in "requires a gradient".

        It gives None if autograd would not record an operation on the array.
        """
        return None

    def thread_count(self) -> int | None:
        """The framework's own number of CPU threads, if kernels should follow that setting."""
        return None

    def wants_fixed_order(self) -> bool:
        """Whether the framework has been asked for results that are the same in every run."""
        return False

    def stream(self, device: Device) -> int:
        """The handle of the stream on which the framework queues its work for a GPU."""
        return 0

    def is_capturing(self, device: Device) -> bool:
        """Whether that stream is recording a CUDA graph, so that the host cannot wait for it."""
        return False

    def architecture(self, device: Device) -> str:
        """What code for a GPU must be compiled for, such as "sm_90"."""
        return driver.architecture(device.number)
