"""One kernel from three frameworks, then a small model that learns through ROIAlign."""

from __future__ import annotations

import time
from pathlib import Path

import numpy as np
import torch

import mobula

mx = mobula.glue.import_mxnet()
Swish = mobula.op.load("Swish", Path(__file__).parent).op.Swish


def swish_everywhere() -> None:
    values = np.float32([-2, 0, 1, 3])
    start = time.perf_counter()
    y, pullback = mobula.vjp(Swish, values)
    results = {"NumPy": (y, *pullback(np.ones_like(y)))}
    print(f"Swish's two kernels were ready in {time.perf_counter() - start:.2f} s. x = {values}")

    x = torch.tensor(values, requires_grad=True)
    y = Swish(x)
    y.sum().backward()
    results["PyTorch"] = y, x.grad

    x = mx.nd.array(values)
    x.attach_grad()
    with mx.autograd.record():
        y = Swish(x)
    y.backward()
    results["MXNet"] = y, x.grad

    for name, arrays in results.items():
        y, gradient = (mobula.testing.to_numpy(array).round(4) for array in arrays)
        print(f"  {name:8} y = {y}   dy/dx = {gradient}")


def striped_boxes(count: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Noisy pictures, each with one box of level or upright stripes; the boxes; which it is."""
    pictures = 0.5 * torch.randn(count, 1, 32, 32)
    labels, corners = torch.randint(2, (count,)), torch.randint(20, (count, 2))
    stripes = (torch.arange(12) % 4 < 2).float().expand(12, 12)
    for picture, label, (x, y) in zip(pictures, labels, corners, strict=True):
        picture[0, y : y + 12, x : x + 12] += stripes.T if label else stripes
    rois = torch.cat([torch.arange(count)[:, None], corners, corners + 12], dim=1)
    return pictures, rois.float(), labels


def train_box_classifier() -> None:
    print("A convolution, Swish and ROIAlign learn which way the stripes in a box run.")
    torch.manual_seed(0)
    features, head = torch.nn.Conv2d(1, 4, 4, stride=2, padding=1), torch.nn.Linear(4 * 3 * 3, 2)
    optimiser = torch.optim.Adam([*features.parameters(), *head.parameters()], lr=0.02)
    for step in range(61):
        pictures, rois, labels = striped_boxes(32)
        pooled = mobula.op.ROIAlign(Swish(features(pictures)), rois, (3, 3), 0.5, 2, aligned=True)
        loss = torch.nn.functional.cross_entropy(head(pooled.flatten(1)), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if step % 15 == 0:
            print(f"  step {step:2}   loss {loss.item():.4f}")


if __name__ == "__main__":
    swish_everywhere()
    train_box_classifier()
