"""The random operators against NumPy's Generator, and DeformPSROIPool against MXNet's own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import stats
from timing import Row, against_best, median_seconds

import mobula

COUNT = 1 << 20
# For each operator, the range of each of its parameters.
RANGES = {
    "Uniform": [(0, 1), (2, 3)],
    "Normal": [(-1, 1), (0.5, 2)],
    "Gamma": [(0.5, 5), (0.5, 2)],
    "Beta": [(0.5, 5), (0.5, 5)],
    "Poisson": [(0, 40)],
}


def distribution(name: str) -> Row:
    """Both sides get arrays of parameters in float64, which is all that the Generator draws in."""
    generator = np.random.default_rng(0)
    inputs = [generator.uniform(*ends, COUNT) for ends in RANGES[name]]
    functions = {"ours": getattr(mobula.op, name), "NumPy": getattr(generator, name.lower())}
    runs = {k: functools.partial(function, *inputs) for k, function in functions.items()}
    if stats.ks_2samp(runs["ours"](), runs["NumPy"]()).pvalue < 1e-6:
        raise SystemExit(f"{name} differs from NumPy's.")
    return against_best(f"{name}, 1M", median_seconds(runs, pause=0.01), 2)


def deformable_pooling(name: str) -> Row:
    mx, generator = mobula.glue.import_mxnet(), np.random.default_rng(0)
    corners, sizes = generator.uniform(0, 500, (300, 2)), generator.uniform(32, 272, (300, 2))
    rois = mx.nd.array(np.column_stack([np.zeros(300), corners, corners + sizes]))
    data, trans, dy = (
        mx.nd.array(generator.normal(size=shape))
        for shape in ((1, 21 * 49, 50, 68), (300, 2, 7, 7), (300, 21, 7, 7))
    )
    data.attach_grad(), trans.attach_grad()
    parameters = {"spatial_scale": 1 / 16, "output_dim": 21, "group_size": 7, "pooled_size": 7}
    parameters |= {"sample_per_part": 4, "trans_std": 0.1}

    def passes(function: Any) -> list[Any]:
        with mx.autograd.record():
            y = function(data, rois, trans, **parameters)
        y.backward(dy)
        mx.nd.waitall()
        return [y, data.grad, trans.grad]

    functions = {"ours": mobula.op.DeformPSROIPool, "MXNet": mx.nd.contrib.DeformablePSROIPooling}
    ours, theirs = ([x.asnumpy() for x in passes(f)] for f in functions.values())
    for a, b in zip(ours, theirs, strict=True):
        # At a pixel's edge, rounding decides which side's slope an offset gets.
        if np.isclose(a, b, rtol=1e-3, atol=1e-3).mean() < 0.999:
            raise SystemExit(f"{name} differs from MXNet's.")
    runs = {k: functools.partial(passes, function) for k, function in functions.items()}
    return against_best(name, median_seconds(runs, rounds=11), 3)


CASES = {
    **dict.fromkeys(RANGES, distribution),
    "DeformPSROIPool with backward": deformable_pooling,
}


def measure(is_chosen: Callable[[str], bool]) -> Iterator[Row]:
    for name in filter(is_chosen, CASES):
        yield CASES[name](name)
