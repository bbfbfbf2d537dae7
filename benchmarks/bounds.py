"""What bounds checks cost: each operator against the same build with every check left out."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from unittest import mock

import sources
import torch
from checking import agree, passes
from timing import Row, against_best, median_seconds

import mobula
from mobula_ops._compiler.analysis.ranges import Ranges

STENCIL = """
template <typename T>
MOBULA_KERNEL blur_kernel(int h, int w, const T* x, T* y) {
  parfor(h, [&](int i) {
    if (i == 0 || i == h - 1) return;
    for (int j = 1; j < w - 1; ++j) {
      const int k = i * w + j;
      y[k] = (x[k - w] + x[k - 1] + x[k] + x[k + 1] + x[k + w]) / 5;
    }
  });
}"""

WINDOW = """
template <typename T>
MOBULA_KERNEL window_kernel(int h, int w, int size, const T* x, const T* weights, T* y) {
  parfor(h * w, [&](int k) {
    T total = 0;
    for (int a = 0; a < size; ++a) {
      for (int b = 0; b < size; ++b) {
        const int i = k / w + a - size / 2, j = k % w + b - size / 2;
        if (i >= 0 && i < h && j >= 0 && j < w) total += x[i * w + j] * weights[a * size + b];
      }
    }
    y[k] = total;
  });
}"""

EMBEDDING = """
template <typename T>
MOBULA_KERNEL embed_kernel(int64_t n, int64_t c, const T* table, const int64_t* ids, T* y) {
  parfor(n, [&](int64_t i) {
    for (int64_t j = 0; j < c; ++j) y[i * c + j] = table[ids[i] * c + j];
  });
}"""

SCATTER = """
template <typename T>
MOBULA_KERNEL scatter_kernel(int64_t n, const T* x, const int32_t* places, T* y) {
  parfor(n, [&](int64_t i) { y[places[i]] = x[i]; });
}"""

GATHER = """
template <typename T>
MOBULA_KERNEL gather_kernel(int64_t n, const T* table, const int32_t* ids, T* y) {
  parfor(n, [&](int64_t i) { y[i] = table[ids[i]] * math::sigmoid(table[ids[i]]); });
}"""


class Case(NamedTuple):
    source: str
    signature: str
    inputs: Callable[[], Sequence[torch.Tensor]]
    # How much slower the checks may make it.
    allowance: float


def normal(*shapes: Any) -> list[torch.Tensor]:
    return [torch.randn(shape) for shape in shapes]


CASES = {
    "`a * b`": Case(sources.MUL, "a[n], b[n] -> out[n]", lambda: normal(1 << 17, 1 << 17), 0.03),
    "LayerNorm": Case(
        sources.LAYER_NORM, "x[n, c], w[c] -> y[n, c]", lambda: normal((2048, 256), 256), 0.03
    ),
    "a stencil": Case(STENCIL, "x[h, w] -> y[h, w]", lambda: normal((700, 500)), 0.03),
    "a window with padding": Case(
        WINDOW, "x[h, w], weights[size, size] -> y[h, w]", lambda: normal((300, 400), (3, 3)), 0.03
    ),
    "an embedding": Case(
        EMBEDDING,
        "table[v, c], ids[n] -> y[n, c]",
        lambda: [torch.randn(5000, 32), torch.randint(5000, (20_000,))],
        0.15,
    ),
    "a scatter": Case(
        SCATTER,
        "x[n], places[n] -> y[n]",
        lambda: [torch.randn(1 << 18), torch.randperm(1 << 18).int()],
        0.15,
    ),
    "a gather and a swish": Case(
        GATHER,
        "table[v], ids[n] -> y[n]",
        lambda: [torch.randn(4096), torch.randint(4096, (1 << 19,)).int()],
        0.15,
    ),
    "deformable attention": Case(
        sources.DEFORMABLE_ATTENTION,
        sources.ATTENTION_SIGNATURE,
        lambda: [torch.randn(8, 64, 64, 32), torch.rand(1024, 8, 16, 2), torch.rand(1024, 8, 16)],
        0.15,
    ),
}


def built(case: Case, inputs: Sequence[torch.Tensor], mark: str) -> list[Callable[[], Any]]:
    """The forward pass, and both passes. The mark keeps two builds apart."""
    op = mobula.from_kernel(f"{case.source}\n#define {mark}\n", case.signature, publish=False)
    leaves = [x.clone().requires_grad_() for x in inputs if x.is_floating_point()]
    indices = [x for x in inputs if not x.is_floating_point()]
    dy = torch.ones_like(op(*inputs))
    runs = [lambda: [op(*inputs)], passes(lambda *floats: op(*floats, *indices), leaves, dy)]
    runs[1]()
    return runs


def compared(name: str, case: Case) -> Iterator[Row]:
    inputs = case.inputs()
    checked = built(case, inputs, "WITH_CHECKS")
    # No setting leaves the checks out, so the prover is made to claim that each one passes.
    with (
        tempfile.TemporaryDirectory() as cache,
        mobula.config.TempConfig(CACHE_DIR=cache),
        mock.patch.object(Ranges, "passes", return_value=True),
    ):
        unchecked = built(case, inputs, "WITHOUT_CHECKS")
    for title, ours, theirs in zip(
        (name, f"{name}, with backward"), checked, unchecked, strict=True
    ):
        agree(title, ours(), theirs(), kinks=0)
        times = median_seconds({"ours": ours, "no checks": theirs}, rounds=201)
        yield against_best(title, times, 1 / (1 + case.allowance))


def measure(is_chosen: Callable[[str], bool]) -> Iterator[Row]:
    for name, case in CASES.items():
        if is_chosen(title := f"Bounds checks in {name}"):
            torch.manual_seed(0)
            yield from compared(title, case)
