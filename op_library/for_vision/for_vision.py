"""The operators that only `mobula.vision` needs.

A saved graph finds an operator by its published name, so these names keep clear of any user's.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import mobula_ops as mobula
from mobula_ops.op_library.common.arguments import Shape, require, shaped
from mobula_ops.op_library.common.sources import beside
from mobula_ops.op_library.NMS.suppressing import Suppressing

kernels = beside(__file__)

mobula.from_kernel(
    kernels.corners, "boxes[*n, 4] -> y[*n, 4]", overwrites=["y"], name="mobula_vision_corners"
)

# For targets between 0 and 1, this differs from FocalLoss.
mobula.elementwise("""
template <typename T>
MOBULA_DEVICE T mobula_vision_focal_loss(T inputs, T targets, T positive, T negative, T gamma) {
  const T x = inputs, t = targets;
  const T e = math::exp(x < 0 ? x : -x), larger = 1 / (1 + e), smaller = e * larger;
  const T cross_entropy = (x < 0 ? 0 : x) - x * t + math::log1p(e);
  // This is the chance that the prediction gives to the wrong answer.
  const T miss = x < 0 ? larger * t + smaller * (1 - t) : smaller * t + larger * (1 - t);
  return (positive * t + negative * (1 - t)) * cross_entropy * math::pow(miss, gamma);
}""")


@mobula.op.register("mobula_vision_rois")
class JoinBoxes(mobula.OperatorBase):
    """Makes rois from each image's boxes. As with any rois, the gradient is zero."""

    mutates = saves = ()
    overwrites = True
    waits_for_gpu = False
    saves_outputs = False

    def infer_shape(self, in_shape: list[Shape]) -> Any:
        for shape in in_shape:
            shaped(self, "each image's boxes", shape, "K", 4)
        return in_shape, [(sum(shape[0] for shape in in_shape), 5)]

    def infer_type(self, in_type: list[Any]) -> Any:
        first = in_type[0]
        require(self, len(set(in_type)) == 1, "all images' boxes", "have one dtype", in_type)
        return in_type, [np.float32 if first in (np.float16, mobula.bfloat16) else first]

    def forward(self, *boxes: Any) -> None:
        start = 0
        for image, own in enumerate(boxes):
            kernels.number(own.shape[0], own, image, start, self.y)
            start += own.shape[0]

    def backward(self, dy: Any) -> None:
        return None


@mobula.op.register("mobula_vision_batched_nms")
class BatchedNMS(Suppressing):
    """NMS in which a box suppresses only boxes of its own category."""

    mutates = ()

    def infer_shape(self, in_shape: list[Shape]) -> Any:
        shaped(self, "idxs", in_shape[2], *in_shape[0][:1])
        return in_shape, super().infer_shape(in_shape[:2])[1]

    def forward(self, boxes: Any, scores: Any, idxs: Any) -> Any:
        return self.suppress(boxes, scores, idxs)
