"""The element types that arrays and kernels can have."""

from __future__ import annotations

import ctypes
import sys
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ._errors import ArgumentTypeError

# NumPy has no bfloat16. This stand-in is the one that MXNet uses.
bfloat16 = np.dtype([("bfloat16", "<u2")])


@dataclass(frozen=True, eq=False)
class DType:
    """One element type. There is a single instance of each, so they compare by identity."""

    name: str
    cpp: str
    kind: Literal["bool", "int", "uint", "float"]
    numpy: np.dtype[Any]
    lowest: int | float
    highest: int | float

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def accumulator(self) -> DType:
        """The dtype of `acc_t<T>`: float32 for the 16-bit floats, and otherwise this dtype."""
        return FLOAT32 if self.is_float and self.numpy.itemsize == 2 else self

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


def _integer(kind: Literal["int", "uint"], bits: int) -> DType:
    name = f"{kind}{bits}"
    limits = np.iinfo(name)
    return DType(name, f"::std::{name}_t", kind, np.dtype(name), int(limits.min), int(limits.max))


def _float(name: str, cpp: str, numpy: np.dtype[Any], digits: int, exponent: int) -> DType:
    highest = (2 - 2.0 ** (1 - digits)) * 2.0**exponent
    return DType(name, cpp, "float", numpy, -highest, highest)


BOOL = DType("bool", "bool", "bool", np.dtype(bool), 0, 1)
INT32, INT64, UINT64 = _integer("int", 32), _integer("int", 64), _integer("uint", 64)
BFLOAT16 = _float("bfloat16", "::mobula_ops::bfloat16", bfloat16, 8, 127)
FLOAT32 = _float("float32", "float", np.dtype("float32"), 24, 127)
FLOAT64 = _float("float64", "double", np.dtype("float64"), 53, 1023)

DTYPES = {
    dtype.name: dtype
    for dtype in (
        BOOL,
        *(_integer("int", bits) for bits in (8, 16)),
        INT32,
        INT64,
        *(_integer("uint", bits) for bits in (8, 16, 32)),
        UINT64,
        _float("float16", "::mobula_ops::half", np.dtype("float16"), 11, 15),
        BFLOAT16,
        FLOAT32,
        FLOAT64,
    )
}
_BY_NUMPY = {dtype.numpy: dtype for dtype in DTYPES.values()}


def from_numpy(dtype: np.dtype[Any]) -> DType | None:
    found = _BY_NUMPY.get(dtype)
    if found is None and dtype.name == "bfloat16" and dtype.isnative:  # From ml_dtypes.
        return BFLOAT16
    return found


def as_dtype(value: Any) -> DType | None:
    """Converts a NumPy or framework dtype, or a dtype's name. Returns None if it is unsupported."""
    if isinstance(value, DType):
        return value
    if value is None:  # NumPy would take it for float64.
        return None
    if type(value).__module__ == "torch":
        value = str(value).removeprefix("torch.")
    if isinstance(value, str) and value in DTYPES:
        return DTYPES[value]
    try:
        return from_numpy(np.dtype(value))
    except (TypeError, ValueError):
        return None


def _of_ctype(ctype: type) -> DType:
    return _BY_NUMPY[np.dtype(ctype)]


# Maps each number type that a declaration may name to its spelling in generated code and its dtype.
# The spelling cannot be derived from the dtype: `long` and `long long` are different C++ types with
# the same dtype.
CPP_TYPES: dict[str, tuple[str, DType]] = {
    spelling: (spelling, _of_ctype(ctype))
    for spelling, ctype in {
        "bool": ctypes.c_bool,
        "signed char": ctypes.c_byte,
        "unsigned char": ctypes.c_ubyte,
        "short": ctypes.c_short,
        "unsigned short": ctypes.c_ushort,
        "int": ctypes.c_int,
        "unsigned int": ctypes.c_uint,
        "long": ctypes.c_long,
        "unsigned long": ctypes.c_ulong,
        "long long": ctypes.c_longlong,
        "unsigned long long": ctypes.c_ulonglong,
        "float": ctypes.c_float,
        "double": ctypes.c_double,
    }.items()
}
CPP_TYPES |= {
    f"{name}_t": (dtype.cpp, dtype) for name, dtype in DTYPES.items() if "int" in dtype.kind
}
# These are glibc's widths. If another C library differs, the wrapper's static_assert on the
# function's type fails.
CPP_TYPES |= {
    f"{sign}int_{kind}{bits}_t": CPP_TYPES[
        f"{sign}int{64 if kind == 'fast' and bits > 8 else bits}_t"
    ]
    for sign in ("", "u")
    for kind in ("fast", "least")
    for bits in (8, 16, 32, 64)
}
CPP_TYPES |= {
    "char": ("char", DTYPES["int8"]),
    "size_t": ("::std::size_t", _of_ctype(ctypes.c_size_t)),
    "uintptr_t": ("::std::uintptr_t", _of_ctype(ctypes.c_size_t)),
    "ssize_t": ("::ssize_t", _of_ctype(ctypes.c_ssize_t)),
    "ptrdiff_t": ("::std::ptrdiff_t", _of_ctype(ctypes.c_ssize_t)),
    "intptr_t": ("::std::intptr_t", _of_ctype(ctypes.c_ssize_t)),
    "half": (DTYPES["float16"].cpp, DTYPES["float16"]),
    "bfloat16": (BFLOAT16.cpp, BFLOAT16),
    "uint": CPP_TYPES["unsigned int"],
    "ushort": CPP_TYPES["unsigned short"],
    "ulong": CPP_TYPES["unsigned long"],
    "longlong": CPP_TYPES["long long"],
    "ubyte": CPP_TYPES["unsigned char"],
}


def numpy_storage(dtype: DType) -> np.dtype[Any]:
    """The NumPy dtype to allocate an array of `dtype` with.

    For bfloat16, ml_dtypes' type is preferred if it has been imported, because it has arithmetic.
    """
    if dtype is BFLOAT16 and "ml_dtypes" in sys.modules:
        scalar: type[np.generic] = sys.modules["ml_dtypes"].bfloat16
        return np.dtype(scalar)
    return dtype.numpy


def unsupported_dtype(dtype: object) -> ArgumentTypeError:
    return ArgumentTypeError(f"has the dtype {dtype}. Convert it to one of {', '.join(DTYPES)}.")
