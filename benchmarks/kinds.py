"""Extensions that need more than float32 arrays: complex numbers, lists and scatter_max."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
from checking import agree
from timing import Row, against_best, median_seconds

import mobula

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from fused_adamw import FusedAdamW

SMALL = [shape for k in range(100) for shape in ((64, 32 + k), (32 + k,), (k + 1, 16), (64,))]
BLOCK = [(768,)] * 6 + [(768, 2304), (2304,), (768, 768), (768, 3072), (3072,), (3072, 768)]
GPT2 = [(50257, 768), (1024, 768), *BLOCK * 12, (768,), (768,)]
SCATTER_MAX = """
template <typename T>
MOBULA_KERNEL scatter_max_kernel(int64_t n, View<const T, 2> x, const int64_t* at, View<T, 2> y) {
  parfor(n, [&](int64_t i) {
    for (int64_t j = 0; j < x.shape(1); ++j) atomic_max(x(i, j), &y(at[i], j));
  });
}"""
SCATTER_NUMBERS = """
template <typename T>
MOBULA_KERNEL scatter_max_kernel(int64_t n, const T* x, const int64_t* at, T* y) {
  parfor(n, [&](int64_t i) { atomic_max(x[i], y + at[i]); });
}"""

ROTARY = """
template <typename T>
MOBULA_KERNEL rotary_kernel(int64_t b, int64_t s, int64_t h, int64_t c, View<const T, 4> x,
                            View<const T, 2> turn, View<T, 4> y) {
  parfor(b * s, [&](int64_t i) {
    const int64_t a = i / s, t = i % s;
    for (int64_t k = 0; k < h; ++k) {
      for (int64_t j = 0; j < c; ++j) y(a, t, k, j) = x(a, t, k, j) * turn(t, j);
    }
  });
}"""
PRODUCT = "template <typename T> MOBULA_DEVICE T product(T x, T turn) { return x * turn; }"


def adamw(shapes: Sequence[tuple[int, ...]], rounds: int, name: str) -> Iterator[Row]:
    makers = {
        "ours": FusedAdamW,
        **{x: functools.partial(torch.optim.AdamW, **{x: True}) for x in ("fused", "foreach")},
    }
    values, gradients = ([*map(torch.randn, shapes)] for _ in range(2))
    params = {kind: [torch.nn.Parameter(x.clone()) for x in values] for kind in makers}
    for own in params.values():
        for p, gradient in zip(own, gradients, strict=True):
            p.grad = gradient
    steps = {kind: make(params[kind]).step for kind, make in makers.items()}
    median_seconds(steps, 3)
    agree(name, params["ours"], params["fused"], kinks=0)
    times = median_seconds(steps, rounds)
    yield Row(name, times["ours"], "fused=True", times["fused"], 1)
    yield Row(name, times["ours"], "foreach=True", times["foreach"], 3)


def with_backward(function: Callable[[], torch.Tensor], leaves: Sequence[torch.Tensor]) -> Callable:
    torch.manual_seed(1)
    dy = torch.randn_like(function())
    return lambda: [y := function(), *torch.autograd.grad(y, leaves, dy)]


def scatter_max(shape: tuple[int, ...], segments: int, name: str) -> Iterator[Row]:
    if row := shape[1:]:
        op = mobula.from_kernel(SCATTER_MAX, "x[n, c], at[n] -> y[m, c] = -inf")
    else:
        op = mobula.from_kernel(SCATTER_NUMBERS, "x[n], at[n] -> y[m] = -inf")
    x, at = torch.randn(shape, requires_grad=True), torch.randperm(shape[0]) % segments
    start = torch.full((segments, *row), -torch.inf)
    index = at[:, None].expand_as(x) if row else at
    runs = {
        "ours": with_backward(lambda: op(x, at, m=segments), [x]),
        "scatter_reduce": with_backward(lambda: start.scatter_reduce(0, index, x, "amax"), [x]),
    }
    agree(name, *(run() for run in runs.values()), kinks=0)
    yield against_best(name, median_seconds(runs), 2)


def rotary(is_formula: bool, name: str) -> Iterator[Row]:
    x = torch.randn(4, 512, 16, 64, dtype=torch.complex64, requires_grad=True)
    turn = torch.polar(torch.ones(512, 64), torch.randn(512, 64))
    if is_formula:
        op = functools.partial(mobula.elementwise(PRODUCT), x, turn[:, None])
    else:
        signature = "x[b, s, h, c], turn[s, c] -> y[b, s, h, c]"
        op = functools.partial(mobula.from_kernel(ROTARY, signature, overwrites=["y"]), x, turn)
    runs = {"ours": with_backward(op, [x]), "torch": with_backward(lambda: x * turn[:, None], [x])}
    agree(name, *([*map(torch.view_as_real, run())] for run in runs.values()), kinks=0)
    yield against_best(name, median_seconds(runs), 1)


CASES = {
    "A complex rotary embedding, with backward": functools.partial(rotary, False),
    "A complex rotary embedding as a formula, with backward": functools.partial(rotary, True),
    "AdamW over 400 small tensors": functools.partial(adamw, SMALL, 51),
    "AdamW over GPT-2's shapes": functools.partial(adamw, GPT2, 5),
    "scatter_max of 200K rows of 64, with backward": functools.partial(
        scatter_max, (200_000, 64), 10_000
    ),
    "scatter_max of 4M numbers, with backward": functools.partial(scatter_max, (1 << 22,), 1 << 16),
}


def measure(is_chosen: Callable[[str], bool]) -> Iterator[Row]:
    for name in filter(is_chosen, CASES):
        torch.manual_seed(0)
        yield from CASES[name](name)
