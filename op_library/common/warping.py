"""The base classes of Remap and of the two warps.

A map holds, for each output pixel, the coordinates in the input to sample at. Remap is given the
map, and a warp computes it from a matrix. `geometry` is that second input: the map or the matrix.
"""

from __future__ import annotations

import math
from typing import Any

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import Shape, floating, pair, require, shaped, wide
from mobula_ops.op_library.common.sources import beside, most_threads

kernels = beside(__file__, "warping.cpp")

# In the order of `enum Border` in bilinear.h.
BORDERS = ("constant", "replicate", "reflect", "wrap")


class Remapping(mobula.OperatorBase):
    """What Remap and the warps share: sampling x at the places that a map gives."""

    mutates = ()
    overwrites = True
    waits_for_gpu = False
    saves_outputs = False
    # The name of the second input, for error messages.
    geometry = "map_xy"

    def __init__(self, border: str = "constant") -> None:
        is_known = isinstance(border, str) and border in BORDERS
        require(self, is_known, "border", f"be one of {BORDERS}", border)
        self.border = BORDERS.index(border)

    def infer_type(self, in_type: list[Any]) -> Any:
        floating(self, ["x"], in_type)
        floating(self, [self.geometry], in_type[1:])
        return in_type, in_type[:1]

    def map_of(self, x: Any, geometry: Any) -> Any:
        return geometry

    def geometry_gradient(self, of_map: Any) -> Any:
        return of_map

    def sample(self, x: Any, geometry: Any) -> Any:
        if 0 in (mobula.size(x), mobula.size(self.y)):
            return 0
        map_xy = self.map_of(x, geometry)
        pixels = mobula.size(map_xy) // 2
        threads = most_threads(self, pixels, 60 * mobula.size(self.y))
        return kernels.remap(threads, pixels, x, map_xy, self.border, self.y)

    def backward(self, dy: Any) -> Any:
        x, geometry = self.X
        if 0 in (mobula.size(x), mobula.size(dy)):
            return None, None
        map_xy, of_x, of_geometry = self.map_of(x, geometry), None, None
        pixels, (batch, channels) = mobula.size(map_xy) // 2, x.shape[:2]
        if self.req[0] != "null":
            of_x = mobula.zeros(x.shape, like=x, dtype=wide(x))
            # The channels of a block share the work of locating the samples, so larger blocks are
            # cheaper. But a CPU thread takes a whole block, so there must be enough of them.
            block = min(max(batch * channels // 16, 1), 8) if self.device.kind == "cpu" else 8
            threads = most_threads(self, pixels * math.ceil(channels / block), 60 * mobula.size(dy))
            kernels.image_gradient(threads, block, dy, map_xy, self.border, of_x)
        if self.req[1] != "null":
            of_map = mobula.empty(map_xy.shape, like=map_xy)
            threads = most_threads(self, pixels, 60 * mobula.size(dy))
            kernels.map_gradient(threads, pixels, x, map_xy, self.border, dy, of_map)
            of_geometry = self.geometry_gradient(of_map)
        return of_x, of_geometry


class Warping(Remapping):
    """A remapping whose map is computed from one matrix for each image."""

    mutates = ()
    overwrites = True
    waits_for_gpu = False
    geometry = "matrix"
    # The number of rows in the matrix: 2 for an affine warp, and 3 for a perspective one.
    rows: int

    def __init__(self, size: int | tuple[int, int], border: str = "constant") -> None:
        super().__init__(border)
        self.size = pair(self, "size", size)

    def infer_shape(self, in_shape: list[Shape]) -> Any:
        x, matrix = in_shape
        shaped(self, "x", x, "N", "C", "H", "W")
        shaped(self, "matrix", matrix, x[0], self.rows, 3)
        return in_shape, [(*x[:2], *self.size)]

    def forward(self, x: Any, matrix: Any) -> Any:
        return self.sample(x, matrix)

    def map_of(self, x: Any, geometry: Any) -> Any:
        map_xy = mobula.empty((x.shape[0], *self.size, 2), like=x, dtype=wide(x, geometry))
        kernels.project(map_xy, geometry)
        return map_xy

    def geometry_gradient(self, of_map: Any) -> None:
        pixels_per_part = 4096 if self.device.kind == "cpu" else 32
        parts = min(math.ceil(self.size[0] * self.size[1] / pixels_per_part), 2048)
        sums = mobula.empty((of_map.shape[0], parts, 9), like=of_map, dtype="float64")
        kernels.matrix_parts(sums, self.X[1], of_map)
        kernels.matrix_gradient(self.dX[1], sums)
