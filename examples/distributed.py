"""Data-parallel training through two operators.

    torchrun --standalone --nproc-per-node=2 examples/distributed.py

Processes that start on a cold cache compile each kernel once between them.
"""

from __future__ import annotations

import copy
from pathlib import Path

import torch
import torch.distributed as dist

import mobula

mobula.op.load("Swish", Path(__file__).parent)


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = torch.nn.Sequential(torch.nn.Conv2d(1, 4, 3), mobula.op.Swish.as_module())
        self.pool = mobula.op.ROIAlign.as_module(pooled_size=2, spatial_scale=1.0, sampling_ratio=2)
        self.head = torch.nn.Linear(4 * 2 * 2, 1)

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        rois = torch.tensor([[k, 1.0, 0.5, 5.0, 4.5] for k in range(len(pictures))])
        return self.head(self.pool(self.features(pictures), rois).flatten(1))


def main() -> None:
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    alone = Model()
    shared = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(alone))
    optimiser = torch.optim.SGD([*alone.parameters(), *shared.parameters()], lr=0.1)
    for step in range(3):
        pictures, targets = torch.randn(4 * size, 1, 8, 8), torch.randn(4 * size, 1)
        optimiser.zero_grad()
        for model, share in ((shared, slice(rank, None, size)), (alone, slice(None))):
            torch.nn.functional.mse_loss(model(pictures[share]), targets[share]).backward()
        for ours, expected in zip(shared.parameters(), alone.parameters(), strict=True):
            torch.testing.assert_close(ours.grad, expected.grad)
        optimiser.step()
        if rank == 0:
            print(f"step {step}: the gradients of {size} processes match one process's")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
