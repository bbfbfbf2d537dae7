"""Operators under a framework's own transforms and memory layouts."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import sources
import torch
from timing import Row, against_best, median_seconds

import mobula

SILU = "template <typename T> MOBULA_DEVICE T silu(T x) { return x * math::sigmoid(x); }"
ADD = "template <typename T> MOBULA_DEVICE T add(T a, T b) { return a + b; }"
CALLS = 200


def batch(name: str, **declarations: Any) -> Row:
    signature = "x[*n, c], w[c] -> y[*n, c]"
    op = mobula.from_kernel(
        sources.LAYER_NORM, signature, overwrites=("y",), publish=False, **declarations
    )
    x, w, mapped = torch.randn(512, 8, 64), torch.randn(64), torch.vmap(op, (0, None))
    torch.testing.assert_close(mapped(x, w), op(x, w))
    runs = {"ours": lambda: mapped(x, w), "one call": lambda: op(x, w)}
    return against_best(name, median_seconds(runs, rounds=501), 1 / 3)


def channels_last(name: str) -> Row:
    op, x = mobula.elementwise(SILU, keep_layout=True), torch.randn(16, 64, 56, 56)
    turned = x.to(memory_format=torch.channels_last)
    torch.testing.assert_close(op(turned), op(x))
    runs = {"ours": lambda: op(turned), "contiguous": lambda: op(x)}
    return against_best(name, median_seconds(runs, rounds=201), 1)


def jitted(name: str) -> Row:
    import jax

    a = jax.numpy.arange(16, dtype=np.float32)
    functions = {"ours": jax.jit(mobula.elementwise(ADD)), "`jnp.add`": jax.jit(lambda a, b: a + b)}
    np.testing.assert_array_equal(*(function(a, a) for function in functions.values()))

    def repeated(function: Any) -> Callable[[], Any]:
        return lambda: [function(a, a).block_until_ready() for _ in range(CALLS)]

    times = median_seconds({key: repeated(f) for key, f in functions.items()}, rounds=101)
    return against_best(name, {key: seconds / CALLS for key, seconds in times.items()}, 1 / 2)


CASES: dict[str, Callable[[str], Row]] = {
    "`vmap` of a kernel": batch,
    "`vmap` of a kernel with `batched_inputs`": lambda name: batch(name, batched_inputs=("x",)),
    "A formula on channels-last": channels_last,
    "Operator call, `jax.jit`": jitted,
}


def measure(is_chosen: Callable[[str], bool]) -> Iterator[Row]:
    for name in filter(is_chosen, CASES):
        yield CASES[name](name)
