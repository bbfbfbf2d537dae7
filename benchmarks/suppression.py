"""How NMS copes with many boxes, and with a busy machine."""

from __future__ import annotations

import functools
import subprocess
import sys
from collections.abc import Callable, Iterator

import torch
from checking import agree
from timing import Row, median_seconds
from torchvision import ops

import mobula


def scattered(count: int) -> Callable[[], torch.Tensor]:
    """NMS of boxes that seldom overlap. The picture grows with their number."""
    corners = torch.rand(count, 2) * 200 * count**0.5
    inputs = torch.cat([corners, corners + 20 + 40 * torch.rand(count, 2)], 1), torch.rand(count)
    run = functools.partial(mobula.op.NMS, *inputs, 0.5)
    agree("NMS", [run()], [ops.nms(*inputs, 0.5)], kinks=0)
    return run


def measure(is_chosen: Callable[[str], bool]) -> Iterator[Row]:
    torch.manual_seed(0)
    if is_chosen(name := "NMS of 30,000 boxes that seldom overlap"):
        times = median_seconds({count: scattered(count) for count in (30_000, 3_000)})
        yield Row(name, times[30_000], "itself, on 3,000", times[3_000], 1 / 20)
    if is_chosen(name := "NMS while another process keeps a core busy"):
        runs = {name: scattered(6_000)}
        idle = median_seconds(runs, rounds=301)[name]
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
            try:
                busy = median_seconds(runs, rounds=301)[name]
            finally:
                other.kill()
        yield Row(name, busy, "itself, undisturbed", idle, 1 / 2)
