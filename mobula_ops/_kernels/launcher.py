"""Builds the native launcher, and gives it a pattern for each call that it could have made.

The structs here are those of templates/launcher/.
"""

from __future__ import annotations

import ctypes
import logging
import os
import struct
import sys
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import config
from .._build.abi import ffi
from .._build.toolchain import Settings, current_settings
from .._dtypes import UINT64, DType
from .._errors import MobulaError
from .._memory.protocol import CPU, Device
from .._source.signature import Form, Parameter, Signature
from .._source.source import Source
from ..templates import INCLUDE_DIR
from . import ordering, reports, threads
from .binding import ABSENT
from .scalars import OVERFLOW, UNDERFLOW
from .slots import HEADER, NO_SEED_ARRAY, Specialisation, header_flags
from .unit import Unit

_MOST_SLOTS = 128
_CONSTANT, _INTEGER, _REAL, _NUMPY, _TORCH = range(5)
_RESULTS = {"int": 1, "uint": 2, "float": 3, "bool": 4}
_PATTERN, _RULE = struct.Struct("=QqqqqqqqqQ"), struct.Struct("=qQqQqqqqqqqdd")

# A pattern is the number of the settings that it is valid for, its bytes, and the objects that
# those bytes point to.
Pattern = tuple[int, bytes, object]

# The glue adds a function here to teach the launcher to read a framework's arrays.
pending_readers: list[Callable[[Launcher], None]] = []


class _Rule(NamedTuple):
    """How to check one argument and where to store it. pattern.h explains the fields."""

    reading: int
    example: object
    slot: int = 0
    dtype: object = 0
    rank: int = 0
    writes: bool = False
    item_size: int = 0
    size_slot: int = 0
    may_clash: bool = False
    lowest: int | float = 0
    highest: int | float = 0
    overflow: float = 0
    underflow: float = 0

    def packed(self) -> bytes:
        dtype = id(self.dtype) if self.reading == _NUMPY else self.dtype
        return _RULE.pack(*self._replace(example=id(self.example), dtype=dtype))


class Launcher:
    def __init__(self, parts: Sequence[Any]) -> None:
        self.method, self._dtype_of, self._connect_torch, self.key_of_tensors, state = parts
        self._state = (ctypes.c_int64 * 5).from_address(state)
        self._numbers: dict[Settings, int] = {}
        self._readings: dict[type, int] = {np.ndarray: _NUMPY}
        self._follow_settings()
        config._listeners.append(self._follow_settings)
        os.register_at_fork(after_in_child=self._follow_settings)

    def _follow_settings(self) -> None:
        number = self._number(current_settings()) * config.USING_LAUNCHER
        counts = threads.fixed_count(), threads.default_count()
        self._state[:] = [number, *counts, config.MIN_PARALLEL_WORK, reports.REPORT_POINTER]

    def _number(self, settings: Settings) -> int:
        # The table keeps the first of any equal settings alive, so its id is never used again.
        return self._numbers.setdefault(settings, id(settings))

    def read_tensors(
        self, classes: Sequence[type], functions: Sequence[int], guard: Any, forward_level: Any
    ) -> None:
        """Sets up the reader of torch tensors in arrays.h, which describes these arguments."""
        addresses = struct.pack(f"={len(functions)}Q", *functions)
        self._connect_torch(addresses, guard, *forward_level, *classes)
        self._readings |= dict.fromkeys(classes, _TORCH)

    def pattern_of(
        self,
        signature: Signature,
        source: Source,
        function: Specialisation,
        settings: Settings,
        device: Device,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        is_bare: bool,
    ) -> Pattern | None:
        """The pattern of a call that the Python path has accepted, or None if that is too unusual.

        `settings` are the process's own, and not those that a GPU's build derives from them.
        """
        while pending_readers:
            pending_readers.pop()(self)
        resolved, layout, library, entry, facts = function
        given = {**dict(zip((p.name for p in signature.parameters), args, strict=False)), **kwargs}
        rules = {name: _constant(value) for name, value in given.items()}
        slots: list[int | float] = [0] * layout.count
        origin = 0 if device == CPU else reports.origin_of(source, device.number)
        report = origin and reports.REPORT_POINTER, origin
        slots[: len(HEADER)] = 0, device.number, 0, *report, header_flags(facts, is_bare)
        counts_threads = signature.is_kernel and facts.counts_threads
        for k, parameter in enumerate(signature.parameters):
            value, dtype, start = given.get(parameter.name), resolved.dtypes[k], layout.starts[k]
            if value is not None and value is not ABSENT:
                layout.put(slots, k)
                is_number, size_slot = parameter.type.form is Form.NUMBER, layout.sizes.get(k, 0)
                if parameter.type.form is Form.RANDOM and not getattr(value, "shape", ()):
                    layout.put(slots, k, *NO_SEED_ARRAY)
                    is_number, dtype, start = True, UINT64, start + len(NO_SEED_ARRAY)
                rules[parameter.name] = (
                    _number_rule(value, start, dtype, is_count=counts_threads and k == 0)
                    if is_number and dtype
                    else self._array_rule(value, start, parameter, resolved.ranks[k], size_slot)
                )
        for name in {name for pair in facts.clashes for name in pair if rules.get(name)}:
            rules[name] = rules[name]._replace(may_clash=True)
        found = [rule for rule in rules.values() if rule]
        if (
            len(found) != len(args) + len(kwargs)
            or len(slots) > _MOST_SLOTS
            or signature.result.form is Form.ADDRESS
            or (resolved.result and resolved.result.is_complex)
        ):
            return None
        names, has_tensors = tuple(kwargs), any(rule.reading == _TORCH for rule in found)
        writes_floats = any(
            p.name in given and p.type.is_array and not p.type.const and dtype and dtype.is_float
            for p, dtype in zip(signature.parameters, resolved.dtypes, strict=True)
        )
        header = _PATTERN.pack(
            int(ffi.cast("uintptr_t", library.call)),
            entry,
            _RESULTS[resolved.result.kind] if resolved.result else 0,
            -1 if device == CPU else device.number,
            has_tensors,
            has_tensors and ordering.adds_in_any_order(facts, device == CPU),
            has_tensors and writes_floats,
            len(slots),
            len(found),
            id(names),
        )
        data = header + b"".join(rule.packed() for rule in found) + layout.pack(*slots)
        # Types are compared too, since True == 1, and NumPy's dtypes equal their names.
        kept = [(type(rule.example), rule) for rule in found]
        return self._number(settings), data, (names, device, kept)

    def _array_rule(
        self, value: Any, slot: int, parameter: Parameter, rank: int, size_slot: int
    ) -> Any:
        kind, writes = parameter.type, not parameter.type.const
        reading = kind.is_array and self._readings.get(type(value))
        dtype = self._dtype_of(reading, value, writes) if reading else None
        if not (reading and dtype):
            return None
        dtype = value.dtype if reading == _NUMPY else dtype
        rank = -1 if kind.form is Form.POINTER else rank
        return _Rule(reading, type(value), slot, dtype, rank, writes, value.itemsize, size_slot)


