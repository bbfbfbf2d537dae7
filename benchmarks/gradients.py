"""Derived gradients: forward plus backward, for kernels that have no backward kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import sources
import torch
import torch.nn.functional as F
import warp_kernels
from checking import passes
from timing import Row, against_best, median_seconds

import mobula


def compared(
    name: str, runs: dict[str, Any], target: float, in_warp: Any, rounds: int = 21
) -> Iterator[Row]:
    """One row for the best of torch's ways, and one for Warp, which is too slow for many rounds."""
    for peer, run in {**runs, "Warp": in_warp}.items():
        for ours, theirs in zip(runs["ours"](), run(), strict=True):
            # At a pixel's edge, rounding decides which side's slope a place gets.
            is_close = (ours - theirs).abs() <= 1e-3 * (theirs.abs() + theirs.abs().mean())
            if is_close.double().mean() < 0.9999:
                raise AssertionError(f"{name} differs from {peer}.")
    yield against_best(name, median_seconds(runs, rounds), target)
    # Warp has one thread, during whose work the other core falls asleep. So each run is repeated.
    pair = {"ours": runs["ours"], "Warp": in_warp}
    yield against_best(name, median_seconds(pair, rounds=7, pause=0.01), 3)


def layer_norm(name: str) -> Iterator[Row]:
    op = mobula.from_kernel(
        sources.FULL_LAYER_NORM,
        "x[*n, c], w[c], b[c] -> y[*n, c]",
        overwrites=("y",),
        publish=False,
    )
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((4096, 1024), 1024, 1024)]
    functions = {"ours": op, "torch": lambda x, w, b: F.layer_norm(x, (1024,), w, b)}
    dy = torch.randn(4096, 1024)
    runs = {k: passes(f, inputs, dy) for k, f in functions.items()}
    in_warp = warp_kernels.passes(warp_kernels.layer_norm, [4096], inputs, dy)
    return compared(name, runs, 1.2, in_warp, rounds=101)


def attention(name: str) -> Iterator[Row]:
    op = mobula.from_kernel(sources.DEFORMABLE_ATTENTION, sources.ATTENTION_SIGNATURE)
    inputs = [torch.randn(8, 64, 64, 32), torch.rand(4096, 8, 16, 2), torch.rand(4096, 8, 16)]
    inputs, dy = [x.requires_grad_() for x in inputs], torch.randn(4096, 8, 32)
    functions = {
        "ours": op,
        "`grid_sample`": sources.attend_by_grid_sample,
        "`grid_sample`, compiled": torch.compile(sources.attend_by_grid_sample),
    }
    runs = {k: passes(f, inputs, dy) for k, f in functions.items()}
    in_warp = warp_kernels.passes(warp_kernels.attention, [4096, 8, 16], inputs, dy)
    return compared(name, runs, 3, in_warp, rounds=7)


def scan_by_loop(a: Any, b: Any) -> Any:
    h, results = torch.zeros(len(a)), []
    for gate, value in zip(a.T.contiguous().unbind(), b.T.contiguous().unbind(), strict=True):
        results.append(h := torch.addcmul(value, gate, h))
    return torch.stack(results, dim=1)


def scan(name: str) -> Iterator[Row]:
    op = mobula.from_kernel(
        sources.GATED_SCAN, "a[n, steps], b[n, steps] -> y[n, steps]", overwrites=("y",)
    )
    inputs, dy = [torch.rand(4096, 512, requires_grad=True) for _ in "ab"], torch.randn(4096, 512)
    functions = {"ours": op, "a torch loop": scan_by_loop}
    runs = {k: passes(f, inputs, dy) for k, f in functions.items()}
    return compared(name, runs, 2.5, warp_kernels.passes(warp_kernels.scan, [4096], inputs, dy))


CASES = {
    "Derived LayerNorm with backward": layer_norm,
    "Derived deformable attention with backward": attention,
    "Derived gated scan with backward": scan,
}


def measure(is_chosen: Callable[[str], bool]) -> Iterator[Row]:
    for name in filter(is_chosen, CASES):
        torch.manual_seed(0)
        yield from CASES[name](name)
