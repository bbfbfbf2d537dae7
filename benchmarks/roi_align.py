"""ROIAlign against torchvision's, through the public operator: `python benchmarks/roi_align.py`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torchvision
from timing import median_seconds, roi_align_inputs

import mobula

TARGET = 10


def main() -> None:
    data, rois, out_gradient = roi_align_inputs()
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
