"""Gradients for arrays that have no autograd, such as NumPy's and CuPy's."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._errors import ArgumentTypeError, ArgumentValueError
from .._memory.protocol import Array
from .call import Call
from .record import Arrays, Flags
from .values import store


class Tape:
    """A finished forward pass, which can be differentiated any number of times.

    NumPy cannot tell when an array changes, so the tape keeps copies of what backward may read.
    """

    def __init__(self, call: Call, inputs: Arrays, outputs: Arrays) -> None:
        self.call = call
        self.inputs, self.outputs = (
            [None if array is None else call.adapter.copy(array) for array in arrays]
            for arrays in call.select_saved(inputs, outputs)
        )
        # One state cannot serve two backward passes at once.
        self._lock = threading.RLock()
        call.keep_state()

    def backward(self, gradients: Arrays, wanted: Flags, outputs: Arrays = ()) -> list[Array]:
        """If `outputs` are given, backward sees them in place of the visible ones."""
        dy = self._like_outputs(gradients, "gradient")
        saved = self._like_outputs(outputs, "value") if outputs else []
        saved += self.outputs[len(saved) :]
        with self._lock:
            return self.call.backward(dy, wanted, lambda: (self.inputs, saved))

    def _like_outputs(self, values: Sequence[Any], what: str) -> list[Array | None]:
        """Copies the values, so that a backward that works in place cannot change the caller's."""
        call, name = self.call, self.call.record.name
        if len(values) != call.visible:
            raise ArgumentTypeError(
                f"{name} has {call.visible} outputs and needs one {what} for each, but "
                f"{len(values)} were given."
            )
        copies: list[Array | None] = [None] * len(values)
        for k, (value, output) in enumerate(zip(values, call.outputs, strict=False)):
            label = f"{name}: the {what} of output {k}"
            if np.shape(value) not in ((), output.shape):
                raise ArgumentValueError(
                    f"{label} has shape {np.shape(value)}, but that output has {output.shape}."
                )
            if value is not None:
                copies[k] = call.adapter.empty(output)
                store(call.adapter, copies[k], value, label)
        return copies


def run_on_tape(call: Call, inputs: Arrays) -> tuple[list[Array], Tape]:
    """Runs a new call. Returns its visible outputs, and the tape for its backward pass."""
    call.prepare(inputs)
    call = call.with_residuals()
    outputs = call.forward(inputs)
    return outputs[: call.visible], Tape(call, inputs, outputs)
