"""The kernels of gradients.py in Warp, each in a form for which Warp derives the right gradient.

Warp does not run a loop of dynamic length again when it goes backwards. So a value that such a loop
computes must come from a function, or be read back from an array.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import warp as wp

wp.config.log_level = wp.LOG_WARNING
wp.init()
Vector, Matrix = wp.array(dtype=float), wp.array2d(dtype=float)
Array3, Array4 = wp.array3d(dtype=float), wp.array4d(dtype=float)


@wp.func
def sum_of_row(x: Matrix, i: int) -> float:
    total = float(0)
    for j in range(x.shape[1]):
        total += x[i, j]
    return total


@wp.func
def sum_of_squares(x: Matrix, i: int, mean: float) -> float:
    total = float(0)
    for j in range(x.shape[1]):
        d = x[i, j] - mean
        total += d * d
    return total


@wp.kernel
def layer_norm(x: Matrix, w: Vector, b: Vector, y: Matrix) -> None:
    i, c = wp.tid(), x.shape[1]
    mean = sum_of_row(x, i) / float(c)
    scale = 1.0 / wp.sqrt(sum_of_squares(x, i, mean) / float(c) + 1e-5)
    for j in range(c):
        y[i, j] = (x[i, j] - mean) * scale * w[j] + b[j]


@wp.func
def pixel(image: Array4, head: int, row: int, column: int, j: int) -> float:
    if row < 0 or row >= image.shape[1] or column < 0 or column >= image.shape[2]:
        return 0.0
    return image[head, row, column, j]


@wp.kernel
def attention(image: Array4, places: Array4, weights: Array3, y: Array3) -> None:
    query, head, p = wp.tid()
    u = places[query, head, p, 0] * float(image.shape[2]) - 0.5
    v = places[query, head, p, 1] * float(image.shape[1]) - 0.5
    left, top = int(wp.floor(u)), int(wp.floor(v))
    across, down, weight = u - float(left), v - float(top), weights[query, head, p]
    for j in range(image.shape[3]):
        a, b = pixel(image, head, top, left, j), pixel(image, head, top, left + 1, j)
        c, d = pixel(image, head, top + 1, left, j), pixel(image, head, top + 1, left + 1, j)
        y[query, head, j] += weight * wp.lerp(wp.lerp(a, b, across), wp.lerp(c, d, across), down)


@wp.kernel
def scan(a: Matrix, b: Matrix, y: Matrix) -> None:
    i = wp.tid()
    y[i, 0] = b[i, 0]
    for t in range(1, a.shape[1]):
        y[i, t] = a[i, t] * y[i, t - 1] + b[i, t]


def passes(
    kernel: Any, threads: Sequence[int], inputs: Sequence[torch.Tensor], dy: torch.Tensor
) -> Callable[[], list[torch.Tensor]]:
    """A function that gives the output and each input's gradient. It reuses all its arrays."""
    tensors = [*(x.detach() for x in inputs), torch.zeros_like(dy)]
    gradients = [*map(torch.zeros_like, tensors)]
    arrays = [wp.from_torch(x, grad=dx) for x, dx in zip(tensors, gradients, strict=True)]

    def run() -> list[torch.Tensor]:
        for array in (tensors[-1], *gradients[:-1]):
            array.zero_()
        gradients[-1].copy_(dy)
        with wp.Tape() as tape:
            wp.launch(kernel, threads, arrays[:-1], arrays[-1:], device="cpu")
        tape.backward()
        return [tensors[-1], *gradients[:-1]]

    return run
