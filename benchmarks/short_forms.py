"""Each hand-written operator of the library, against one forward kernel that does the same."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import library
import torch
from checking import agree
from timing import Row, against_best, median_seconds

import mobula
from mobula.op_library import LIBRARY_DIR

KERNELS = mobula.load_file(
    Path(__file__).with_suffix(".cpp"), include_dirs=[Path(LIBRARY_DIR, "common")]
)
_POOLING = "data[n, c, h, w], rois[k, 5] -> y[k, {0}, 7, 7] where {1}count = k * 49"
_WARPING = "x[n, c, h, w], {} -> y[n, c, h, w] where count = n * c"


def short(kernel: str, signature: str, overwrites: bool = True, **parameters: Any) -> Any:
    written = ["y"] * overwrites
    op = mobula.from_kernel(getattr(KERNELS, kernel), signature, overwrites=written, publish=False)
    return functools.partial(op, **parameters)


# The keys are cases of library.py. NMS is missing, since a signature cannot give its length.
FORMS = {
    "Transpose2D": short("transpose", "x[m, n] -> y[n, m]"),
    "FocalLoss with backward": short("focal", "logits[n], targets[n] -> y[n]"),
    "IoULoss with backward": short("iou", "preds[n, 4], targets[n, 4] -> y[n, 1]"),
    "Conv2D with backward": short(
        "convolve",
        """x[n, c, h, w], weight[outputs, c, 3, 3], bias[outputs] -> y[n, outputs, h, w]
        where count = n * outputs""",
        False,
    ),
    "DeformConv2D with backward": short(
        "deform",
        """x[n, c, h, w], offset[n, 18, h, w], weight[outputs, c, 3, 3], bias[outputs],
        mask[n, 9, h, w] -> y[n, outputs, h, w] where count = n * h * w""",
        False,
    ),
    "ROIAlign with backward": short(
        "align", _POOLING.format("channels", "channels = c, "), False, IsPositionSensitive=False
    ),
    "PSROIAlign with backward": short(
        "align",
        _POOLING.format("channels", "channels = c // 49, "),
        False,
        IsPositionSensitive=True,
    ),
    "ROIPool with backward": short("pool", _POOLING.format("c", ""), False),
    "Resize": short("resize", "x[*n, h, w] -> y[*n, 256, 256] where count = n * 256"),
    "Remap with backward": short("remap", _WARPING.format("map[n, h, w, 2]")),
    "WarpAffine with backward": short("warp", _WARPING.format("matrix[n, rows, 3]")),
    "WarpPerspective with backward": short("warp", _WARPING.format("matrix[n, rows, 3]")),
}


def measure(is_chosen: Callable[[str], bool]) -> Iterator[Row]:
    for name, form in FORMS.items():
        if is_chosen(title := f"Short form of {name}"):
            torch.manual_seed(0)
            case = library.CASES[name](1)
            runs = {"ours": case.passes(form, case.inputs)}
            runs["the library's"] = case.passes(case.ours, case.inputs)
            agree(title, runs["ours"](), runs["the library's"](), case.kinks)
            yield against_best(title, median_seconds(runs, rounds=5), None)
