"""A convolution as matrix products: the weights times a column for each output position.

The positions of all images are taken a piece at a time, which bounds the scratch memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import Shape, pair, require, wide
from mobula_ops.op_library.common.sources import beside

kernels = beside(__file__, "convolving.cpp")

# The most elements in a piece's columns or products, unless it has only the fewest positions.
SCRATCH = {"cpu": 1 << 20, "cuda": 1 << 25}
FEWEST_POSITIONS = 256

Pair = int | tuple[int, int]
# From a piece's first position and its length to its columns, as (groups, rows, positions).
Columns = Callable[[int, int], Any]


class Convolving:
    saves_outputs = False

    def __init__(self, strides: Pair, padding: Pair, dilation: Pair) -> None:
        self.strides, self.dilation = (
            pair(self, "strides", strides),
            pair(self, "dilation", dilation),
        )
        self.padding = pair(self, "padding", padding, least=0)

    def out_size(self, x: Shape, kernel: Shape) -> tuple[int, ...]:
        require(self, kernel[0] > 0 and kernel[1] > 0, "the kernel's size", "be positive", kernel)
        padded = [n + 2 * pad for n, pad in zip(x[2:], self.padding, strict=True)]
        spans = [(k - 1) * d + 1 for k, d in zip(kernel, self.dilation, strict=True)]
        if padded[0] < spans[0] or padded[1] < spans[1]:
            expected = f"cover the dilated kernel's {tuple(spans)}"
            require(self, False, "x with its padding", expected, tuple(padded))
        return tuple((n - k) // s + 1 for n, k, s in zip(padded, spans, self.strides, strict=True))

    def window(self, weight: Any, y: Any) -> tuple[int, ...]:
        """What window.h is made from."""
        return (*weight.shape[2:], *self.strides, *self.padding, *self.dilation, *y.shape[2:])

    def pieces(self: Any, weights: Any, y: Any) -> Iterator[tuple[int, int]]:
        """`weights` is (groups, outputs, rows)."""
        total, height = (
            y.shape[0] * y.shape[2] * y.shape[3],
            weights.shape[0] * max(weights.shape[1:]),
        )
        count = math.ceil(total / max(SCRATCH[self.device.kind] // height, FEWEST_POSITIONS))
        length = math.ceil(total / count / 16) * 16
        return ((start, min(length, total - start)) for start in range(0, total, length))

    def convolve(self: Any, weights: Any, columns: Columns, bias: Any) -> None:
        for start, length in self.pieces(weights, self.y):
            kernels.store(mobula.matmul(weights, columns(start, length)), start, self.y, bias)

    def gradients(
        self: Any,
        weights: Any,
        columns: Columns | None,
        spread: Callable[[int, Any], None] | None,
        wants_bias: bool,
    ) -> tuple[Any, Any]:
        """Those of `weights` and the bias. spread(start, a piece of dy) sees to the rest."""
        dy, of_weights = self.dy, None
        copies = (1 if self.device.kind == "cpu" else 64) * wants_bias
        sums = mobula.zeros((copies, dy.shape[1]), like=dy, dtype="float64")
        for start, length in self.pieces(weights, dy):
            piece = mobula.empty((*weights.shape[:2], length), like=weights)
            kernels.load(piece, start, dy, sums)
            if columns:
                part = mobula.matmul(piece, columns(start, length).swapaxes(1, 2))
                of_weights = part if of_weights is None else of_weights + part
            if spread:
                spread(start, piece)
        return of_weights, sums.sum(0) if wants_bias else None

    def wants(self: Any, k: int) -> bool:
        return bool(k < len(self.req) and self.req[k] != "null")

    def only_bias(self: Any, bias: Any) -> Any:
        """The result, if x or the result is empty."""
        return 0 if bias is None or mobula.size(self.y) == 0 else bias.reshape((1, -1, 1, 1))

    def only_bias_gradient(self: Any, k: int) -> list[Any]:
        if not self.wants(k) or mobula.size(self.dy) == 0:
            return []
        return [*[None] * k, self.widened(self.dy).sum((0, 2, 3))]

    def widened(self: Any, array: Any) -> Any:
        if wide(array) in str(array.dtype):
            return array
        copy = mobula.empty(array.shape, like=array, dtype=wide(array))
        self.assign(copy, "write", array)
        return copy
