"""Settings. Read and assign them as attributes: `mobula.config.HOST_NUM_THREADS = 4`."""

from __future__ import annotations

import os as _os
import sys as _sys
from collections.abc import Callable as _Callable
from contextlib import ContextDecorator as _ContextDecorator
from types import ModuleType as _ModuleType
from typing import Any as _Any

from ._errors import ArgumentTypeError as _ArgumentTypeError
from ._errors import ArgumentValueError as _ArgumentValueError

CXX: str = "g++"
DEBUG: bool = False
USING_OPENMP: bool = True
USING_OPTIMIZATION: bool = True
USING_LAUNCHER: bool = True
REWRITE_KERNELS: bool = True
HOST_NUM_THREADS: int = 0
MIN_PARALLEL_WORK: int = 100_000
SHOW_BUILDING_COMMAND: bool = False
MAX_BUILDING_WORKER_NUM: int = 8
COMPILE_TIMEOUT: int = 600
NO_COMPILE: bool = False
CACHE_DIR: str = ""
CACHE_SIZE_LIMIT: int = 1 << 30
BUILD_IN_LOCAL_PATH: bool = True
BUILD_PATH: str = "./"

# For the GPU back ends.
NVCC: str = "nvcc"
HIPCC: str = "hipcc"
CUDA_DIR: str = ""
GPU_BACKEND: str = "cuda"

# MobulaOP programs set these. They have no effect.
TARGET: str = "mobula_op"
USING_ASYNC_EXEC: bool = True
USING_CBLAS: bool = False
USING_HIGH_LEVEL_WARNINGS: bool = False
HIP_DIR: str = ""

_TYPES = {name: type(value) for name, value in list(globals().items()) if name[0].isupper()}
_RANGES = {
    # The count is capped because OpenMP ends the process when it cannot start a thread.
    "HOST_NUM_THREADS": range(1025),
    "MIN_PARALLEL_WORK": range(1 << 63),
    "MAX_BUILDING_WORKER_NUM": range(1, 1 << 31),
    "COMPILE_TIMEOUT": range(1, 1 << 21),
    "CACHE_SIZE_LIMIT": range(1 << 63),
}

__all__ = ["TempConfig", *_TYPES]

# Callbacks that run after every change of a setting.
_listeners: list[_Callable[[], None]] = []


def _update(settings: dict[str, _Any]) -> None:
    globals().update(settings)
    for listener in _listeners:
        listener()


def _checked(name: str, value: _Any) -> _Any:
    if name not in _TYPES:
        raise AttributeError(f"mobula.config has no setting {name!r}. It has {', '.join(_TYPES)}.")
    expected = _TYPES[name]
    if expected is str and isinstance(value, _os.PathLike):
        value = _os.fspath(value)
    if type(value) is not expected:
        raise _ArgumentTypeError(
            f"mobula.config.{name} takes a value of type {expected.__name__}, not {value!r}."
        )
    if name == "GPU_BACKEND" and value not in ("cuda", "hip"):
        raise _ArgumentValueError(f"mobula.config.GPU_BACKEND is 'cuda' or 'hip', not {value!r}.")
    if name in _RANGES and value not in _RANGES[name]:
        allowed = _RANGES[name]
        raise _ArgumentValueError(
            f"mobula.config.{name} must be from {allowed[0]} to {allowed[-1]}, not {value}."
        )
    return value


class TempConfig(_ContextDecorator):
    """Changes settings inside a `with` block, for the whole process."""

    def __init__(self, **settings: _Any) -> None:
        self._settings = {name: _checked(name, value) for name, value in settings.items()}
        self._previous: list[dict[str, _Any]] = []

    def __enter__(self) -> None:
        self._previous.append({name: globals()[name] for name in self._settings})
        _update(self._settings)

    def __exit__(self, *exception: object) -> None:
        _update(self._previous.pop())


class _Settings(_ModuleType):
    """This module's class, so that an assignment to a setting is validated."""

    def __setattr__(self, name: str, value: _Any) -> None:
        if name.startswith("__"):
            super().__setattr__(name, value)
        else:
            _update({name: _checked(name, value)})


def _parse_bool(text: str) -> bool:
    if text.lower() not in ("1", "true", "on", "yes", "0", "false", "off", "no"):
        raise ValueError("Use 1 or 0.")
    return text.lower() in ("1", "true", "on", "yes")


def _read_environment() -> None:
    variables: dict[str, tuple[str, _Callable[[str], _Any]]] = {
        "CXX": ("CXX", str),
        "NVCC": ("NVCC", str),
        "MOBULA_CACHE_DIR": ("CACHE_DIR", _os.path.abspath),
        "MOBULA_CACHE_SIZE_LIMIT": ("CACHE_SIZE_LIMIT", int),
        "MOBULA_NUM_THREADS": ("HOST_NUM_THREADS", int),
        "MOBULA_MIN_PARALLEL_WORK": ("MIN_PARALLEL_WORK", int),
        "MOBULA_DEBUG": ("DEBUG", _parse_bool),
        "MOBULA_LAUNCHER": ("USING_LAUNCHER", _parse_bool),
        "MOBULA_REWRITE": ("REWRITE_KERNELS", _parse_bool),
        "MOBULA_NO_COMPILE": ("NO_COMPILE", _parse_bool),
    }
    for variable, (name, parse) in variables.items():
        if text := _os.environ.get(variable, "").strip():
            try:
                value = parse(_os.path.expanduser(text))
                globals()[name] = _checked(name, value)
            except ValueError as error:
                raise _ArgumentValueError(f"{variable}={text!r} is not valid: {error}") from None


_read_environment()
_sys.modules[__name__].__class__ = _Settings
