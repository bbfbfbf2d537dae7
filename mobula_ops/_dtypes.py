"""The element types that arrays and kernels can have."""

from __future__ import annotations

import ctypes
import sys
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from ._errors import ArgumentTypeError


class FloatFormat(NamedTuple):
    """How the bits of a floating-point number are used."""

    exponent_bits: int
    fraction_bits: int
    # Without infinities, the highest exponent holds numbers too, and only one NaN.
    has_infinity: bool = True

    @property
    def lowest_exponent(self) -> int:
        """That of the smallest normal number."""
        return 2 - (1 << self.exponent_bits - 1)

    @property
    def highest_bits(self) -> int:
        """Those of the largest finite number."""
        beyond = 1 << self.fraction_bits if self.has_infinity else 1
        return (1 << self.exponent_bits + self.fraction_bits) - beyond - 1

    @property
    def nan_bits(self) -> int:
        return self.highest_bits + 1 | 1 << self.fraction_bits - 1

    @property
    def highest(self) -> float:
        exponent, fraction = divmod(self.highest_bits, 1 << self.fraction_bits)
        return (1 + fraction * self.resolution) * 2.0 ** (exponent - 1 + self.lowest_exponent)

    @property
    def resolution(self) -> float:
        """The distance from 1 to the next number."""
        return 2.0**-self.fraction_bits


class Codes(NamedTuple):
    """The numbers by which other programs know a dtype."""

    dlpack: int = -1
    onnx: int = -1
    xla: int = -1


@dataclass(frozen=True, eq=False)
class DType:
    """One element type. There is a single instance of each, so they compare by identity."""

    name: str
    cpp: str
    kind: Literal["bool", "int", "uint", "float", "complex"]
    numpy: np.dtype[Any]
    lowest: int | float
    highest: int | float
    codes: Codes = Codes()  # noqa: RUF009
    # For a complex dtype, that of each part.
    float_format: FloatFormat = FloatFormat(0, 0)  # noqa: RUF009

    @property
    def is_float(self) -> bool:
        """Whether it is real or complex floating-point, and so can have a gradient."""
        return self.kind in ("float", "complex")

    @property
    def is_complex(self) -> bool:
        return self.kind == "complex"

    @property
    def is_stand_in(self) -> bool:
        """Whether NumPy lacks it. `numpy` is then a record, as MXNet uses for bfloat16."""
        return self.numpy.names is not None

    @property
    def accumulator(self) -> DType:
        """The dtype of `acc_t<T>`: float32 for the narrower floats, and otherwise this dtype."""
        return FLOAT32 if self.is_float and self.numpy.itemsize < 4 else self

    @property
    def part(self) -> DType:
        """The dtype of a complex number's two parts. Any other dtype gives itself."""
        return DTYPES[f"float{4 * self.numpy.itemsize}"] if self.is_complex else self

    @property
    def as_complex(self) -> DType | None:
        """The dtype whose parts have this one."""
        return next((x for x in DTYPES.values() if x.is_complex and x.part is self), None)

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


def _integer(kind: Literal["int", "uint"], bits: int, codes: Codes) -> DType:
    name = f"{kind}{bits}"
    limits = np.iinfo(name)
    return DType(name, f"::std::{name}_t", kind, np.dtype(name), limits.min, limits.max, codes)


def _float(name: str, cpp: str, form: FloatFormat, codes: Codes) -> DType:
    size = (1 + form.exponent_bits + form.fraction_bits) // 8
    numpy = np.dtype(name if hasattr(np, name) else [(name, f"<u{size}")])
    kind: Any = "complex" if numpy.kind == "c" else "float"
    return DType(name, cpp, kind, numpy, -form.highest, form.highest, codes, form)


# An exported library numbers these in their order, so a new row goes last. A new format of float
# also needs its lines in mobula/narrow_floats.h.
_ROWS = (
    DType("bool", "bool", "bool", np.dtype(bool), 0, 1, Codes(6, 9, 1)),
    _integer("int", 8, Codes(0, 3, 2)),
    _integer("int", 16, Codes(0, 5, 3)),
    _integer("int", 32, Codes(0, 6, 4)),
    _integer("int", 64, Codes(0, 7, 5)),
    _integer("uint", 8, Codes(1, 2, 6)),
    _integer("uint", 16, Codes(1, 4, 7)),
    _integer("uint", 32, Codes(1, 12, 8)),
    _integer("uint", 64, Codes(1, 13, 9)),
    _float("float16", "::mobula_ops::half", FloatFormat(5, 10), Codes(2, 10, 10)),
    _float("bfloat16", "::mobula_ops::bfloat16", FloatFormat(8, 7), Codes(4, 16, 16)),
    _float("float32", "float", FloatFormat(8, 23), Codes(2, 1, 11)),
    _float("float64", "double", FloatFormat(11, 52), Codes(2, 11, 12)),
    _float(
        "float8_e4m3fn", "::mobula_ops::float8_e4m3fn", FloatFormat(4, 3, False), Codes(10, 17, 20)
    ),
    _float("float8_e5m2", "::mobula_ops::float8_e5m2", FloatFormat(5, 2), Codes(12, 19, 19)),
    _float("complex64", "::std::complex<float>", FloatFormat(8, 23), Codes(5, 14, 15)),
    _float("complex128", "::std::complex<double>", FloatFormat(11, 52), Codes(5, 15, 18)),
)
DTYPES = {dtype.name: dtype for dtype in _ROWS}
BOOL, INT32, INT64, UINT64 = (DTYPES[name] for name in ("bool", "int32", "int64", "uint64"))
BFLOAT16, FLOAT32, FLOAT64 = (DTYPES[name] for name in ("bfloat16", "float32", "float64"))
# The floats that are only for storage.
NARROW = tuple(dtype for dtype in _ROWS if dtype is not dtype.accumulator)
bfloat16 = BFLOAT16.numpy
_BY_NUMPY = {dtype.numpy: dtype for dtype in _ROWS}


def from_numpy(dtype: np.dtype[Any]) -> DType | None:
    found = _BY_NUMPY.get(dtype)
    if found is None and dtype.isnative:  # It may be from ml_dtypes.
        return DTYPES.get(dtype.name)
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
    **{dtype.cpp.rpartition(":")[2]: (dtype.cpp, dtype) for dtype in NARROW},
    "uint": CPP_TYPES["unsigned int"],
    "ushort": CPP_TYPES["unsigned short"],
    "ulong": CPP_TYPES["unsigned long"],
    "longlong": CPP_TYPES["long long"],
    "ubyte": CPP_TYPES["unsigned char"],
}


def numpy_storage(dtype: DType) -> np.dtype[Any]:
    """The NumPy dtype to allocate an array of `dtype` with.

    ml_dtypes' type is preferred to a stand-in if it has been imported, because it has arithmetic.
    """
    if dtype.is_stand_in and "ml_dtypes" in sys.modules:
        scalar: type[np.generic] = getattr(sys.modules["ml_dtypes"], dtype.name)
        return np.dtype(scalar)
    return dtype.numpy


def unsupported_dtype(dtype: object) -> ArgumentTypeError:
    return ArgumentTypeError(f"has the dtype {dtype}. Convert it to one of {', '.join(DTYPES)}.")
