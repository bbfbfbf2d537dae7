"""`mobula doctor`. Each check gives a finding, or raises what is wrong and how to mend it."""

from __future__ import annotations

import argparse
import functools
import platform
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import config
from .._build.cache import Cache
from .._build.compiler import version_of
from .._build.gpu_toolchain import find_nvcc
from .._build.location import cache_folder
from .._build.toolchain import find_compiler
from .._dtypes import FLOAT32
from .._errors import CompileError, MobulaError, MobulaWarning
from .._kernels import launcher, threads
from .._loading.sources import load_source
from .._memory import driver
from .._memory.protocol import Description
from .._operators.frameworks import FrameworkAdapter
from .._prebuilt.targets import cpu_targets
from .._version import __version__
from ..glue.installed import PACKAGES, installed
from .cache import summary

_SOURCE = """
MOBULA_KERNEL square_kernel(int n, const float* x, float* y) {
  parfor(n, [&](int i) { y[i] = x[i] * x[i]; });
}
MOBULA_FUNC bool has_openmp() { return USING_OPENMP; }"""
_VALUES = np.arange(4, dtype=np.float32)


class _Notice(Exception):
    """Kernels work, but something could be better."""


def run(arguments: argparse.Namespace) -> int:
    has_failed = False
    for name, check in _checks():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", MobulaWarning)
            try:
                status, text = "ok", check()
            except _Notice as notice:
                status, text = "note", str(notice)
            except Exception as error:
                status, has_failed = "FAILED", True
                text = str(error) if isinstance(error, MobulaError) else repr(error)
        lines = [*text.splitlines(), *(str(warning.message) for warning in caught)]
        status = "note" if caught and status == "ok" else status
        print(f"{status:7}{name:12}" + f"\n{'':19}".join(lines), flush=True)
    return int(has_failed)


def _checks() -> Iterator[tuple[str, Callable[[], str]]]:
    yield "mobula_ops", lambda: f"{__version__} on Python {platform.python_version()}"
    yield "Processor", lambda: f"{[*cpu_targets(only_usable=True), platform.machine()][0]}"
    yield "Cache", lambda: summary(Cache(cache_folder()))
    yield "Compiler", _compiler
    yield "Kernel", _kernel
    works = _works.cache_info().currsize > 0
    if works:
        yield "OpenMP", _openmp
        yield "Launcher", _launcher
    yield "CUDA", _cuda
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        frameworks = installed()
    for name, found in frameworks.items():
        yield name, functools.partial(_framework, name, found, works)


def _compiler() -> str:
    command = find_compiler(config.CXX)
    return f"{version_of(command).splitlines()[0]} ({command[0]})"


@functools.cache
def _works() -> Any:
    kernels, y = load_source(_SOURCE), np.zeros_like(_VALUES)
    kernels.square(y.size, _VALUES, y)
    if (y != _VALUES**2).any():
        raise CompileError(
            f"The squares of {_VALUES} came out as {y}. Try another compiler in CXX."
        )
    return kernels


def _kernel() -> str:
    _works()
    return "a small one was compiled or found in the cache, and gave the right result"


def _openmp() -> str:
    if not _works().has_openmp():
        raise _Notice("absent, so kernels run on one thread. Use g++, or `apt install libomp-dev`.")
    return f"{threads.thread_count(())} threads"


def _launcher() -> str:
    if not config.USING_LAUNCHER:
        raise _Notice("switched off by MOBULA_LAUNCHER, so each call takes some microseconds more.")
    if launcher.build() is None:
        raise _Notice(
            "cannot be built, so each call takes some microseconds more. It needs Python's "
            "headers: `apt install python3-dev`."
        )
    return "built"


def _cuda() -> str:
    gpus = [driver.architecture(number) for number in range(driver.device_count())]
    try:
        nvcc = find_nvcc(config.NVCC, config.CUDA_DIR)
    except CompileError as error:
        if gpus:
            raise _Notice(str(error)) from None
        return "no GPU and no nvcc"
    release = next((line for line in version_of([nvcc]).splitlines() if "release" in line), "nvcc")
    text = f"{release} ({nvcc}); {', '.join(gpus) or 'no GPU'}"
    if not (supported := driver.cuda_version()):
        return text
    text += "; the driver supports CUDA {}.{}".format(*supported)
    # A driver also runs what a later minor release of its own major release has built.
    if (major := re.search(r"release (\d+)", release)) and int(major[1]) > supported[0]:
        raise CompileError(
            f"{text}.\nIt cannot run what this nvcc builds. Update the driver, or name an nvcc of "
            f"CUDA {supported[0]} in NVCC."
        )
    return text


def _framework(name: str, found: FrameworkAdapter | str, works: bool) -> str:
    if isinstance(found, str):
        if found == "not installed":
            return found
        raise _Notice(f"{found}. Reinstall it, if you mean to use it.")
    text = str(getattr(sys.modules.get(PACKAGES.get(name, "")), "__version__", "installed"))
    for device in found.devices() if works else ():
        x, y = (found.converted(_VALUES, Description(FLOAT32, (4,), device)) for _ in range(2))
        y = _VALUES.copy() if found.takes_numpy else y
        _works().square(4, x, y)
        if (found.to_numpy(y) != _VALUES**2).any():
            raise CompileError(f"The kernel's result on {device} is wrong.")
        text += f"; the kernel runs on {device}"
    return text
