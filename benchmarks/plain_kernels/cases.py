"""The signature of each plain kernel, and the arguments that it is timed with."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from plain_kernels import FOLDER

Array = NDArray[Any]


class Arguments(NamedTuple):
    lengths: list[int]
    inputs: list[Array]
    outputs: list[Array]

    def flat(self) -> list[Any]:
        return [*self.lengths, *self.inputs, *self.outputs]


class Case(NamedTuple):
    name: str
    # For `mobula.from_kernel`. Its operator needs only the inputs.
    signature: str
    draw: Callable[[Generator], Arguments]
    # How many results in a million may differ, where rounding decides a comparison.
    kinks: int

    def source(self) -> str:
        return (FOLDER / f"{self.name}.cpp").read_text()

    def arguments(self) -> Arguments:
        return self.draw(np.random.default_rng(0))


CASES: dict[str, Case] = {}


def case(signature: str, kinks: int = 0) -> Callable[[Callable[[Generator], Arguments]], Case]:
    """Adds a case, from a function that has the kernel's name and draws its arguments."""

    def add(draw: Callable[[Generator], Arguments]) -> Case:
        return CASES.setdefault(draw.__name__, Case(draw.__name__, signature, draw, kinks))

    return add


def uniform(rng: Generator, low: Any, high: Any, *shape: int) -> Array:
    return rng.uniform(low, high, shape).astype(np.float32)


def floats(*shape: int) -> Array:
    return np.zeros(shape, np.float32)


def integers(*shape: int) -> Array:
    return np.zeros(shape, np.int32)


def camera_rays(h: int, w: int) -> Array:
    """A unit vector for each pixel of a camera that looks along z, and a little down."""
    x, y = np.meshgrid(np.linspace(-0.6, 0.6, w), np.linspace(0.2, -0.8, h))
    rays = np.stack([x, y, np.ones_like(x)], axis=-1).reshape(-1, 3)
    return (rays / np.linalg.norm(rays, axis=1, keepdims=True)).astype(np.float32)


@case("queries[n, 3], points[m, 3] -> distance[n], index[n]", kinks=200)
def closest_point(rng: Generator) -> Arguments:
    n, m = 10_007, 2003
    inputs = [uniform(rng, -1, 1, n, 3), uniform(rng, -1, 1, m, 3)]
    return Arguments([n, m], inputs, [floats(n), integers(n)])


@case("position[n, 3], mass[n] -> force[n, 3]")
def forces(rng: Generator) -> Arguments:
    n = 2503
    return Arguments([n], [uniform(rng, -1, 1, n, 3), uniform(rng, 0.5, 2, n)], [floats(n, 3)])


@case(
    """means[m, 2], conics[m, 3], opacities[m], colours[m, 3] -> image[h, w, 3]
    where h = 123, w = 157""",
    kinks=200,
)
def composite(rng: Generator) -> Arguments:
    h, w, m = 123, 157, 501
    means = uniform(rng, 0, (w, h), m, 2)
    conics = uniform(rng, (0.006, -0.005, 0.006), (0.03, 0.005, 0.03), m, 3)
    inputs = [means, conics, uniform(rng, 0.3, 1, m), uniform(rng, 0, 1, m, 3)]
    return Arguments([h, w, m], inputs, [floats(h, w, 3)])


@case("gates[batch, steps, channels], x[batch, steps, channels] -> y[batch, steps, channels]")
def recurrence(rng: Generator) -> Arguments:
    shape = [23, 251, 389]
    inputs = [uniform(rng, -3, 3, *shape), uniform(rng, -1, 1, *shape)]
    return Arguments(shape, inputs, [floats(*shape)])


@case("points[n, 3], resolutions[levels], table[levels, size, 2] -> features[n, levels, 2]")
def hash_grid(rng: Generator) -> Arguments:
    n, levels, size = 20_011, 10, 1 << 14
    resolutions = np.geomspace(16, 512, levels).astype(np.int32)
    inputs = [uniform(rng, 0, 1, n, 3), resolutions, uniform(rng, -1, 1, levels, size, 2)]
    return Arguments([n, levels, size], inputs, [floats(n, levels, 2)])


@case("eye[3], directions[n, 3], radii[2] -> depth[n]", kinks=200)
def sphere_trace(rng: Generator) -> Arguments:
    h, w = 251, 317
    inputs = [np.float32([0, 1.5, -4]), camera_rays(h, w), np.float32([1.3, 0.4])]
    return Arguments([h * w], inputs, [floats(h * w)])


@case("x[h, w], window[size, size] -> y[h, w]")
def bilateral(rng: Generator) -> Arguments:
    h, w, size = 203, 317, 7
    bell = np.exp(-(np.linspace(-1.5, 1.5, size, dtype=np.float32) ** 2))
    return Arguments([h, w, size], [uniform(rng, 0, 1, h, w), np.outer(bell, bell)], [floats(h, w)])


