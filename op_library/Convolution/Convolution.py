from __future__ import annotations

import functools
from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import (
    Shape,
    floating,
    integer,
    pair,
    require,
    shaped,
    wide,
)
from mobula_ops.op_library.common.convolving import Columns, Convolving, Pair
from mobula_ops.op_library.common.sources import beside, most_threads

kernels = beside(__file__)


@mobula.op.register
class Conv2D(Convolving):
    """Cross-correlates x (N, C, H, W) with weight (channels, C / groups, *kernel_size).

    `channels` and `kernel_size` default to the weight's. If both are given, Gluon can infer the
    weight's shape.
    """

    mutates = ()
    overwrites = True
    waits_for_gpu = False

    def __init__(
        self,
        channels: int | None = None,
        kernel_size: Pair | None = None,
        strides: Pair = (1, 1),
        padding: Pair = (0, 0),
        dilation: Pair = (1, 1),
        groups: int = 1,
    ) -> None:
        super().__init__(strides, padding, dilation)
        self.channels = None if channels is None else integer(self, "channels", channels, 1)
        self.kernel_size = None if kernel_size is None else pair(self, "kernel_size", kernel_size)
        self.groups = integer(self, "groups", groups, 1)

    def infer_shape(self, in_shape: list[Shape]) -> Any:
        x, weight = in_shape[:2]
        shaped(self, "x", x, "N", "C", "H", "W")
        if self.channels is None or self.kernel_size is None:
            shaped(self, "weight", weight, "channels", "C / groups", "height", "width")
        channels, kernel = self.channels or weight[0], self.kernel_size or weight[2:]
        for name, count in (("x's channels", x[1]), ("channels", channels)):
            require(self, count % self.groups == 0, name, "be a multiple of groups", count)
        expected = [x, (channels, x[1] // self.groups, *kernel), (channels,)]
        return expected[: len(in_shape)], [(x[0], channels, *self.out_size(x, kernel))]

    def infer_type(self, in_type: list[Any]) -> Any:
        floating(self, ["x", "weight", "bias"], in_type)
        return in_type, in_type[:1]

    def forward(self, x: Any, weight: Any, bias: Any = None) -> Any:
        if 0 in (mobula.size(x), mobula.size(self.y)):
            return self.only_bias(bias)
        weights = self._weights(weight)
        return self.convolve(weights, self._columns(x, weight, weights, self.y), bias)

    def backward(self, dy: Any) -> Any:
        x, weight = self.X[:2]
        if 0 in (mobula.size(x), mobula.size(dy)):
            return self.only_bias_gradient(2)
        weights, window = self._weights(weight), self.window(weight, dy)
        of_x = mobula.zeros(x.shape, like=x, dtype=wide(x)) if self.wants(0) else None

        def spread(start: int, piece: Any) -> None:
            columns = mobula.matmul(weights.swapaxes(1, 2), piece)
            threads = most_threads(self, x.shape[1] * piece.shape[2], 6 * mobula.size(columns))
            kernels.scatter(threads, columns, start, of_x, *window)

        of_weights, of_bias = self.gradients(
            weights,
            self._columns(x, weight, weights, dy) if self.wants(1) else None,
            spread if self.wants(0) else None,
            self.wants(2),
        )
        return of_x, None if of_weights is None else of_weights.reshape(weight.shape), of_bias

    def _weights(self, weight: Any) -> Any:
        return self.widened(weight).reshape((self.groups, weight.shape[0] // self.groups, -1))

    def _columns(self, x: Any, weight: Any, weights: Any, y: Any) -> Columns:
        window = self.window(weight, y)

        # The buffer is reused, since allocating one for each piece costs more than filling it.
        @functools.lru_cache(1)
        def scratch(length: int) -> Any:
            return mobula.empty((self.groups, weights.shape[2], length), like=weights)

        def columns(start: int, length: int) -> Any:
            found = scratch(length)
            threads = most_threads(self, x.shape[1] * length, 6 * mobula.size(found))
            kernels.gather(threads, x, start, found, *window)
            return found

        return columns
