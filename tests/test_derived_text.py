"""The C++ that the compiler prints, so that any change to it shows as a diff.

Other tests check that this code is right. After a change that is meant to alter it, run
`python tests/test_derived_text.py` to rewrite the files in derived_text/, and read the diff.
"""

import runpy
from pathlib import Path

import pytest
from derivations import derived_text, printed
from derived_cases import CASES, operator_for
from forward_cases import SOURCE

import mobula

FOLDER = Path(__file__).with_name("derived_text")
BENCHMARKS = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/sources.py"))
LIBRARY = (
    *("Beta", "BoxIoU", "DeformAttention", "DeformPSROIPool", "Dropout", "Gamma", "LayerNorm"),
    *("Normal", "PSROIPool", "RMSNorm", "ROIAlignRotated", "Uniform"),
)


def built_in(name, **options):
    return lambda: derived_text(getattr(mobula.op, name), **options)


def benchmark(source, signature, **options):
    return lambda: derived_text(
        mobula.from_kernel(BENCHMARKS[source], signature, publish=False), **options
    )


def construct(name, **options):
    return lambda: derived_text(operator_for(CASES[name]), **options)


def forward(source, name, *values, **options):
    return lambda: printed(getattr(mobula.load_source(source), name), *values, **options).text


SCAN = "GATED_SCAN", "a[n, steps], b[n, steps] -> y[n, steps]"
TEXTS = {
    **{name: built_in(name) for name in LIBRARY},
    "RMSNorm_float16": built_in("RMSNorm", dtype="float16", wanted=("x",)),
    "attention": benchmark(
        "DEFORMABLE_ATTENTION",
        BENCHMARKS["ATTENTION_SIGNATURE"],
        wanted=("image", "places", "weights"),
    ),
    "layer_norm": benchmark("LAYER_NORM", "x[n, c], w[c] -> y[n, c]", wanted=("x", "w")),
    "softmax": benchmark("SOFTMAX_IN_FOUR_CALLS", "x[n, c] -> y[n, c]", wanted=("x",)),
    "scan": benchmark(*SCAN, wanted=("a", "b")),
    "scan_tangent": benchmark(*SCAN, tangents=(("a",),), is_reverse=False),
    "scan_second": benchmark(*SCAN, tangents=(("a",),), wanted=("a", "b")),
    "loops": construct("loops of any length", wanted=("x",)),
    "barriers": construct("barriers between loops", wanted=("x", "w")),
    "atomics": construct("gathers and atomics", wanted=("x", "w")),
    "groups": construct("groups", wanted=("x",)),
    **{f"forward_{name}": forward(SOURCE, name) for name in ("messages", "phases", "groups")},
    "scan_in_lanes": benchmark(*SCAN, wanted=("a", "b"), lanes=True),
    "softmax_in_lanes": forward(
        BENCHMARKS["SOFTMAX_IN_FOUR_CALLS"], "softmax", "float32", lanes=True
    ),
    "forward_in_place": forward(SOURCE, "in_place", "float16", 50),
}


@pytest.mark.parametrize("name", TEXTS)
def test_a_kernel_is_printed_as_it_was(name):
    assert TEXTS[name]() == (FOLDER / f"{name}.txt").read_text()


if __name__ == "__main__":
    for name, text in TEXTS.items():
        (FOLDER / f"{name}.txt").write_text(text())
