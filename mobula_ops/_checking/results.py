"""The outputs and gradients of one run of an operator, and how two runs are compared."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._dtypes import DType
from .._memory.numpy_memory import index_of

# The relative error that is allowed. Any other dtype may be off by one step.
_TOLERANCES = {"float64": 1e-6, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
_ROUNDINGS = 4


class Values(NamedTuple):
    # A dtype that NumPy lacks is held as float32.
    array: Any
    dtype: DType


# The keys are what a message calls each array: "output 0", "the gradient of 'x'".
Results = dict[str, Values]


class Failure(Exception):
    pass


class Skip(Exception):
    pass


def compare(
    found: Results,
    expected: Results,
    other: str,
    *,
    coarsest: DType | None = None,
    scale: float = 1,
) -> None:
    """Raises Failure unless all that was found agrees to rounding with what `other` gave."""
    for label, (array, dtype) in found.items():
        wanted = expected[label].array
        if array.shape != wanted.shape:
            raise Failure(f"{label} has the shape {array.shape}, but {other} gives {wanted.shape}.")
        kinds = [d for d in (dtype, expected[label].dtype, coarsest) if d and d.is_float]
        with np.errstate(all="ignore"):
            is_wrong = (array != wanted) & ~((array != array) & (wanted != wanted))
            if dtype.is_float:
                is_wrong &= ~_is_near(array, wanted, dtype, *max(map(_precision, kinds)), scale)
        if is_wrong.any():
            index = index_of(np.flatnonzero(is_wrong)[0], array.shape)
            raise Failure(
                f"{label} is {array[index]:.8g} at index {index}, but {other} gives "
                f"{wanted[index]:.8g}. {is_wrong.sum()} of {array.size} elements differ."
            )


def _precision(dtype: DType) -> tuple[float, float]:
    """Its tolerance and its resolution."""
    resolution = dtype.float_format.resolution
    return _TOLERANCES.get(dtype.part.name, resolution), resolution


def _is_near(
    array: Any, wanted: Any, dtype: DType, tolerance: float, resolution: float, scale: float
) -> Any:
    """The bound allows for terms of the array's usual size that have cancelled in an element."""
    wanted = widest(wanted)
    bound = tolerance * (np.abs(wanted) + _usual(wanted)) + _ROUNDINGS * resolution * scale
    overflows = np.isinf(array) & (
        np.sign(array.real) * wanted.real > dtype.highest * (1 - tolerance)
    )
    return (np.isfinite(wanted) & (np.abs(array - wanted) <= bound)) | overflows


def is_drowned(array: Any, dtype: DType, scale: float) -> bool:
    """Whether the rounding that `compare` allows is over a tenth of these values."""
    return bool(0 < _usual(array) < 10 * _ROUNDINGS * dtype.float_format.resolution * scale)


def widest(array: Any) -> Any:
    return np.asarray(array, np.complex128 if np.iscomplexobj(array) else np.float64)


def _usual(array: Any) -> float:
    size = np.abs(widest(array))
    sizes = size[np.isfinite(size) & (size > 0)]
    return float(np.quantile(sizes, 0.75)) if sizes.size else 0


def first_difference(first: Any, second: Any) -> tuple[int, ...] | None:
    """The first index at which the two arrays differ in their bits."""
    bits = [np.ascontiguousarray(x).view(f"V{x.itemsize}") for x in (first, second)]
    places = np.flatnonzero(bits[0] != bits[1])
    return index_of(places[0], first.shape) if places.size else None


def are_identical(first: Results, second: Results) -> bool:
    return all(
        np.array_equal(array, second[label].array, equal_nan=True)
        for label, (array, _) in first.items()
    )
