"""The base class of NMS, which `mobula.vision.batched_nms` shares."""

from __future__ import annotations

from typing import Any

import numpy as np

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import Shape, floating, integer, real, shaped, wide
from mobula_ops.op_library.common.sources import beside

kernels = beside(__file__, flags=["-ffp-contract=off"])
gpu_kernels = beside(__file__, "gpu_kernels.cpp")

# How many boxes a GPU compares with each other in one round.
GPU_ROUND = 4096


class Suppressing(mobula.OperatorBase):
    """The parameters, the shapes and the work of an operator that suppresses boxes."""

    def __init__(self, iou_threshold: float, max_output: int | None = None) -> None:
        self.iou_threshold = real(self, "iou_threshold", iou_threshold, 0, 1)
        self.max_output = None if max_output is None else integer(self, "max_output", max_output, 0)

    def infer_shape(self, in_shape: list[Shape]) -> Any:
        boxes, scores = in_shape
        shaped(self, "boxes", boxes, "K", 4)
        shaped(self, "scores", scores, boxes[0])
        return in_shape, [(0 if boxes[0] == 0 or self.max_output == 0 else None,)]

    def infer_type(self, in_type: list[Any]) -> Any:
        floating(self, ["boxes"], in_type)
        return in_type, [np.int64]

    def suppress(self, boxes: Any, scores: Any, categories: Any = None) -> Any:
        """With `categories`, a box suppresses only those of its own."""
        n = boxes.shape[0]
        most = n if self.max_output is None else min(n, self.max_output)
        if most == 0:
            return None
        # The threshold is rounded down to the dtype of the IoUs. No IoU can lie between the two
        # values, so every comparison comes out as it would with the exact threshold.
        threshold = np.dtype(wide(boxes)).type(self.iou_threshold)
        if float(threshold) > self.iou_threshold:
            threshold = np.nextafter(threshold, threshold * 0)
        run = _on_cpu if self.device.kind == "cpu" else _on_gpu
        kept, counts = run(boxes, scores, categories, float(threshold), most)
        return kept[: min(int(mobula.testing.to_numpy(counts)[-1]), most)]


def _on_cpu(
    boxes: Any, scores: Any, categories: Any, threshold: float, most: int
) -> tuple[Any, Any]:
    kept, count = (mobula.empty(size, like=boxes, dtype="int64") for size in (most, 1))
    kernels.suppress(boxes, scores, threshold, kept, count, categories)
    return kept, count


def _on_gpu(
    boxes: Any, scores: Any, categories: Any, threshold: float, _most: int
) -> tuple[Any, Any]:
    n = boxes.shape[0]
    words, starts = -(-min(n, GPU_ROUND) // 64), range(0, n, GPU_ROUND)
    order, picked, kept, keeps, overlaps = (
        mobula.empty(shape, like=boxes, dtype="int64")
        for shape in (n, n, n, words, (words, 64 * words))
    )
    ordered = mobula.empty(boxes.shape, like=boxes)
    is_out = mobula.zeros(n, like=boxes, dtype="uint8")
    counts = mobula.zeros(len(starts) + 1, like=order)
    gpu_kernels.sort(n, boxes, scores, order, ordered)
    for k, start in enumerate(starts):
        size = min(GPU_ROUND, n - start)
        end = start + size
        gpu_kernels.pairs(overlaps, start, size, ordered, threshold, order, categories)
        gpu_kernels.settle(keeps, start, size, overlaps, is_out)
        gpu_kernels.list(size, start, keeps, order, picked, kept, counts[k:])
        gpu_kernels.strike(
            n - end, end, ordered, threshold, picked, counts[k:], is_out, order, categories
        )
    return kept, counts
