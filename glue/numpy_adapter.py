"""NumPy arrays. NumPy has no autograd, so its gradients come from `mobula.vjp` and instances."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from mobula_ops._dtypes import from_numpy, numpy_storage
from mobula_ops._memory.narrow_floats import encoded
from mobula_ops._memory.numpy_memory import NumpyMemory
from mobula_ops._memory.protocol import Array, Description
from mobula_ops._memory.registry import ADAPTERS
from mobula_ops._operators.call import Call
from mobula_ops._operators.frameworks import FrameworkAdapter
from mobula_ops._operators.record import Arrays, Parameters, Record


class NumpyAdapter(NumpyMemory, FrameworkAdapter):
    def empty(self, description: Description) -> Array:
        return np.empty(description.shape, numpy_storage(description.dtype))

    def zeros(self, description: Description) -> Array:
        return np.zeros(description.shape, numpy_storage(description.dtype))

    def matmul(self, a: Array, b: Array) -> Array:
        product = np.matmul(self.to_numpy(a), self.to_numpy(b))
        if (dtype := from_numpy(a.dtype)) and dtype.is_stand_in:
            return encoded(product, dtype).view(a.dtype)
        return np.asarray(product)

    def owns_memory(self, array: Array, is_buffer: bool) -> bool:
        # A view holds a reference to its base, which shows in the base's count of references.
        return type(array) is np.ndarray and array.flags.owndata and array.flags.writeable

    def keys_if_plain(self, items: Sequence[Arrays]) -> Sequence[Hashable] | None:
        if all(type(x) is self.array_type and self.strides(x) is None for y in items for x in y):
            return [(*map(self.describe, item),) for item in items]
        return None

    def apply(self, record: Record, inputs: Arrays, parameters: Parameters) -> Arrays:
        call = Call(record, self, parameters)
        call.prepare(inputs)
        return call.forward(inputs)[: call.visible]


ADAPTER = ADAPTERS[np.ndarray] = NumpyAdapter()
