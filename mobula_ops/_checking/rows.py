"""Tests the claim of `batched_inputs`: cutting the rows in two must change no result."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._memory.protocol import CPU, Description
from .._operators import batching
from .._operators.call import Call
from .._operators.tape import run_on_tape
from ..glue.numpy_adapter import ADAPTER as NUMPY
from .results import Failure, Results, Skip, Values, compare
from .sample import Sample, seed


def check_rows(sample: Sample) -> str:
    record, whole = sample.record, Call(sample.record, NUMPY, sample.parameters)
    whole.prepare(_inputs(sample, slice(None)))
    if batching.count_rows(whole) is None:
        raise Failure(
            "the inputs in `batched_inputs` and the outputs differ in their first length."
        )
    rows = record.count_rows(whole) if record.count_rows else None
    if rows is None or rows < 2:
        raise Skip("the samples have fewer than two rows")
    first, rest = _run(sample, whole, slice(1)), _run(sample, whole, slice(1, None))
    # The rows share every other input, whose gradient is therefore a sum over them.
    shared = {
        sample.gradient_label(k) for k in range(len(sample.inputs)) if not record.input(k).has_rows
    }
    joined = {}
    for label, (array, dtype) in first.items():
        parts = array, rest[label].array
        joined[label] = Values(
            parts[0] + parts[1] if label in shared else np.concatenate(parts), dtype
        )
    expected = _run(sample, whole, slice(None))
    other = "one call on all the rows, against `batched_inputs`,"
    compare(joined, expected, other, coarsest=sample.coarsest, scale=sample.scale)
    return f"1 row and {rows - 1}, against all {rows}"


def _inputs(sample: Sample, rows: slice) -> list[Any]:
    arrays: list[Any] = [None] * len(sample.inputs)
    for k, x in enumerate(sample.inputs):
        if x:
            values = x.array[rows] if sample.record.input(k).has_rows and x.array.ndim else x.array
            arrays[k] = NUMPY.converted(values, Description(x.dtype, values.shape, CPU))
    return arrays


def _run(sample: Sample, whole: Call, rows: slice) -> Results:
    inputs = _inputs(sample, rows)
    outputs, tape = run_on_tape(Call(sample.record, NUMPY, sample.parameters), inputs)
    described = enumerate(whole.outputs[: whole.visible])
    dy = [seed(k, y)[rows] if y.dtype.is_float else None for k, y in described]
    gradients = tape.backward(dy, sample.wanted) if any(sample.wanted) else []
    written = [inputs[k] for k in sample.record.written(inputs)]
    return {
        label: Values(NUMPY.to_numpy(array), NUMPY.describe(array).dtype)
        for label, array in sample.labelled([*outputs, *written], gradients).items()
    }
