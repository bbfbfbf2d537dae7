"""The functions of `mobula.testing` that come from MobulaOP."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._checking.differences import Differences
from .._dtypes import BFLOAT16
from .._errors import ArgumentValueError
from .._front_ends.operator import Operator, record_of
from .._memory.numpy_memory import index_of
from .._operators.arguments import split
from .._operators.frameworks import adapter_for
from .._operators.seeds import with_seed
from ..glue.numpy_adapter import ADAPTER as NUMPY


def to_numpy(x: Any) -> Any:
    """Any framework's array, a list or a number, as a NumPy array. bfloat16 becomes float32."""
    if adapter := adapter_for(type(x)):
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
    # This dtype is wide enough for any integer, so no difference wraps round.
    wide = np.result_type(first, second, np.longdouble)
    with np.errstate(all="ignore"):
        is_same = (first == second) | ((first != first) & (second != second))
        absolute = np.where(is_same, 0, np.abs(first.astype(wide) - second.astype(wide)))
        relative = np.where(is_same, 0, absolute / (np.abs(second.astype(wide)) + eps))
    for kind, errors, bound in (("absolute", absolute, atol), ("relative", relative, rtol)):
        if bound is not None and not np.all(errors <= bound):
            index = index_of(int(np.argmax(errors)), errors.shape)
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
    record = record_of(op, "gradcheck")
    given, parameters = split(record, to_tuple(inputs), kwargs or {})
    arrays = [None if x is None else to_numpy(x) for x in given]
    arrays, parameters = with_seed(record, NUMPY, arrays, parameters, default=0)
    wanted = [x is not None and x.dtype.kind in "fc" for x in arrays]
    differences = Differences(record, arrays, parameters, wanted)
    for k in np.flatnonzero(wanted).tolist():
        size = differences.inputs[k].size
        for flat in differences.random.permutation(size)[: _sample_count(sampling, size)]:
            if wrong := differences.mismatch(k, flat, eps, rtol, atol):
                raise AssertionError(f"The gradient of input {k} of {op.__name__} {wrong}")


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
