"""Converts the floats that NumPy itself lacks, such as bfloat16, to and from float32."""

from __future__ import annotations

import functools

import numpy as np

from .._dtypes import BFLOAT16, DType
from .protocol import Array


def decoded(array: Array, dtype: DType) -> Array:
    bits = array.view(f"u{array.itemsize}")
    if dtype is BFLOAT16:
        return np.asarray(bits.astype(np.uint32) << np.uint32(16)).view(np.float32)
    return np.asarray(_all_values(dtype)[bits])


def encoded(values: Array, dtype: DType) -> Array:
    """Rounds to the nearest value, with ties to even, and gives our stand-in dtype."""
    form, wide = dtype.float_format, np.array(values, np.float64, ndmin=1)
    size = np.fmin(np.abs(wide), 2 * dtype.highest)
    exponent = np.frexp(np.maximum(size, 2.0**form.lowest_exponent))[1] - 1
    # A fraction that is rounded up to the next power of two carries into the exponent.
    fraction = np.rint(np.ldexp(size, form.fraction_bits - exponent)).astype(np.int32)
    bits = (exponent - form.lowest_exponent << form.fraction_bits) + fraction
    bits = np.where(np.isnan(wide), form.nan_bits, np.minimum(bits, form.highest_bits + 1))
    bits |= np.signbit(wide) * (1 << 8 * dtype.numpy.itemsize - 1)
    return bits.astype(f"u{dtype.numpy.itemsize}").view(dtype.numpy).reshape(np.shape(values))


@functools.cache
def _all_values(dtype: DType) -> Array:
    form = dtype.float_format
    exponent, fraction = np.divmod(np.arange(128), 1 << form.fraction_bits)
    fraction |= np.minimum(exponent, 1) << form.fraction_bits
    sizes = np.ldexp(fraction, np.maximum(exponent - 1, 0) + form.lowest_exponent).astype("f4")
    sizes /= 1 << form.fraction_bits
    sizes[form.highest_bits + 1 :] = np.nan
    sizes[form.highest_bits + 1] = np.inf if form.has_infinity else np.nan
    return np.concatenate([sizes, -sizes])
