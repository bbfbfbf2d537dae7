"""Reads the many kinds of Python number, and checks that one fits its parameter.

The messages here have no subject. The caller puts the kernel and the parameter in front.
"""

from __future__ import annotations

import ctypes
import math
import numbers
import operator
from typing import Any

import numpy as np

from .._dtypes import DTYPES, NARROW, DType, as_dtype
from .._errors import ArgumentTypeError, ArgumentValueError, summary
from .._memory.registry import memory_adapter_for

Number = Any  # An int, a float or a complex.


def _overflow(dtype: DType) -> float:
    """Half a step above the largest value, where rounding stops giving that value."""
    step = dtype.float_format.resolution * 2.0 ** (math.frexp(dtype.highest)[1] - 1)
    return dtype.highest + step / 2


def _underflow(dtype: DType) -> float:
    """Half of the smallest value, which rounds to 0. In float32 and float64 that is no error.

    A power such as Adam's `beta**step` rightly ends as 0, where an everyday `eps` never does.
    """
    form = dtype.float_format
    return 2.0 ** (form.lowest_exponent - form.fraction_bits - 1) if dtype in NARROW else 0.0


OVERFLOW = {dtype: _overflow(dtype) for dtype in DTYPES.values() if dtype.is_float}
UNDERFLOW = {dtype: _underflow(dtype) for dtype in OVERFLOW}


def read_number(value: Any) -> tuple[Number, DType | None]:
    """The number, and its dtype if it comes with one."""
    if type(value) in (int, float, bool, complex):
        return value, None
    if isinstance(value, ctypes._SimpleCData):
        if not isinstance(value, ctypes.c_void_p) and isinstance(value.value, int | float):
            return value.value, as_dtype(type(value))
    elif isinstance(value, np.generic):
        if dtype := as_dtype(value.dtype):
            return (float(value) if dtype.kind == "float" else value.item()), dtype
        if isinstance(value, np.floating):
            return float(value), None
    elif isinstance(value, numbers.Integral):
        return operator.index(value), None
    elif isinstance(value, numbers.Real):
        return float(value), None
    elif adapter := memory_adapter_for(type(value)):
        dtype, shape, _ = adapter.describe(value)
        if shape == ():
            return adapter.to_numpy(value).item(), dtype
        raise ArgumentTypeError(f"must be a number, not an array of shape {shape}.")
    elif getattr(value, "__name__", None) == "size":
        # `x.size` is the element count in NumPy and MXNet, but a method in PyTorch.
        array = getattr(value, "__self__", None)
        if memory_adapter_for(type(array)):
            return math.prod(array.shape), None  # type: ignore[union-attr]
    raise ArgumentTypeError(f"must be a number, not {summary(value)}.")


def fitted(number: Number, dtype: DType) -> Number:
    """The number as an int, a float or a complex, whichever `dtype` is."""
    if dtype.is_complex:
        return complex(fitted(number.real, dtype.part), fitted(number.imag, dtype.part))
    if isinstance(number, complex):
        raise ArgumentTypeError(f"is {number}, but {dtype} holds only real numbers.")
    if dtype.kind == "float":
        try:
            result = float(number)
        except OverflowError:
            raise ArgumentValueError(f"is {summary(number)}, too large for {dtype}.") from None
        if OVERFLOW[dtype] <= abs(result) < math.inf:
            raise ArgumentValueError(f"is {number}, too large for {dtype}.")
        if 0 < abs(result) <= UNDERFLOW[dtype]:
            raise ArgumentValueError(
                f"is {number}, which would become 0 in {dtype}. Declare it as a float."
            )
        return result
    if isinstance(number, float):
        if not number.is_integer():
            raise ArgumentValueError(f"is {number}, but {dtype} holds only whole numbers.")
        number = int(number)
    if not dtype.lowest <= number <= dtype.highest:
        shown = number if number.bit_length() < 200 else summary(number)
        raise ArgumentValueError(
            f"is {shown}, which does not fit {dtype} ({dtype.lowest} to {dtype.highest})."
        )
    return number


def read_address(value: Any) -> int:
    if isinstance(value, ctypes.c_void_p):
        return value.value or 0
    raise ArgumentTypeError(f"must be a ctypes.c_void_p, not {summary(value)}.")
