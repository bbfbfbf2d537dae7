"""On 32 threads, no built-in operator takes memory out of proportion to its arrays."""

import json

from library import FOLDERS

# Each job is the shapes of the inputs, and the parameters. Most are lopsided, because scratch
# memory that is padded or repeated for each thread shows most there.
IMAGES = [(1, 9, 700, 700), (1, 1, 2, 500_000), (1, 1, 500_000, 2), (1, 100_000, 3, 3)]
POOLING = {"pooled_size": 3, "spatial_scale": 1}
BOXES = [[(1, 9, 700, 700), (1, 5)], [(1, 9, 64, 64), (5_000, 5)], [(1, 90_000, 3, 3), (2, 5)]]
JOBS = {
    "Conv2D": [([x, (2, x[1], 2, 2)], {}) for x in IMAGES],
    "DeformConv2D": [([x, (1, 8, x[2] - 1, x[3] - 1), (2, x[1], 2, 2)], {}) for x in IMAGES],
    "FakeQuant": [([(2_000_000,)], {"scale": 0.1, "zero_point": 0, "qmin": -8, "qmax": 7})],
    "FocalLoss": [([(2_000_000,)] * 2, {})],
    "IoULoss": [([(500_000, 4)] * 2, {})],
    "NMS": [([(20_000, 4), (20_000,)], {"iou_threshold": 0.5})],
    "PSROIAlign": [(shapes, {**POOLING, "sampling_ratio": 0}) for shapes in BOXES],
    "ROIAlign": [(shapes, {**POOLING, "sampling_ratio": 0}) for shapes in BOXES],
    "ROIPool": [(shapes, POOLING) for shapes in BOXES],
    "Remap": [([x, (1, 2, 2, 2)], {}) for x in IMAGES],
    "Resize": [([x], {"size": size}) for x in IMAGES for size in (2, x[2:])],
    "Softmax": [([x], {"axis": axis}) for x in IMAGES[1:3] for axis in (2, 3)],
    "Sum": [([(2_000_000,)], {})],
    "Transpose2D": [([shape], {}) for shape in [(2, 1_000_000), (1_000_000, 2)]],
    "WarpAffine": [([x, (1, 2, 3)], {"size": x[2:]}) for x in IMAGES],
    "WarpPerspective": [([x, (1, 3, 3)], {"size": x[2:]}) for x in IMAGES],
    **{name: [([(2_000_000,)], {})] for name in ("Dropout", "Poisson")},
    **{name: [([(2_000_000,)] * 2, {})] for name in ("Beta", "Gamma", "Normal", "Uniform")},
    **{name: [([(2_000, 1_000), (1_000,)], {})] for name in ("LayerNorm", "RMSNorm")},
    "BoxIoU": [([(2_000, 4), (1_000, 4)], {})],
    "CvtColor": [([(1, 3, 700, 700)], {"mode": "RGB2YUV"})],
}
# These give each thread a copy of an image's gradient, within the bound for derived gradients.
WITH_COPIES = {"DeformAttention", "DeformPSROIPool", "PSROIPool", "ROIAlignRotated"}

MEASURE = r"""
    import json, re, sys, mobula, numpy as np
    mobula.config.HOST_NUM_THREADS = 32
    def status(name):
        return 1024 * int(re.search(name + r":\s+(\d+)", open("/proc/self/status").read())[1])
    def make(shape):
        values = np.random.default_rng(0).random(shape, np.float32)
        return np.float32([0, 0, 0, 699, 699]) + 0 * values if shape[1:] == [5] else values
    def run(name, inputs, parameters):
        out, pullback = mobula.vjp(getattr(mobula.op, name), *inputs, **parameters)
        return [out, *(pullback(out) if out.dtype.kind == "f" else ())]
    for name, jobs in json.loads(sys.argv[1]).items():
        for shapes, parameters in jobs:
            inputs = [*map(make, shapes)]
            run(name, inputs, parameters)
            open("/proc/self/clear_refs", "w").write("5")  # This resets the peak.
            before = status("VmRSS")
            size = sum(x.nbytes for x in (*inputs, *run(name, inputs, parameters)) if x is not None)
            if (growth := status("VmHWM") - before) > 3 * size + (32 << 20):
                print(f"{name}{shapes} takes {growth >> 20} MB for arrays of {size >> 20} MB")
"""


def test_forward_and_backward_take_at_most_three_times_their_arrays_and_32_mb(python):
    assert {*JOBS, *WITH_COPIES} == {*FOLDERS}
    # With this setting, the C library returns large blocks to the system as soon as they are freed.
    assert python(MEASURE, json.dumps(JOBS), env={"MALLOC_MMAP_THRESHOLD_": 65536}) == ""
