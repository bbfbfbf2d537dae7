from __future__ import annotations

import math
from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import Shape, floating, integer, require, shaped, wide
from mobula_ops.op_library.common.convolving import Columns, Convolving, Pair
from mobula_ops.op_library.common.sources import beside, most_threads, transpose

kernels = beside(__file__)
gpu_kernels = beside(__file__, "gpu_kernels.cpp")


@mobula.op.register
class DeformConv2D(Convolving):
    """A convolution whose sampling points are moved by `offset` and weighted by `mask`.

    A tap is one of the kernel's height * width points. `offset` is (N, offset groups * taps * 2,
    height, width), with y before x, and `mask` has half as many channels. `groups` defaults to what
    the weight's shape implies.
    """

    mutates = ()
    overwrites = True
    waits_for_gpu = False

    def __init__(
        self,
        strides: Pair = (1, 1),
        padding: Pair = (0, 0),
        dilation: Pair = (1, 1),
        groups: int | None = None,
    ) -> None:
        super().__init__(strides, padding, dilation)
        self.groups = None if groups is None else integer(self, "groups", groups, 1)

    def infer_shape(self, in_shape: list[Any]) -> Any:
        x, offset, weight, bias, mask = _pad_inputs(in_shape)
        shaped(self, "x", x, "N", "C", "H", "W")
        shaped(self, "weight", weight, "channels", "C / groups", "height", "width")
        groups = self.groups or (max(x[1] // weight[1], 1) if weight[1] else 1)
        holds = weight[1] * groups == x[1] and weight[0] % groups == 0
        require(
            self, holds, "weight", "have the shape (a multiple of groups, C / groups, ...)", weight
        )
        size, taps = self.out_size(x, weight[2:]), weight[2] * weight[3]
        shaped(self, "offset", offset, x[0], "offset groups * taps * 2", *size)
        offset_groups = offset[1] // (2 * taps)
        holds = (
            offset_groups > 0
            and offset[1] == offset_groups * 2 * taps
            and x[1] % offset_groups == 0
        )
        require(self, holds, "offset's channels", "be 2 * taps * a divisor of C", offset[1])
        if bias is not None:
            shaped(self, "bias", bias, weight[0])
        if mask is not None:
            shaped(self, "mask", mask, x[0], offset_groups * taps, *size)
        return in_shape, [(x[0], weight[0], *size)]

    def infer_type(self, in_type: list[Any]) -> Any:
        x, offset, weight, bias, mask = _pad_inputs(in_type)
        floating(self, ["x", "weight", "bias"], [x, weight, bias])
        floating(self, ["offset", "mask"], [offset, mask])
        return in_type, [x]

    def forward(self, x: Any, offset: Any, weight: Any, bias: Any = None, mask: Any = None) -> Any:
        if 0 in (mobula.size(x), mobula.size(self.y)):
            return self.only_bias(bias)
        images, weights = self._channels_last()
        return self.convolve(weights, self._columns(images, weights), bias)

    def backward(self, dy: Any) -> Any:
        x, offset, weight, _, mask = _pad_inputs(self.X)
        if 0 in (mobula.size(x), mobula.size(dy)):
            return self.only_bias_gradient(3)
        (images, weights), window = self._channels_last(), self.window(weight, dy)
        of_images, of_offset, of_mask = (
            mobula.zeros(array.shape, like=images) if self.wants(k) else None
            for k, array in ((0, images), (1, offset), (4, mask))
        )

        def spread(start: int, piece: Any) -> None:
            columns = mobula.matmul(piece.swapaxes(1, 2), weights)
            sampler = self._sampler(columns, images, offset, start, window, mask)
            if self.wants(0):
                sampler.scatter(of_images)
            if self.wants(1) or self.wants(4):
                sampler.set_slopes(of_offset, of_mask)

        of_weights, of_bias = self.gradients(
            weights,
            self._columns(images, weights) if self.wants(2) else None,
            spread if any(map(self.wants, (0, 1, 4))) else None,
            self.wants(3),
        )
        for k, found in ((0, of_images), (2, of_weights)):
            if found is not None:
                shape = self.X[k].shape
                transpose(self, found, math.prod(shape[2:]), shape[1], self.dX[k])
        return None, of_offset, None, of_bias, of_mask

    def _channels_last(self) -> tuple[Any, Any]:
        """Returns x as (N, H, W, C), and the weight as (groups, outputs, taps * C / groups)."""
        x, _, weight = self.X[:3]
        groups, rows = x.shape[1] // weight.shape[1], math.prod(weight.shape[1:])

        def moved(array: Any, shape: Shape) -> Any:
            out = mobula.empty(shape, like=x, dtype=wide(x))
            return transpose(self, array, array.shape[1], math.prod(array.shape[2:]), out)

        images = moved(x, (x.shape[0], *x.shape[2:], x.shape[1]))
        return images, moved(weight, (groups, weight.shape[0] // groups, rows))

    def _columns(self, images: Any, weights: Any) -> Columns:
        _, offset, weight, _, mask = _pad_inputs(self.X)
        window = self.window(weight, offset)

        def columns(start: int, length: int) -> Any:
            found = mobula.empty((weights.shape[0], length, weights.shape[2]), like=weights)
            self._sampler(found, images, offset, start, window, mask).gather()
            return found.swapaxes(1, 2)

        return columns

    def _sampler(self, *arguments: Any) -> _Sampler:
        return (_Sampler if self.device.kind == "cpu" else _GpuSampler)(self, *arguments)


class _Sampler:
    """Calls the kernels for one piece's column matrix."""

    def __init__(
        self, op: Any, columns: Any, images: Any, offset: Any, start: int, window: Shape, mask: Any
    ) -> None:
        self.threads = most_threads(op, mobula.size(columns), 30 * mobula.size(columns))
        self.columns, self.images, self.placing = columns, images, (offset, start, *window, mask)

    def gather(self) -> None:
        kernels.gather(self.threads, self.columns, self.images, *self.placing)

    def scatter(self, of_images: Any) -> None:
        kernels.scatter(self.threads, self.columns, of_images, *self.placing)

    def set_slopes(self, of_offset: Any, of_mask: Any) -> None:
        kernels.geometry(self.threads, self.columns, self.images, *self.placing, of_offset, of_mask)


class _GpuSampler(_Sampler):
    def __init__(
        self, op: Any, columns: Any, images: Any, offset: Any, start: int, window: Shape, mask: Any
    ) -> None:
        super().__init__(op, columns, images, offset, start, window, mask)
        taps = window[0] * window[1]
        offset_groups, samples = offset.shape[1] // (2 * taps), columns.shape[1] * taps
        self.rows = offset_groups * samples
        corners = mobula.empty((self.rows, 4), like=columns, dtype="int64")
        parts = mobula.empty((self.rows, 3), like=columns)
        gpu_kernels.locate(self.rows, corners, parts, columns, images, *self.placing)
        channels, per_group = images.shape[3] // offset_groups, columns.shape[2] // taps
        self.table = self.rows, corners, parts, samples, channels, per_group

    def gather(self) -> None:
        gpu_kernels.gather(*self.table, self.columns, self.images)

    def scatter(self, of_images: Any) -> None:
        gpu_kernels.scatter(*self.table, self.columns, of_images)

    def set_slopes(self, of_offset: Any, of_mask: Any) -> None:
        arrays, sums = (self.columns, self.images), mobula.empty((self.rows, 4), like=self.columns)
        gpu_kernels.weigh(*self.table, *arrays, sums)
        gpu_kernels.slopes(self.rows, sums, *arrays, *self.placing, of_offset, of_mask)


def _pad_inputs(items: list[Any]) -> list[Any]:
    """Extends a list that has an item for each input, with None for an absent bias or mask."""
    return [*items, None, None][:5]
