"""The base of Conv2D and DeformConv2D, which compute a convolution by im2col.

For each output position, the input values under the kernel are gathered into one column of a
matrix, and the weights are multiplied by that matrix. To bound the scratch memory, the positions of
the whole batch are numbered in one sequence and handled in ranges, called pieces.

Throughout, `weights` is the weight reshaped to (groups, outputs per group, rows), where `rows` is
the length of a column.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import Shape, pair, require, wide
from mobula_ops.op_library.common.sources import beside, most_threads

kernels = beside(__file__, "convolving.cpp")

# For each kind of device, about how many elements a piece's column matrix or matrix product may
# have. A piece may exceed that in order to hold FEWEST_POSITIONS positions.
SCRATCH = {"cpu": 1 << 20, "cuda": 1 << 25}
FEWEST_POSITIONS = 256

Pair = int | tuple[int, int]
# A function that takes a piece's first position and length, and returns its column matrix, with
# the shape (groups, rows, positions).
Columns = Callable[[int, int], Any]


class Convolving(mobula.OperatorBase):
    saves_outputs = False

    def __init__(self, strides: Pair, padding: Pair, dilation: Pair) -> None:
        self.strides = pair(self, "strides", strides)
        self.dilation = pair(self, "dilation", dilation)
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
        """Returns the kernel arguments that LIBRARY_WINDOW_PARAMETERS in window.h declares."""
        return (*weight.shape[2:], *self.strides, *self.padding, *self.dilation, *y.shape[2:])

    def pieces(self, weights: Any, y: Any) -> Iterator[tuple[int, int]]:
        """Cuts the output positions into pieces, and gives each one's first position and length."""
        total = y.shape[0] * y.shape[2] * y.shape[3]
        per_position = weights.shape[0] * max(weights.shape[1:])
        count = math.ceil(total / max(SCRATCH[self.device.kind] // per_position, FEWEST_POSITIONS))
        length = math.ceil(total / count / 16) * 16
        return ((start, min(length, total - start)) for start in range(0, total, length))

    def convolve(self, weights: Any, columns: Columns, bias: Any) -> None:
        for start, length in self.pieces(weights, self.y):
            threads = self._threads(self.y.shape[1] * length)
            kernels.store(
                threads, mobula.matmul(weights, columns(start, length)), start, self.y, bias
            )

    def gradients(
        self,
        weights: Any,
        columns: Columns | None,
        spread: Callable[[int, Any], None] | None,
        wants_bias: bool,
    ) -> tuple[Any, Any]:
        """Returns the gradients of `weights` and of the bias, with None for one not wanted.

        The gradient of `weights` is computed if `columns` is given. If `spread` is given, it is
        called with each piece's first position and its part of dy, to accumulate the gradients of
        the other inputs.
        """
        dy, of_weights = self.dy, None
        copies = 0
        if wants_bias:
            # A GPU's atomic additions contend less when they go to several copies of the sums.
            copies = 1 if self.device.kind == "cpu" else 64
        sums = mobula.zeros((copies, dy.shape[1]), like=dy, dtype="float64")
        for start, length in self.pieces(weights, dy):
            piece = mobula.empty((*weights.shape[:2], length), like=weights)
            kernels.load(self._threads(dy.shape[1] * length), piece, start, dy, sums)
            if columns:
                part = mobula.matmul(piece, columns(start, length).swapaxes(1, 2))
                of_weights = part if of_weights is None else of_weights + part
            if spread:
                spread(start, piece)
        return of_weights, sums.sum(0) if wants_bias else None

    def _threads(self, copied: int) -> int:
        return most_threads(self, copied, 6 * copied)

    def wants(self, k: int) -> bool:
        """Whether input k was given and needs a gradient."""
        return bool(k < len(self.req) and self.req[k] != "null")

    def only_bias(self, bias: Any) -> Any:
        """Returns the output for when x or the output is empty: the bias alone, or zero."""
        return 0 if bias is None or mobula.size(self.y) == 0 else bias.reshape((1, -1, 1, 1))

    def only_bias_gradient(self, k: int) -> list[Any]:
        """Returns the gradients for when x or dy is empty. Only the bias, input k, can have one."""
        gradients: list[Any] = [None] * len(self.req)
        if self.wants(k) and mobula.size(self.dy):
            gradients[k] = self.widened(self.dy).sum((0, 2, 3))
        return gradients

    def widened(self, array: Any) -> Any:
        """Returns the array in the dtype to compute in. Only a 16-bit array is copied."""
        if wide(array) in str(array.dtype):
            return array
        copy = mobula.empty(array.shape, like=array, dtype=wide(array))
        self.assign(copy, "write", array)
        return copy
