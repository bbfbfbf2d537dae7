from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import Shape, around, floating, integer, wide
from mobula_ops.op_library.common.sources import beside, most_threads

kernels = beside(__file__)
gpu_kernels = beside(__file__, "gpu_kernels.cpp")

# How many elements one GPU thread reduces in one pass.
ELEMENTS_PER_GPU_THREAD = 32


@mobula.op.register
class Softmax(mobula.OperatorBase):
    """exp(x) / sum(exp(x)) along an axis. An element of -inf gets 0."""

    mutates = ()
    overwrites = True
    saves = ()

    def __init__(self, axis: int = -1) -> None:
        self.axis = integer(self, "axis", axis)

    def infer_shape(self, in_shape: list[Shape]) -> Any:
        around(self, self.axis, in_shape[0])
        return in_shape, in_shape

    def infer_type(self, in_type: list[Any]) -> Any:
        floating(self, ["x"], in_type)
        return in_type, in_type

    def forward(self, x: Any) -> None:
        size, (_, length, inner) = mobula.size(x), around(self, self.axis, x.shape)
        if self.device.kind == "cpu":
            kernels.forward(most_threads(self, size, 30 * size), size, length, inner, x, self.y)
        elif size:
            tops, sums = x, None
            for count, *layout in _reduction_passes(size, length, inner):
                folded = [mobula.empty(count, like=x, dtype=wide(x)) for _ in range(2)]
                gpu_kernels.fold_powers(count, *layout, tops, *folded, sums)
                tops, sums = folded
            gpu_kernels.forward(size, length, inner, x, tops, sums, self.y)

    def backward(self, dy: Any) -> None:
        size, (_, length, inner) = mobula.size(dy), around(self, self.axis, dy.shape)
        if self.device.kind == "cpu":
            kernels.backward(
                most_threads(self, size, 10 * size), size, length, inner, self.y, dy, self.dx
            )
        elif size:
            means, weights = self.y, dy
            for count, *layout in _reduction_passes(size, length, inner):
                folded = mobula.empty(count, like=dy, dtype=wide(dy))
                gpu_kernels.fold_products(count, *layout, means, folded, weights)
                means, weights = folded, None
            gpu_kernels.backward(size, length, inner, self.y, dy, means, self.dx)


def _reduction_passes(size: int, length: int, inner: int) -> Iterator[tuple[int, int, int, int]]:
    """Yields the first four kernel arguments for each pass of a reduction on a GPU.

    They are the size of the pass's result, the axis's length after the pass and before it, and
    `inner`. The last pass leaves a length of 1.
    """
    lines = size // length
    while True:
        parts = -(-length // ELEMENTS_PER_GPU_THREAD)
        yield lines * parts, parts, length, inner
        if (length := parts) == 1:
            return
