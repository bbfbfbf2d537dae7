"""torchvision's Mask R-CNN with random weights, with its own operators and with `mobula.vision`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from checking import agree
from timing import Row, against_best, median_seconds
from torchvision.models.detection import maskrcnn_resnet50_fpn, roi_heads
from torchvision.ops import boxes, poolers

from mobula import vision

# The modules that have imported the functions which the model calls.
_IMPORTS = [
    (poolers, "roi_align"),
    (roi_heads, "roi_align"),
    (boxes, "batched_nms"),
    (boxes, "box_iou"),
]


def with_our_operators(run: Callable[[], Any]) -> Any:
    with contextlib.ExitStack() as stack:
        for module, name in _IMPORTS:
            stack.enter_context(mock.patch.object(module, name, getattr(vision, name)))
        return run()


def mask_rcnn(name: str, is_training: bool) -> Row:
    torch.manual_seed(0)
    # With random weights, no box would pass the usual threshold for scores.
    model = maskrcnn_resnet50_fpn(
        weights=None, weights_backbone=None, min_size=600, box_score_thresh=0
    )
    images = [torch.rand(3, 600, 800)]
    corners = 300 * torch.rand(8, 2)
    target = {
        "boxes": torch.cat([corners, corners + 50 + 200 * torch.rand(8, 2)], dim=1),
        "labels": torch.randint(1, 91, (8,)),
        "masks": (torch.rand(8, 600, 800) < 0.5).to(torch.uint8),
    }
    model.train(is_training)

    def infer() -> list[torch.Tensor]:
        with torch.no_grad():
            return [model(images)[0]["scores"]]

    def train() -> list[torch.Tensor]:
        torch.manual_seed(1)
        losses = torch.stack([*model(images, [target]).values()])
        model.zero_grad()
        losses.sum().backward()
        return [losses.detach()]

    run = train if is_training else infer
    runs = {"ours": functools.partial(with_our_operators, run), "torchvision": run}
    agree(name, runs["ours"](), run(), kinks=1)
    return against_best(name, median_seconds(runs, rounds=3), None)


CASES = {"Mask R-CNN, inference": False, "Mask R-CNN, a training step": True}


def measure(is_chosen: Callable[[str], bool]) -> Iterator[Row]:
    for name in filter(is_chosen, CASES):
        yield mask_rcnn(name, CASES[name])
