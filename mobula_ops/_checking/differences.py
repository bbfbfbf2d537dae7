"""Compares an operator's gradients with finite differences, on NumPy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._errors import ArgumentValueError
from .._memory.numpy_memory import index_of
from .._operators.call import Call
from .._operators.record import Parameters, Record
from .._operators.tape import run_on_tape
from ..glue.numpy_adapter import ADAPTER
from .results import widest


class Mismatch(NamedTuple):
    place: tuple[int, ...]
    analytic: float
    numeric: float

    def __str__(self) -> str:
        return (
            f"is {self.analytic:.8g} at index {self.place}, but central differences give "
            f"{self.numeric:.8g}. The outputs have random weights, which backward gets as dy."
        )


class Differences:
    """An operator's gradients at one point. They are computed in float64 if it takes that.

    A complex array is held as a real one, with a last axis for its two parts.
    """

    def __init__(
        self, record: Record, inputs: Sequence[Any], parameters: Parameters, wanted: Sequence[bool]
    ) -> None:
        self._record, self._parameters = record, parameters
        values = (x if x is None else ADAPTER.to_numpy(x) for x in inputs)
        self._arrays: list[Any] = [
            x if x is None else (widest(x) if x.dtype.kind in "fc" else x).copy() for x in values
        ]
        try:
            given, tape = run_on_tape(Call(record, ADAPTER, parameters), self._arrays)
        except TypeError:
            self._arrays = [x if x is None else x.copy() for x in inputs]
            given, tape = run_on_tape(Call(record, ADAPTER, parameters), self._arrays)
        self.inputs, outputs = [*map(_in_parts, self._arrays)], [*map(_in_parts, given)]
        self.random = np.random.default_rng(0)
        # With equal weights, any softmax or normalisation would pass with a gradient of zero.
        self._weights = [
            self.random.uniform(0.5, 1.5, y.shape).astype(y.dtype) if y.dtype.kind == "f" else None
            for y in outputs
        ]
        if not any(wanted) or all(weight is None for weight in self._weights):
            raise ArgumentValueError("gradcheck() needs a floating-point input and output.")
        pairs = zip(self._weights, given, strict=True)
        dy = [w.view(y.dtype)[..., 0] if y.dtype.kind == "c" else w for w, y in pairs]  # type: ignore[union-attr]
        self.gradients: list[Any] = [*map(_in_parts, tape.backward(dy, wanted))]
        self._resolution = max(float(np.finfo(w.dtype).eps) for w in self._weights if w is not None)

    def mismatch(
        self, k: int, flat: int, eps: float, rtol: float, atol: float | None
    ) -> Mismatch | None:
        """Compares the gradient of one element of input k, and gives None if it is right."""
        x = self.inputs[k]
        analytic, scale = float(self.gradients[k].flat[flat]), max(abs(float(x.flat[flat])), 1)

        def slope(step: float) -> tuple[float, float]:
            change, noise, _, widths = self._change(k, np.array([flat]), step)
            return change / widths[0], noise / widths[0]

        def agrees(numeric: float, noise: float) -> bool:
            bound = min(rtol * abs(numeric), math.inf if atol is None else atol)
            return abs(analytic - numeric) <= bound + noise

        step = max(eps, self._least_step(k) * scale)
        numeric, noise = slope(step)
        if agrees(numeric, noise):
            return None
        # A short step misleads if the kernel computes in float32, or where a curve is flat. So try
        # two long steps, combined so that the error from their length cancels.
        step = max(step, 2e-3 * scale)
        (near, noise), (far, _) = slope(step), slope(2 * step)
        if agrees((4 * near - far) / 3, 2 * noise):
            return None
        # Long steps mislead where a function bends on the scale of a small input, as log does.
        if 0 < (short := 2e-3 * abs(float(x.flat[flat]))) < step and short > 1e-30:
            (near, noise), (far, _) = slope(short), slope(2 * short)
            if noise < 0.01 * abs(analytic) and agrees((4 * near - far) / 3, 2 * noise):
                return None
        return Mismatch(index_of(flat, x.shape), analytic, numeric)

    def agree_together(self, k: int, group: Any) -> bool:
        """Moves many elements at once. False only means that they need a closer look."""
        scales = np.maximum(np.abs(self.inputs[k].flat[group]), 1)
        signs = self.random.choice([-1, 1], len(group)) * self.random.uniform(0.5, 1, len(group))
        steps = max(1e-6, self._least_step(k)) * scales * signs
        change, _, usual_noise, widths = self._change(k, group, steps)
        terms = self.gradients[k].flat[group] * widths
        # Rounding must not be able to hide a wrong element. With no gradient, nothing may move.
        typical = np.abs(terms[terms != 0]).mean() if terms.any() else 0
        is_resolved = usual_noise <= 0.1 * typical
        return bool(is_resolved and abs(terms.sum() - change) <= usual_noise + 1e-4 * typical)

    def is_resolved(self, k: int, flat: int) -> bool:
        """Whether `mismatch` could tell this element's gradient from one that is a tenth off."""
        size = abs(float(self.inputs[k].flat[flat]))
        for step in dict.fromkeys((2e-3 * max(size, 1), 2e-3 * (size or 1))):
            change, noise, usual_noise, widths = self._change(k, np.array([flat]), step)
            term = abs(self.gradients[k].flat[flat] * widths[0])
            if noise <= 0.1 * max(abs(change), term) or usual_noise == term == 0:
                return True
        return False

    def _least_step(self, k: int) -> float:
        """A step below this would be lost in rounding."""
        return math.sqrt(max(self._resolution, float(np.finfo(self.inputs[k].dtype).eps)))

    def _change(self, k: int, group: Any, steps: Any) -> tuple[float, float, float, Any]:
        """Moves a group of elements both ways, and measures the weighted sum of the outputs.

        Returns the sum's change, its worst and its usual rounding error, and the distances moved.
        """
        x = self.inputs[k]
        centre, places, results = x.flat[group], [], []
        for side in (steps, -steps):
            x.flat[group] = centre + side
            places.append(x.flat[group].astype(float))
            copies = [array if array is None else array.copy() for array in self._arrays]
            with np.errstate(all="ignore"):
                results.append(
                    map(_in_parts, ADAPTER.apply(self._record, copies, self._parameters))
                )
        x.flat[group] = centre
        change = noise = usual = 0.0
        for high, low, weight in zip(*results, self._weights, strict=True):
            if weight is not None:
                moved = (high != low) & ~(np.isnan(high) & np.isnan(low))
                size = np.abs(high, dtype=float)
                change += float(np.sum((high[moved].astype(float) - low[moved]) * weight[moved]))
                # A true gradient may be too small to move any output.
                noise += float(np.sum(size[moved]) + np.max(size[np.isfinite(size)], initial=0))
                usual += float(np.hypot.reduce(size[moved], initial=0))
        return (
            change,
            4 * self._resolution * noise,
            4 * self._resolution * usual,
            places[0] - places[1],
        )


def _in_parts(array: Any) -> Any:
    return array[..., None].view(array.real.dtype) if np.iscomplexobj(array) else array
