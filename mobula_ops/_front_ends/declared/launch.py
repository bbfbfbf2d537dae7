"""A kernel call, with all that does not change between calls on arrays of the same shapes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Mapping, Sequence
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
        arrays: Collection[tuple[str, ArrayShape]],
        numbers: Sequence[str],
        lengths: Lengths,
        templates: Mapping[str, DType | int],
    ) -> None:
        """`arrays` and `numbers` name the arguments of `run`, in order.

        Each array comes with its entry in the signature. The kernel need not take all of them.
        """
        signature = kernel._signature
        self._kernel = kernel
        # The native launcher knows a dtype by its name.
        self._templates = {k: x.name if isinstance(x, DType) else x for k, x in templates.items()}
        constants: dict[str, int] = {}
        for name, keyword in keywords_of(signature).items():
            if name in lengths.values:
                (self._templates if keyword.is_template else constants)[name] = lengths.values[name]
                if keyword.type and keyword.type.dtype:
                    with about(f"the kernel's `{keyword.type} {name}`"):
                        fitted(lengths.values[name], keyword.type.dtype)
        self._constants = tuple(constants.values())
        entries, names = dict(arrays), [*(name for name, _ in arrays), *numbers, *constants]
        # A number such as `d_model` may have the name of an array's gradient.
        self._in_kernels_order = _picker(
            [
                names.index(p.name, 0 if p.type.is_array else len(arrays))
                for p in signature.parameters
            ]
        )
        # A View must be given the axes of a starred name as one. A pointer has no shape to mind.
        self._merged = [
            (names.index(p.name), lengths.merged_shape_of(entries[p.name]))
            for p in signature.parameters
            if p.type.form is Form.VIEW
            and len(lengths.shape_of(entries[p.name])) != len(entries[p.name].lengths)
        ]
        # Whether the first argument, which is the most threads, is 0. Nothing then runs.
        self.is_idle = False
        if signature.is_kernel:
            first = signature.parameters[0].name
            counts = lengths.shape_of(entries[first]) if first in entries else ()
            self.is_idle = 0 in counts or constants.get(first) == 0

    def run(self, adapter: ArrayAdapter, arrays: Sequence[Array], numbers: Sequence[Any]) -> None:
        """An absent array is None, and a number may be ABSENT. Written arrays are contiguous."""
        values = [*arrays, *numbers, *self._constants]
        for k, shape in self._merged:
            values[k] = _reshaped(adapter, values[k], shape)
        self._kernel(*self._in_kernels_order(values), **self._templates)


def _picker(positions: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(positions) == 1:  # itemgetter would give that one item by itself.
        return operator.itemgetter(slice(positions[0], positions[0] + 1))
    return operator.itemgetter(*positions)


def _reshaped(adapter: ArrayAdapter, array: Array, shape: Shape) -> Array:
    if 0 in shape:  # MXNet's reshape gives a length of 0 another meaning.
        return adapter.empty(adapter.describe(array)._replace(shape=shape))
    return array.reshape(shape)
