"""Kernels whose iterations add to the same elements with a plain `+=`."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from checking import agree
from timing import Row, against_best, median_seconds

import mobula

COUNT = 16 << 20
HISTOGRAM = """
MOBULA_KERNEL histogram_kernel(int64_t n, const int64_t* labels, int64_t* counts) {
  parfor(n, [&](int64_t i) { counts[labels[i]] += 1; });
}"""
ADD_ROWS = """
MOBULA_KERNEL add_rows_kernel(int64_t n, const int64_t* index, View<const float, 2> x,
                              View<float, 2> y) {
  parfor(n, [&](int64_t i) {
    const int64_t row = index[i];
    for (int64_t j = 0; j < x.shape(1); ++j) y(row, j) += x(i, j);
  });
}"""


def histogram(name: str, bins: int) -> Row:
    op = mobula.from_kernel(HISTOGRAM, f"labels[n] -> counts[{bins}]")
    labels = torch.randint(bins, (COUNT,))
    runs = {"ours": lambda: op(labels), "torch.bincount": lambda: labels.bincount(minlength=bins)}
    agree(name, *([run()] for run in runs.values()), kinks=0)
    return against_best(name, median_seconds(runs), 1)


def add_rows(name: str, rows: int, width: int) -> Row:
    """No two iterations meet, but only the data says so."""
    kernel = mobula.load_source(ADD_ROWS).add_rows
    index, x = torch.randperm(4 * rows)[:rows], torch.randn(rows, width)
    ours, theirs = torch.zeros(2, 4 * rows, width)
    runs = {
        "ours": lambda: kernel(rows, index, x, ours),
        "index_add_": lambda: theirs.index_add_(0, index, x),
    }
    for run in runs.values():
        run()
    agree(name, [ours], [theirs], kinks=0)
    return against_best(name, median_seconds(runs), None)


def measure(is_chosen: Callable[[str], bool]) -> Iterator[Row]:
    torch.manual_seed(0)
    for bins, shown in ((4, "4"), (1 << 20, "1M")):
        if is_chosen(name := f"Histogram of 16M values in {shown} bins"):
            yield histogram(name, bins)
    for rows, width in ((1 << 20, 1), (1 << 14, 256)):
        if is_chosen(name := f"Scatter in place of {rows:,} distinct rows of {width}"):
            yield add_rows(name, rows, width)
