"""Sample inputs for ROIAlignRotated, and what the generic tests must know about it."""

from __future__ import annotations

import numpy as np

from mobula_ops.op_library.common.samples import pooling_case
from mobula_ops.op_library.common.traits import Sample, Traits


def _with_integer_boxes(sample: Sample) -> Sample:
    """Gives the boxes as integers, so that gradcheck leaves the batch indices whole."""
    (data, rois), parameters = sample
    return [data, np.round(rois).astype(int)], parameters


TRAITS = Traits(
    inputs_kept_when_empty=(0,),
    gradients_depend_on_threads=True,
    prepare_gradcheck=_with_integer_boxes,
    bad_parameters={"pooled_size": [0], "sampling_ratio": [1.5], "aligned": [2]},
)


def samples() -> dict[str, Sample]:
    """Maps each sample's title to its inputs, in float64, and its parameters."""
    random = np.random.default_rng(0)

    def turned(sample: Sample) -> Sample:
        (data, rois), parameters = sample
        low, high, angles = rois[:, 1:3], rois[:, 3:], random.uniform(-4, 4, len(rois))
        return [
            data,
            np.column_stack([rois[:, 0], (low + high) / 2, high - low, angles]),
        ], parameters

    return {
        "aligned": turned(pooling_case((2, 3, 9, 11), 8, 0.8, (3, 2), 0.5, 2, True)),
        "adaptive sampling": turned(pooling_case((1, 35, 7, 6), 4, 1.2, 2, 1.0, 0)),
    }