@case("image[channels, h, w], xy[n, 2] -> samples[channels, n]")
def bilinear(rng: Generator) -> Arguments:
    n, channels, h, w = 200_003, 3, 203, 317
    inputs = [uniform(rng, 0, 1, channels, h, w), uniform(rng, -5, (w + 5, h + 5), n, 2)]
    return Arguments([n, channels, h, w], inputs, [floats(channels, n)])


@case("starts[ends], columns[count], values[count], x[m] -> y[rows] where rows = ends - 1")
def csr_product(rng: Generator) -> Arguments:
    rows, m = 50_021, 20_011
    starts = np.cumsum([0, *rng.integers(2, 40, rows)], dtype=np.int32)
    columns = rng.integers(m, size=starts[-1], dtype=np.int32)
    inputs = [starts, columns, uniform(rng, -1, 1, len(columns)), uniform(rng, -1, 1, m)]
    return Arguments([rows], inputs, [floats(rows)])


@case("queries[n, 3], points[m, 3] -> distances[n, 8], indices[n, 8]", kinks=200)
def k_nearest(rng: Generator) -> Arguments:
    n, m = 4099, 1009
    inputs = [uniform(rng, -1, 1, n, 3), uniform(rng, -1, 1, m, 3)]
    return Arguments([n, m], inputs, [floats(n, 8), integers(n, 8)])


@case("knots[pieces], coefficients[pieces, 4], x[n] -> y[n]")
def spline(rng: Generator) -> Arguments:
    n, pieces = 200_003, 501
    knots = np.cumsum(uniform(rng, 0.5, 1.5, pieces))
    inputs = [knots, uniform(rng, -1, 1, pieces, 4), uniform(rng, knots[0], knots[-1], n)]
    return Arguments([n, pieces], inputs, [floats(n)])


@case("origins[n, 3], directions[n, 3], triangles[m, 3, 3] -> depth[n], hit[n]", kinks=200)
def ray_triangle(rng: Generator) -> Arguments:
    h, w, m = 91, 117, 501
    n = h * w
    centres = uniform(rng, (-3, -4, 4), (3, 1, 8), m, 1, 3)
    triangles = centres + uniform(rng, -0.5, 0.5, m, 3, 3)
    inputs = [uniform(rng, -0.01, 0.01, n, 3), camera_rays(h, w), triangles]
    return Arguments([n, m], inputs, [floats(n), integers(n)])


@case("xy[n, 2], values[n] -> grid[h, w] where h = 203, w = 317")
def splat(rng: Generator) -> Arguments:
    n, h, w = 500_009, 203, 317
    inputs = [uniform(rng, -5, (w + 5, h + 5), n, 2), uniform(rng, 0, 1, n)]
    return Arguments([n, h, w], inputs, [floats(h, w)])


@case("starts[n, 2], ends[m, 2] -> distances[n, m]")
def haversine(rng: Generator) -> Arguments:
    n, m = 701, 1009
    # No two places are opposite each other, where the formula is badly conditioned.
    inputs = [uniform(rng, -1.2, 1.2, n, 2), uniform(rng, -1.2, 1.2, m, 2)]
    return Arguments([n, m], inputs, [floats(n, m)])


@case(
    """x[batch, channels, h, w], filters[channels, size, size], bias[channels]
    -> y[batch, channels, h, w]"""
)
def depthwise(rng: Generator) -> Arguments:
    batch, channels, h, w, size = 3, 19, 101, 117, 5
    x = uniform(rng, -1, 1, batch, channels, h, w)
    inputs = [x, uniform(rng, -1, 1, channels, size, size), uniform(rng, -1, 1, channels)]
    return Arguments([*x.shape, size], inputs, [floats(*x.shape)])


@case("a[n, features], b[m, features], length_scale[1] -> covariance[n, m]")
def rbf_matrix(rng: Generator) -> Arguments:
    n, m, features = 701, 1009, 27
    inputs = [uniform(rng, -1, 1, n, features), uniform(rng, -1, 1, m, features), np.float32([2.5])]
    return Arguments([n, m, features], inputs, [floats(n, m)])


@case("speed[n], angle[n], drag[n] -> distance[n]")
def projectile(rng: Generator) -> Arguments:
    n = 15_013
    inputs = [uniform(rng, 10, 60, n), uniform(rng, 0.1, 1.4, n), uniform(rng, 0.002, 0.03, n)]
    return Arguments([n], inputs, [floats(n)])


@case("rgb[h, w, 3] -> lab[h, w, 3]")
def srgb_to_lab(rng: Generator) -> Arguments:
    h, w = 443, 599
    return Arguments([h, w], [uniform(rng, 0, 1, h, w, 3)], [floats(h, w, 3)])
