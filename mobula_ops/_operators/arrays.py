"""What a running operator needs of a framework's arrays, beyond what its kernels need."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Sequence

import numpy as np

from .._memory.protocol import Array, Description, MemoryAdapter, Shape


class ArrayAdapter(MemoryAdapter):
    """Makes new arrays of one framework. Only `empty` has to be written."""

    # True if backward is given the very arrays that the rest of autograd uses. If False, it is
    # given copies that the glue has made.
    shares_arrays_with_autograd = False
    # Whether the framework counts the changes to each array. See `count_writes`.
    counts_writes = False
    # The class of the shapes that an author's `infer_shape` is given.
    shape_type: type[Shape] = tuple

    @abc.abstractmethod
    def empty(self, description: Description) -> Array: ...

    def buffer(self, description: Description) -> Array:
        """Like `empty`, for an operator's own result, whose allocation no tracer needs to see."""
        return self.empty(description)

    def allocator(self, description: Description, is_zeroed: bool) -> Callable[[], Array]:
        """A function that makes such a `buffer` each time, for a rule that will need many."""
        return functools.partial(self.zeros if is_zeroed else self.buffer, description)

    def zeros(self, description: Description) -> Array:
        return self.converted(np.zeros((), description.dtype.numpy), description)

    def converted(self, value: Array, description: Description) -> Array:
        """A new array, into which `value` is broadcast and cast."""
        result = self.empty(description)
        self.assign(result, value)
        return result

    def contiguous(self, array: Array) -> Array:
        """The array itself if kernels can use it as it is, and otherwise a copy."""
        return array if self.strides(array) is None else self.copy(array)

    def matmul(self, a: Array, b: Array) -> Array:
        return a @ b

    def owns_memory(self, array: Array, is_buffer: bool) -> bool:
        """Whether no other array object can reach this one's memory. False is always safe.

        `is_buffer` says that the array came from `buffer`.
        """
        return False

    def borrows_memory(self, array: Array) -> bool:
        """Whether the array can change without `count_writes` rising, as through a NumPy view."""
        return False

    def fits(self, array: Array, description: Description) -> bool:
        """Whether the array is contiguous and has this description."""
        return self.describe(array) == description and self.strides(array) is None

    def count_writes(self, array: Array) -> int:
        """How often the array has been changed in place, if the framework keeps count."""
        return 0

    def as_subclass(self, array: Array, cls: type) -> Array:
        """An array of the same memory, whose class derives from the framework's."""
        return array.view(type=cls)

    def weights_of(self, value: object) -> Sequence[Array]:
        """The arrays that a layer of this framework learns. Any other value has none."""
        return ()

    def as_type(self, arrays: Sequence[Array], array_type: type) -> Sequence[Array]:
        """The same data in the caller's class of array, for a framework that has several."""
        return arrays
