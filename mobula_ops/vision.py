"""The functions of `torchvision.ops`, with the same arguments and results, on every framework."""

from __future__ import annotations

import numbers
import os
from typing import Any

from ._errors import ArgumentTypeError, ArgumentValueError, summary
from ._loading.folders import LIBRARY_DIR, load_folder
from ._memory.protocol import Array

__all__ = [
    "batched_nms",
    "box_iou",
    "deform_conv2d",
    "nms",
    "ps_roi_align",
    "ps_roi_pool",
    "roi_align",
    "roi_pool",
    "sigmoid_focal_loss",
]

_Size = int | tuple[int, int]
_FORMATS = ("xyxy", "xywh", "cxcywh")


def _built_in(name: str) -> Any:
    """The library's own operator, whatever a user has published under that name."""
    return getattr(load_folder(os.path.join(LIBRARY_DIR, name), publishes=False).op, name)


_ROI_ALIGN, _ROI_POOL = _built_in("ROIAlign"), _built_in("ROIPool")
_PS_ROI_ALIGN, _PS_ROI_POOL = _built_in("PSROIAlign"), _built_in("PSROIPool")
_NMS, _BOX_IOU, _DEFORM_CONV2D = _built_in("NMS"), _built_in("BoxIoU"), _built_in("DeformConv2D")

_helpers = load_folder(os.path.join(LIBRARY_DIR, "for_vision"), publishes=True).op
_BATCHED_NMS, _CORNERS = _helpers.mobula_vision_batched_nms, _helpers.mobula_vision_corners
_FOCAL_LOSS, _JOIN_BOXES = _helpers.mobula_vision_focal_loss, _helpers.mobula_vision_rois


def roi_align(
    input: Array,
    boxes: Array | list[Array],
    output_size: _Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Array:
    """Averages bilinear samples of `input` (N, C, H, W) over a grid of bins in each box.

    `boxes` is (K, 5), with each box's batch index first, or a list with each image's (K, 4).
    """
    return _ROI_ALIGN(input, _rois(boxes), output_size, spatial_scale, sampling_ratio, aligned)


def roi_pool(
    input: Array, boxes: Array | list[Array], output_size: _Size, spatial_scale: float = 1.0
) -> Array:
    """Like `roi_align`, but takes the largest pixel of each bin."""
    return _ROI_POOL(input, _rois(boxes), output_size, spatial_scale)


def ps_roi_align(
    input: Array,
    boxes: Array | list[Array],
    output_size: _Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
) -> Array:
    """Like `roi_align`, but each bin reads its own channels."""
    return _PS_ROI_ALIGN(input, _rois(boxes), output_size, spatial_scale, sampling_ratio)


def ps_roi_pool(
    input: Array, boxes: Array | list[Array], output_size: _Size, spatial_scale: float = 1.0
) -> Array:
    """Averages the pixels of each bin, which reads its own channels."""
    return _PS_ROI_POOL(input, _rois(boxes), output_size, spatial_scale)


def nms(boxes: Array, scores: Array, iou_threshold: float) -> Array:
    """Non-maximum suppression: the indices of the boxes to keep, by falling score."""
    return _NMS(boxes, scores, iou_threshold)


def batched_nms(boxes: Array, scores: Array, idxs: Array, iou_threshold: float) -> Array:
    """Like `nms`, but a box suppresses only those that have the same category in `idxs`."""
    return _BATCHED_NMS(boxes, scores, idxs, iou_threshold)


def box_iou(boxes1: Array, boxes2: Array, fmt: str = "xyxy") -> Array:
    """The intersection over union (..., N, M) of boxes (..., N, 4) and boxes (..., M, 4)."""
    if fmt not in _FORMATS:
        raise ArgumentValueError(f"box_iou(): 'fmt' must be one of {_FORMATS}, not {fmt!r}.")
    # A symbol of MXNet's has no dtype.
    dtypes = [str(getattr(boxes, "dtype", "float32")) for boxes in (boxes1, boxes2)]
    result = "float64" if "float64" in dtypes[0] + dtypes[1] else "float32"
    if fmt != "xyxy" or not all(result in dtype for dtype in dtypes):
        boxes1 = _CORNERS(boxes1, format=_FORMATS.index(fmt), A=result)
        boxes2 = _CORNERS(boxes2, format=_FORMATS.index(fmt), A=result)
    return _BOX_IOU(boxes1, boxes2)


def deform_conv2d(
    input: Array,
    offset: Array,
    weight: Array,
    bias: Array | None = None,
    stride: _Size = (1, 1),
    padding: _Size = (0, 0),
    dilation: _Size = (1, 1),
    mask: Array | None = None,
) -> Array:
    """A convolution whose sampling points are moved by `offset` and weighted by `mask`."""
    return _DEFORM_CONV2D(input, offset, weight, bias, mask, stride, padding, dilation)


def sigmoid_focal_loss(
    inputs: Array, targets: Array, alpha: float = 0.25, gamma: float = 2, reduction: str = "none"
) -> Array:
    """RetinaNet's loss. `alpha` is the weight of the positive targets, or -1 to weigh none."""
    for name, value in (("alpha", alpha), ("gamma", gamma)):
        if not isinstance(value, numbers.Real):  # An array would lose its gradient.
            raise ArgumentTypeError(
                f"sigmoid_focal_loss(): '{name}' must be a number, not {summary(value)}."
            )
    if not (0 <= alpha <= 1 or alpha == -1):
        raise ArgumentValueError(
            f"sigmoid_focal_loss(): 'alpha' must be from 0 to 1, or be -1, not {alpha!r}."
        )
    if reduction not in ("none", "mean", "sum"):
        raise ArgumentValueError(
            f"sigmoid_focal_loss(): 'reduction' must be 'none', 'mean' or 'sum', not {reduction!r}."
        )
    shapes = [getattr(x, "shape", None) for x in (inputs, targets)]
    if shapes[0] != shapes[1]:  # The formula would broadcast them.
        raise ArgumentValueError(
            f"sigmoid_focal_loss(): 'inputs' has the shape {shapes[0]}, but 'targets' {shapes[1]}."
        )
    weights = (1.0, 1.0) if alpha == -1 else (float(alpha), 1.0 - alpha)
    loss = _FOCAL_LOSS(inputs, targets, *weights, float(gamma))
    return loss if reduction == "none" else getattr(loss, reduction)()


def _rois(boxes: Array | list[Array]) -> Array:
    # torch 2.8 cannot compile a union of types.
    if not isinstance(boxes, (list, tuple)):
        return boxes
    if not boxes:
        raise ArgumentValueError("The list of boxes is empty. It needs an array for each image.")
    return _JOIN_BOXES(*boxes)
