"""Assertions for the tests of kernels and operators."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._dtypes import BFLOAT16
from ._errors import ArgumentValueError
from ._operators.numpy_gradients import vjp
from ._operators.operator import Operator
from .glue.registry import adapter_for_type

__all__ = ["assert_almost_equal", "assert_file_exists", "gradcheck", "to_numpy", "to_tuple"]


def to_numpy(x: Any) -> Any:
    """Any framework's array, a list or a number, as a NumPy array. bfloat16 becomes float32."""
    if adapter := adapter_for_type(type(x)):
        return adapter.to_numpy(x)
    return np.asarray([to_numpy(item) for item in x] if isinstance(x, list | tuple) else x)


def to_tuple(x: Any) -> tuple[Any, ...]:
    """A list's or a tuple's items, or else the one value."""
    return tuple(x) if isinstance(x, list | tuple) else (x,)


def assert_file_exists(path: str | os.PathLike[str]) -> None:
    if not os.path.exists(path):
        raise AssertionError(f"There is no file {os.fspath(path)}.")


def assert_almost_equal(a: Any, b: Any, rtol: float = 1e-5, atol: float | None = 1e-8) -> None:
    """Requires both |a - b| <= atol, unless that is None, and |a - b| / (|b| + eps) <= rtol.

    eps is that of b's dtype, or float32's for integers. Shapes must match, except that a Python
    or NumPy scalar is broadcast. A NaN or an infinity must be the same on both sides.
    """
    first, second = to_numpy(a), to_numpy(b)
    if first.shape != second.shape and not (np.isscalar(a) or np.isscalar(b)):
        raise AssertionError(f"The shapes differ: {first.shape} and {second.shape}.")
    eps = np.finfo(second.dtype if second.dtype.kind in "fc" else np.float32).eps
    if "bfloat16" in str(getattr(b, "dtype", "")):
        eps = 2 - BFLOAT16.highest / 2.0**127
    first, second = np.broadcast_arrays(first, second)
    # Wide enough for any integer, and no difference wraps round.
    wide = np.result_type(first, second, np.longdouble)
    with np.errstate(all="ignore"):
        is_same = (first == second) | ((first != first) & (second != second))
        absolute = np.where(is_same, 0, np.abs(first.astype(wide) - second.astype(wide)))
        relative = np.where(is_same, 0, absolute / (np.abs(second.astype(wide)) + eps))
    for kind, errors, bound in (("absolute", absolute, atol), ("relative", relative, rtol)):
        if bound is not None and not np.all(errors <= bound):
            index = tuple(map(int, np.unravel_index(np.argmax(errors), errors.shape)))
            raise AssertionError(
                f"The {kind} error is {float(errors[index]):.3g} at index {index}, above "
                f"{bound:g}: {first[index]} against {second[index]}."
            )


def gradcheck(
    op: Operator,
    inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    eps: float = 1e-6,
    rtol: float = 1e-2,
    atol: float | None = None,
    sampling: int | float | None = None,
) -> None:
    """Compares `backward` with central differences, on NumPy, and raises AssertionError.

    `sampling` is how many elements of each input to try: a count, or a fraction as a float.
    Floating-point inputs are checked in float64 if the operator takes it.
    """
    arrays = [None if x is None else np.array(to_numpy(x)) for x in to_tuple(inputs)]
    wide = [x.astype(np.float64) if x is not None and x.dtype.kind == "f" else x for x in arrays]
    parameters = dict(kwargs or {})
    try:
        result, pullback = vjp(op, *wide, **parameters)
        arrays = wide
    except TypeError:
        result, pullback = vjp(op, *arrays, **parameters)
    outputs = to_tuple(result)
    random = np.random.default_rng(0)
    # With equal weights, any softmax or normalisation would pass with a gradient of zero.
    weights = [
        random.uniform(0.5, 1.5, y.shape).astype(y.dtype) if y.dtype.kind == "f" else None
        for y in outputs
    ]
    gradients = pullback(*weights)
    if all(gradient is None for gradient in gradients) or all(w is None for w in weights):
        raise ArgumentValueError("gradcheck() needs a floating-point input and output.")
    resolution = max(float(np.finfo(w.dtype).eps) for w in weights if w is not None)

    def slope(x: Any, index: tuple[int, ...], step: float) -> tuple[float, float]:
        """The weighted outputs' difference quotient, and how much of it rounding can explain."""
        centre, places, results = x[index], [], []
        for side in (step, -step):
            x[index] = centre + side
            places.append(float(x[index]))
            results.append(to_tuple(op(*arrays, **parameters)))
        x[index] = centre
        change = noise = 0.0
        for high, low, weight in zip(*results, weights, strict=True):
            if weight is not None:
                moved, size = high != low, np.abs(high, dtype=float)
                change += float(np.sum((high[moved].astype(float) - low[moved]) * weight[moved]))
                # A true gradient may be too small to move any output.
                noise += float(np.sum(size[moved]) + np.max(size[np.isfinite(size)], initial=0))
        width = places[0] - places[1]
        return change / width, 4 * resolution * noise / width

    def agrees(analytic: float, numeric: float, noise: float) -> bool:
        bound = min(rtol * abs(numeric), math.inf if atol is None else atol)
        return abs(analytic - numeric) <= bound + noise

    for number, (x, gradient) in enumerate(zip(arrays, gradients, strict=False)):
        if x is None or gradient is None:
            continue
        for flat in random.permutation(x.size)[: _sample_count(sampling, x.size)]:
            index = tuple(map(int, np.unravel_index(flat, x.shape)))
            analytic, scale = float(gradient[index]), max(abs(float(x[index])), 1)
            # A step below this would be lost in rounding.
            step = max(eps, max(resolution, float(np.finfo(x.dtype).eps)) ** 0.5 * scale)
            numeric, noise = slope(x, index, step)
            if agrees(analytic, numeric, noise):
                continue
            # A second opinion, for float32 arithmetic inside and for a slope of zero on a curve:
            # two long steps, combined so that the error from their length cancels.
            step = max(step, 2e-3 * scale)
            (near, noise), (far, _) = slope(x, index, step), slope(x, index, 2 * step)
            if not agrees(analytic, (4 * near - far) / 3, 2 * noise):
                raise AssertionError(
                    f"The gradient of input {number} of {op.__name__} is {analytic:.8g} at index "
                    f"{index}, but central differences give {numeric:.8g}. The outputs have "
                    "random weights, which backward gets as dy."
                )


def _sample_count(sampling: int | float | None, size: int) -> int:
    if sampling is None:
        return size
    if isinstance(sampling, numbers.Integral) and sampling > 0:
        return int(sampling)
    if isinstance(sampling, numbers.Real) and 0 < sampling <= 1:
        return math.ceil(sampling * size)
    raise ArgumentValueError(
        f"gradcheck(): sampling must be a positive count or a fraction up to 1, not {sampling!r}."
    )
