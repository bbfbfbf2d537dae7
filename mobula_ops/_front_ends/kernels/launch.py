"""A kernel call, with all that does not change between calls on arrays of the same shapes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._dtypes import DType
from ..._errors import about
from ..._kernels.kernel import Kernel
from ..._kernels.scalars import fitted
from ..._memory.protocol import Array, Shape
from ..._operators.arrays import ArrayAdapter
from ..._source.signature import Form
from .interface import keywords_of
from .shapes import Lengths
from .signature import ArrayShape


class Launch:
    def __init__(
        self,
        kernel: Kernel,
        arrays: Mapping[str, ArrayShape],
        lengths: Lengths,
        templates: Mapping[str, DType | int],
    ) -> None:
        """`arrays` has the signature's entry for each of the kernel's array parameters."""
        signature = kernel._signature
        self._kernel = kernel
        # The lengths and the template arguments. The native launcher knows a dtype by its name.
        self._constants = {k: x.name if isinstance(x, DType) else x for k, x in templates.items()}
        for name, keyword in keywords_of(signature).items():
            if name in lengths.values:
                self._constants[name] = value = lengths.values[name]
                if keyword.type and keyword.type.dtype:
                    with about(f"the kernel's `{keyword.type} {name}`"):
                        fitted(value, keyword.type.dtype)
        # A View must be given the axes of a starred name as one. A pointer has no shape to mind.
        self._merged = {
            p.name: lengths.merged_shape_of(arrays[p.name])
            for p in signature.parameters
            if p.type.form is Form.VIEW
            and len(lengths.shape_of(arrays[p.name])) != len(arrays[p.name].lengths)
        }
        # Whether the first argument, which is the most threads, is 0. Nothing then runs.
        self.is_idle = False
        if signature.is_kernel:
            first = signature.parameters[0].name
            counts = lengths.shape_of(arrays[first]) if first in arrays else ()
            self.is_idle = 0 in counts or self._constants.get(first) == 0

    def run(
        self, adapter: ArrayAdapter, arrays: dict[str, Array], numbers: Mapping[str, Any]
    ) -> None:
        """The arrays that the kernel writes must be contiguous. `arrays` may be changed."""
        for name, shape in self._merged.items():
            arrays[name] = _reshaped(adapter, arrays[name], shape)
        self._kernel(**self._constants, **numbers, **arrays)


def _reshaped(adapter: ArrayAdapter, array: Array, shape: Shape) -> Array:
    if 0 in shape:  # MXNet's reshape gives a length of 0 another meaning.
        return adapter.empty(adapter.describe(array)._replace(shape=shape))
    return array.reshape(shape)
