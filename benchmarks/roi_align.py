"""ROIAlign against torchvision's, through the public operator: `python benchmarks/roi_align.py`."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torchvision

import mobula

TARGET = 10
ROUNDS = 15


def make_inputs() -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """A 1088 x 800 picture at stride 16, and 512 boxes of 32 to 272 pixels inside it."""
    torch.manual_seed(0)
    sizes = 32 + 240 * torch.rand(512, 2)
    corners = torch.rand(512, 2) * (torch.tensor([1088, 800]) - sizes)
    rois = torch.cat([torch.randint(2, (512, 1)), corners, corners + sizes], dim=1)
    return torch.randn(2, 256, 50, 68, requires_grad=True), rois, torch.randn(512, 256, 7, 7)


def median_seconds(contenders: dict[Any, Callable[[], object]]) -> dict[Any, float]:
    """The contenders take turns, so that a busy moment slows them all."""
    times: dict[Any, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values) for name, values in times.items()}


def main() -> None:
    data, rois, out_gradient = make_inputs()
    channels_last = data.detach().contiguous(memory_format=torch.channels_last).requires_grad_()

    def passes(operator: Callable[..., torch.Tensor], x: torch.Tensor) -> dict[str, Any]:
        def forward() -> torch.Tensor:
            return operator(x, rois, (7, 7), 1 / 16, 2)

        return {
            "forward": torch.no_grad()(forward),
            "forward + backward": lambda: torch.autograd.grad(forward(), x, out_gradient)[0],
        }

    ours = passes(mobula.op.ROIAlign, data)
    # The peer gets the better of its two layouts.
    peers = [passes(torchvision.ops.roi_align, x) for x in (data, channels_last)]
    print(f"torchvision {torchvision.__version__}, {torch.get_num_threads()} threads")
    for name, run in ours.items():
        for peer in peers:
            torch.testing.assert_close(run(), peer[name](), rtol=1e-4, atol=1e-4)
        times = median_seconds({"ours": run, **{k: peer[name] for k, peer in enumerate(peers)}})
        own, best = times.pop("ours"), min(times.values())
        print(
            f"{name:20} ours {own * 1e3:6.2f} ms   torchvision {best * 1e3:7.2f} ms   "
            f"{best / own:5.1f} times as fast (target {TARGET})"
        )


if __name__ == "__main__":
    main()
