"""Builds the native launcher, and gives it a plan for each call that it could have made.

The structs here are those of templates/launcher/.
"""

from __future__ import annotations

import ctypes
import logging
import os
import struct
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import config
from .._build.abi import ffi
from .._build.library import Library
from .._build.toolchain import Settings, current_settings
from .._dtypes import DType
from .._errors import MobulaError
from .._source.signature import Form, Parameter, Signature
from .._source.source import Source
from ..glue.registry import adapter_for_type
from ..templates import INCLUDE_DIR
from . import reports, threads
from .deduction import Resolved
from .scalars import OVERFLOW
from .unit import Unit

_MOST_SLOTS = 128
_CONSTANT, _INTEGER, _REAL, _NUMPY, _TORCH = range(5)
_RESULTS = {"int": 1, "uint": 2, "float": 3, "bool": 4}
_PLAN, _RULE = struct.Struct("=QqqqqqQ"), struct.Struct("=qQqQqqqqd")
_HEADER_SLOTS = 6

# The number of the settings that it holds for, its bytes, and the objects that those point to.
Plan = tuple[int, bytes, object]


class Launcher:
    def __init__(self, parts: Sequence[Any]) -> None:
        self.method, self._dtype_of, self._connect_torch, self.outline, state = parts
        self._state = (ctypes.c_int64 * 4).from_address(state)
        self._numbers: dict[Settings, int] = {}
        self._readings: dict[type, int] = {np.ndarray: _NUMPY}
        self._asked: set[object] = set()
        self._follow_settings()
        config._listeners.append(self._follow_settings)
        os.register_at_fork(after_in_child=self._follow_settings)

    def _follow_settings(self) -> None:
        number = self._number(current_settings()) * config.USING_LAUNCHER
        counts = threads.fixed_count(), threads.default_count()
        self._state[:] = [number, *counts, reports.REPORT_POINTER]

    def _number(self, settings: Settings) -> int:
        # The table keeps the first of these alive, so that its id is never used again.
        return self._numbers.setdefault(settings, id(settings))

    def read_tensors(
        self, classes: tuple[type, type], functions: Sequence[int], vetoes: tuple[Any, ...]
    ) -> None:
        """Sets up arrays.h's reader of torch tensors."""
        self._connect_torch(struct.pack(f"={len(functions)}Q", *functions), vetoes, *classes)
        self._readings |= dict.fromkeys(classes, _TORCH)

    def plan(
        self,
        signature: Signature,
        resolved: Resolved,
        settings: Settings,
        function: tuple[Library, int],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Plan | None:
        """For a call whose arguments the Python path has accepted. None if they are unusual."""
        given = {**dict(zip((p.name for p in signature.parameters), args, strict=False)), **kwargs}
        rules = {name: _constant(value) for name, value in given.items()}
        slots = [0] * _HEADER_SLOTS
        for parameter, dtype, rank in zip(
            signature.parameters, resolved.dtypes, resolved.ranks, strict=True
        ):
            value, form = given.get(parameter.name), parameter.type.form
            slots += [value is not None] * (parameter.default is not None)
            if value is not None:
                is_count = signature.is_kernel and parameter is signature.parameters[0]
                rules[parameter.name] = (
                    _number_rule(value, len(slots), dtype, is_count)
                    if form is Form.NUMBER and dtype
                    else self._array_rule(value, len(slots), parameter, rank)
                )
            slots += [0] * (1 + rank + (form is Form.STRUCT))
        found = [rule for rule in rules.values() if rule]
        if (
            len(found) != len(args) + len(kwargs)
            or len(slots) > _MOST_SLOTS
            or signature.result.form is Form.ADDRESS
        ):
            return None
        (library, entry), names = function, tuple(kwargs)
        header = _PLAN.pack(
            int(ffi.cast("uintptr_t", library.call)),
            entry,
            _RESULTS[resolved.result.kind] if resolved.result else 0,
            any(rule[0] == _TORCH for rule in found),
            len(slots),
            len(found),
            id(names),
        )
        body = b"".join(
            _RULE.pack(reading, id(example), *rest) for reading, example, *rest in found
        )
        data = header + body + struct.pack(f"={len(slots)}q", *slots)
        # With the types, since True == 1, and NumPy's dtypes equal their names.
        return self._number(settings), data, (names, [(type(rule[1]), rule) for rule in found])

    def _array_rule(self, value: Any, slot: int, parameter: Parameter, rank: int) -> Any:
        kind, writes = parameter.type, not parameter.type.const
        reading = kind.is_array and self._reading(type(value))
        dtype = self._dtype_of(reading, value, writes) if reading else None
        rank = rank if kind.form is Form.VIEW else -1
        return dtype and (reading, type(value), slot, dtype, rank, writes, 0, 0, 0)

    def _reading(self, array_type: type) -> int | None:
        adapter = adapter_for_type(array_type)
        if adapter and adapter not in self._asked:
            self._asked.add(adapter)
            adapter.connect(self)
        return self._readings.get(array_type)


def _constant(value: Any) -> Any:
    """A pointer's None, or a template argument."""
    is_plain = value is None or type(value) in (bool, int, str, type) or isinstance(value, np.dtype)
    return is_plain and (_CONSTANT, value, 0, 0, 0, 0, 0, 0, 0)


def _number_rule(value: Any, slot: int, dtype: DType, is_count: bool) -> Any:
    kind = type(value)
    is_numpy = kind.__module__ == "numpy" and isinstance(value, np.generic)
    is_whole = kind in (int, bool) or (is_numpy and value.dtype.kind in "iu")
    if dtype.is_float:
        is_real = is_whole or kind is float or (is_numpy and value.dtype.kind == "f")
        return is_real and (_REAL, kind, slot, 0, 0, 0, 0, 0, OVERFLOW[dtype])
    bounds = 0 if is_count else dtype.lowest, min(dtype.highest, 2**63 - 1)
    return is_whole and (_INTEGER, kind, slot, 0, 0, 0, *bounds, 0)


def build() -> Launcher | None:
    """None where it cannot be had, as without Python's headers."""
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
        settings = Settings(config.CXX, debug=False, optimise=True, openmp=False)
        library, _ = unit.compiled(unit.contents.signatures["launcher_parts"], (), settings)
        library.call(0, bytes(8 * _HEADER_SLOTS), result)
    except (MobulaError, OSError) as error:
        logging.getLogger("mobula_ops").info("Calls stay in Python, with no launcher: %s", error)
        return None
    address = int(ffi.cast("uintptr_t", result[0]))
    return Launcher(ctypes.cast(address, ctypes.py_object).value) if address else None