def _constant(value: Any) -> Any:
    """The rule for an argument that must stay the same: one left out, or a template argument."""
    is_plain = type(value) in (bool, int, str, type) or isinstance(value, np.dtype)
    return (is_plain or value is None or value is ABSENT) and _Rule(_CONSTANT, value)


def _number_rule(value: Any, slot: int, dtype: DType, is_count: bool) -> Any:
    kind = type(value)
    is_numpy = kind.__module__ == "numpy" and isinstance(value, np.generic)
    is_whole = kind in (int, bool) or (is_numpy and value.dtype.kind in "iu")
    if dtype.is_float:  # An imaginary part stays zero.
        is_real = is_whole or kind is float or (is_numpy and value.dtype.kind == "f")
        rule = _Rule(_REAL, kind, slot, overflow=OVERFLOW[dtype], underflow=UNDERFLOW[dtype])
        return is_real and rule
    lowest, highest = 0 if is_count else dtype.lowest, min(dtype.highest, 2**63 - 1)
    return is_whole and _Rule(_INTEGER, kind, slot, lowest=lowest, highest=highest)


def build() -> Launcher | None:
    """Compiles and loads the launcher. Gives None where that fails, as without Python's headers."""
    headers = dict.fromkeys(map(sysconfig.get_path, ("include", "platinclude")))
    if (
        sys.implementation.name != "cpython"
        or sysconfig.get_config_var("Py_GIL_DISABLED")
        or sys.maxsize < 2**62
        or not os.path.isfile(os.path.join(next(iter(headers)), "Python.h"))
    ):
        return None
    path = INCLUDE_DIR.parent / "launcher" / "launcher.cpp"
    flags = (
        *(f"-isystem{folder}" for folder in headers),
        f"-DMOBULA_PYTHON={sys.hexversion}{sys.abiflags}",
        "-Wl,--unresolved-symbols=ignore-all",
    )
    source = Source(path.read_text(), str(path), flags, (("-iquote", str(path.parent)),))
    try:
        unit, result = Unit(source), ffi.new("void**")
        settings = Settings(config.CXX, debug=False, optimise=True, openmp=False, rewrites=False)
        library, _ = unit.compiled(unit.contents.signatures["launcher_parts"], (), settings)
        library.call(0, bytes(8 * len(HEADER)), result)
    except (MobulaError, OSError) as error:
        logging.getLogger("mobula_ops").info("Calls stay in Python, with no launcher: %s", error)
        return None
    address = int(ffi.cast("uintptr_t", result[0]))
    return Launcher(ctypes.cast(address, ctypes.py_object).value) if address else None
